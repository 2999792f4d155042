#pragma once

#include <limits>

#include "landscapes/landscape.hpp"

namespace lossland {

struct NewtonStepOptions {
  // Of |g + Hs| relative to |g|.
  double tolerance = 1e-10;
  // One more checks the residual.
  Index max_products = 1000;
  // The step ends where MINRES first leaves this ball.
  double radius = std::numeric_limits<double>::infinity();
};

// The vectors that newton_step() holds, in solver_space().
inline constexpr double kMinresVectors = 8;

struct NewtonStep {
  Vector step;
  // |g + Hs|, recomputed.
  double residual = 0;
  // |Hg| / |g|: how fast the gradient's norm can change.
  double gradient_gain = 0;
  // |H|, estimated from below.
  double norm = 0;
  bool at_radius = false;
  bool out_of_products = false;
};

// Minimises |g + Hs| by MINRES (Paige and Saunders 1975). H may be indefinite or singular. However early it
// stops, the step does not raise |g + Hs|, and so does not raise the gradient's norm to first order.
NewtonStep newton_step(const SymmetricOperator& hessian, const Vector& gradient,
                       const NewtonStepOptions& options);

}  // namespace lossland
