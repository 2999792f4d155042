#pragma once

#include <vector>

#include "analysis/slices/trajectory.hpp"
#include "tools/commands/slices/slice_frame.hpp"
#include "tools/problem/checkpoints.hpp"

// Each adds one part of a slice to the outcome's report and summary. docs/slices.md lists the keys.
namespace lossland {

// The grids, finished or not.
void add_surface(Outcome& outcome, const Context& context, const Frame& frame, const Surface& surface);
// What a finished surface shows: overflow, the basin's width and the convex share.
void add_measures(Outcome& outcome, const Context& context, const Grid& grid, const Surface& surface);
// `values` holds the plane's loss at each of the frame's models.
void add_models(Outcome& outcome, const Frame& frame, const std::vector<Value>& values,
                const Surface* finished);
void add_trajectory(Outcome& outcome, const Checkpoints& checkpoints, const std::vector<Projection>& places,
                    const std::vector<Value>& values);
// `draws` holds each plane's losses.
void add_repeats(Outcome& outcome, const Context& context, const Grid& grid,
                 const std::vector<Vector>& draws);
void add_curvature(Outcome& outcome, const Grid& grid, const CurvatureMap& map);

}  // namespace lossland
