#pragma once

#include <optional>

#include "analysis/slices/grid.hpp"

// Numbers that compare slices. `loss` holds one number per point of the grid.
namespace lossland {

// The distance between the places on either side of (0, 0) where the loss first passes `centre` + `rise`,
// along axis 0 (x) or 1 (y). Nothing if no line of the grid runs through (0, 0), or a side stays lower.
std::optional<double> basin_width(const Grid& grid, ConstSpan loss, Index axis, double centre, double rise);

// The share of interior points that lie, but for rounding, on or below each chord between opposite
// neighbours. A convex loss gives 1. Nothing if there is no interior point.
std::optional<double> convex_share(const Grid& grid, ConstSpan loss, Precision precision);

// Of the line from the model at x = 0 to the one at x = 1. None is negative.
struct Barrier {
  // The highest loss less that of the higher end, and where it is.
  double height = 0;
  double at = 0;
  // The most that the loss exceeds the chord between the ends.
  double chord_violation = 0;
  // The most that it exceeds the chord between any two points.
  double convexity_violation = 0;
};
// Nothing if the grid has no point between the two. Where the loss overflows, all are infinite.
std::optional<Barrier> barrier(const Grid& grid, ConstSpan loss, double start_loss, double end_loss);

// centre + slopes . c + sum of curvatures[k] c[k]^2 / 2, at each point c of the grid.
Doubles quadratic_model(const Grid& grid, double centre, ConstSpan slopes, ConstSpan curvatures);

}  // namespace lossland
