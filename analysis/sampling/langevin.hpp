#pragma once

#include <optional>

#include "analysis/sampling/chain.hpp"
#include "analysis/sampling/minibatches.hpp"

namespace lossland {

// The position, the gradient, the noise, and one for arithmetic.
inline constexpr double kLangevinVectors = 4;

// A step is tuned so that it biases the estimate by this share.
inline constexpr double kWantedBias = 0.04;

// What bounds a tuned step.
struct StepLimits {
  // The step of stable chains.
  double longest = 0;
  // The bias is compared with the mean rise, or with this if that is smaller, as it is in a chain that sinks.
  double least_rise = 0;

  // The step for a chain with this mean rise, whose bias is `bias_rate` times its step.
  double step_for(double rise, double bias_rate, double wanted_bias = kWantedBias) const;
};

// Stochastic-gradient Langevin dynamics, with the step of Welling and Teh (2011):
//
//   w <- w - step g / 2 + sqrt(step) noise,  where g is the gradient of U on a random batch.
//
// The step heats the chain. On a quadratic, E|w - center|^2 being stationary gives
// E[U] = d / 2 + step E|g|^2 / 8 exactly, whatever the noise of the batches is. Draw::bias is the loss's part
// of that excess, step (nbeta grad L).g / 8.
//
// Without `limits`, the step is never adapted. `batches` must outlive the chains.
Sampler langevin_sampler(const Posterior& posterior, const Minibatches& batches,
                         std::optional<StepLimits> limits);

}  // namespace lossland
