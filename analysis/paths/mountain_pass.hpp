#pragma once

#include "analysis/critical_points/refine.hpp"
#include "analysis/paths/curve.hpp"

namespace lossland {

struct PassOptions {
  // The points between the two ends that stand for the path.
  Index images = 15;
  // The most times that each of them moves, for one gradient each.
  Index steps = 500;
  RefineOptions refine;
  ClassifyOptions classify;
};

struct MountainPass {
  // The path of steepest descent as far as it was found, with both ends, and the loss at each of its points.
  std::vector<Vector> path;
  Doubles losses;
  // These are absent if no point of the path lies above both ends.
  std::optional<Refinement> refinement;
  std::optional<Classification> classification;
};

// Relaxes the curve into the valley that it follows by the string method, while its highest image climbs
// along it (E, Ren and Vanden-Eijnden 2007; Henkelman, Uberuaga and Jonsson 2000). That image is then refined
// to a critical point and classified.
MountainPass find_mountain_pass(const LandscapePtr& landscape, const Curve& curve, const PassOptions& options,
                                Runner& runner);

Needs pass_needs(const Landscape& landscape, const PassOptions& options);

}  // namespace lossland
