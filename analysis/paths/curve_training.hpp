#pragma once

#include <cstdint>
#include <optional>

#include "analysis/needs.hpp"
#include "analysis/paths/curve.hpp"
#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

struct CurveTrainingOptions {
  Index steps = 3000;
  Index batch_size = 128;
  std::uint64_t seed = 0;
};

struct LossRange {
  double lowest = 0;
  // From there to the highest loss. It is above 0.
  double height = 1;
};

struct TrainedCurve {
  Curve curve;
  // Adam's initial rate. A landscape without samples needs none.
  std::optional<double> rate;
};

// Moves the bends so that the loss is low all along the curve. `line` is the loss on the straight line.
//
// With samples, each step of Adam takes a minibatch at a random place on the curve (Garipov et al. 2018), at
// the rate that did best in short trials. Without, L-BFGS lowers a smooth maximum of the loss along it.
TrainedCurve train_curve(const LandscapePtr& landscape, Curve curve, LossRange line,
                         const CurveTrainingOptions& options, Runner& runner);

// The landscape on at most `count` of its samples, drawn from the seed.
LandscapePtr on_seeded_subset(const LandscapePtr& landscape, Index count, std::uint64_t seed);

Needs curve_training_needs(const Landscape& landscape, Index bends, const CurveTrainingOptions& options);

}  // namespace lossland
