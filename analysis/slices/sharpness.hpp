#pragma once

#include <cstdint>
#include <optional>

#include "analysis/needs.hpp"
#include "analysis/runner.hpp"
#include "analysis/statistics.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

struct SharpnessOptions {
  // The ball is |e| <= rho or, if adaptive, |e / w| <= rho entry by entry (Kwon et al. 2021).
  double rho = 0.05;
  bool adaptive = false;
  // The first ascent starts along the gradient, the others at random.
  Index restarts = 3;
  // The most gradients for one ascent.
  Index steps = 50;
  // If positive, each batch of this many samples has a worst case of its own (m-sharpness; Foret et al.
  // 2021). Samples that fill no batch are left out.
  Index batch_size = 0;
  // Pairs e, -e of noise. They lie on the ball's surface, unless `noise` is given.
  Index draws = 32;
  // The standard deviation of Gaussian noise on each parameter; if adaptive, relative to it.
  std::optional<double> noise;
  std::uint64_t seed = 0;
};

struct Sharpness {
  // The highest rise in loss found in the ball, a lower bound on the true one; or its mean over batches.
  double worst = 0;
  // The standard error of that mean.
  std::optional<double> worst_error;
  // What each restart reached, averaged over batches.
  Doubles restarts;
  Index batches = 1;
  // Every ascent had stopped gaining before its steps ran out.
  bool settled = true;
  Index gradients = 0;
  // Points of the ball at which the loss was NaN. The ascent steps back from them.
  Index undefined = 0;
  // The rise under noise.
  Estimate average;
};

// Throws NotFinite if the loss at the point is not finite.
Sharpness sharpness(const LandscapePtr& landscape, const Vector& point, const SharpnessOptions& options,
                    Runner& runner);

Needs sharpness_needs(const Landscape& landscape, const SharpnessOptions& options);

}  // namespace lossland
