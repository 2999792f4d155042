#pragma once

#include "analysis/slices/slice.hpp"
#include "tools/commands/command.hpp"
#include "tools/problem/checkpoints.hpp"

namespace lossland {

// In the order of DirectionKind and of Norm.
inline const std::vector<std::string> kDirectionNames{"random", "eigen", "pca", "axes", "file", "models"};
inline const std::vector<std::string> kNormNames{"filter", "layer", "weight", "dfilter", "dlayer", "none"};

// What the report of a slice says about its inputs.
struct SliceInputs {
  // Whether the samples count as a subset, so that the losses have standard errors.
  bool is_subset = false;
  Checkpoints checkpoints;
  // The source of directions that were read, and whether its tensors were matched by their order.
  std::string directions;
  bool by_position = false;
  // What was done to the models of --to, and to the points between them.
  bool is_aligned = false;
  bool is_repaired = false;
  // The names of the frame's models.
  std::vector<std::string> model_names;
};

// The report of a slice, finished or not. docs/slices.md lists its keys.
Outcome slice_outcome(const Slice& slice, const SliceOptions& options, const Problem& problem,
                      const SliceInputs& inputs);
// The frame's directions as entries for the root of a report.
Report root_directions(const Frame& frame, const Problem& problem, bool with_vectors);

}  // namespace lossland
