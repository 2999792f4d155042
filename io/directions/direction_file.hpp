#pragma once

#include <vector>

#include "analysis/slices/frame.hpp"
#include "io/files.hpp"
#include "io/reports/report.hpp"
#include "landscapes/networks/model/model.hpp"

// The groups /xdirection and /ydirection of a report or a direction file. In all functions `layout` holds
// the parameters that may move, and `tensors` all those of the model; a formula has none.
namespace lossland {

struct DirectionFile {
  // x, then y if the file has one.
  std::vector<Direction> directions;
  // The tensors were numbered, and were matched by their order and shapes.
  bool by_position = false;
};

// Tensors are named as in the model, or numbered from 0 in the order of PyTorch's parameters() or
// state_dict(). Those outside the layout are skipped. One that is missing, unknown, misshapen or not finite
// is refused. The directions are put in `space`.
DirectionFile read_directions(const Path& file, const Layout& layout, const Space& space,
                              const std::vector<ModelTensor>& tensors);

// The same from the content of a report in memory. `name` is for messages.
DirectionFile read_directions(const Report& content, const std::string& name, const Layout& layout,
                              const Space& space, const std::vector<ModelTensor>& tensors);

// Entries for the root of a report, which read_directions() reads back exactly. A direction that has a seed
// is stored as that.
Report directions_report(const std::vector<Direction>& directions, const Layout& layout,
                         const std::vector<ModelTensor>& tensors);

}  // namespace lossland
