#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/slices/curvature.hpp"
#include "analysis/slices/grid.hpp"
#include "io/directions/direction_file.hpp"
#include "landscapes/wrappers/chart.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

inline constexpr Index kMaxSlicePoints = 4'000'000;

// A model that the plane passes through.
struct Landmark {
  std::string name;
  Vector coordinates;
  // Of the model itself, whose fixed tensors may differ from the plane's.
  double own_loss = 0;
};

// The line or plane that the options of `slice` choose.
struct Frame {
  // random, eigen, pca, models, axes or file.
  std::string kind;
  Chart chart;
  // In the chart's coordinates.
  std::vector<Direction> directions;
  Grid grid;
  // What there is to say about the choice: entries of the report, and lines of the summary.
  Report report;
  std::string summary;
  // With kind eigen. Its vectors have moved to `directions`.
  std::optional<EigenAxes> eigen;
  // With kind models: MODEL, then each --to.
  std::vector<Landmark> models;
};

// "LOW:HIGH:COUNT", or a count alone, which leaves the range to the frame.
struct AxisRequest {
  Axis axis;
  bool has_range = false;
};
AxisRequest axis_request(const Settings& settings, const std::string& option);

// `draw` numbers the random planes of --repeats.
Frame choose_frame(const Context& context, Index draw);

EigenOptions eigen_options(const Context& context);

}  // namespace lossland
