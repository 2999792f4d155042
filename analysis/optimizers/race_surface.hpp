#pragma once

#include <optional>
#include <vector>

#include "analysis/needs.hpp"
#include "analysis/optimizers/race.hpp"
#include "analysis/slices/grid.hpp"

namespace lossland {

struct LossGrid {
  Grid grid;
  // Row by row.
  Doubles losses;
};

// The loss under the paths of a race, on origin + x directions[0] + y directions[1].
//
// Up to two dimensions, that is the function on its own axes. Above, it is the principal plane of all
// paths, whose points are moved to the nearest of the manifold. A path that ran away counts only near
// the start, so it leaves the picture.
struct RaceSurface : LossGrid {
  Vector origin;
  std::vector<Vector> directions;
  // Each direction's share of the paths' variance; empty on the function's own axes.
  Doubles explained;
  // For each run, the coordinates of each point of its path, end to end, and its distance from the plane.
  std::vector<Doubles> positions;
  std::vector<Doubles> distances;
  // For the sphere in three dimensions: the loss at (cos y cos x, cos y sin x, sin y).
  std::optional<LossGrid> sphere;
};

// `count` points to an axis.
RaceSurface surface_under(const std::vector<RaceRun>& runs, const LandscapePtr& landscape,
                          const ManifoldPtr& manifold, Index count, Runner& runner);

// `path_bytes` is the size of the runs.
Needs surface_needs(const Landscape& landscape, double path_bytes, Index count);

}  // namespace lossland
