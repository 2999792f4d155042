#pragma once

#include <functional>

#include "landscapes/landscape.hpp"

namespace lossland {

struct MinimizeOptions {
  Index max_steps = 1000;
  // Called with the number of steps taken; may throw to interrupt.
  std::function<void(Index)> after_step;
};

struct Minimized {
  Vector point;
  // At the start and after each step; the last belongs to `point`.
  Doubles losses;
  // No step lowers the loss any more. Otherwise the steps ran out, or the loss is not finite.
  bool converged = false;
};

// L-BFGS with a strong Wolfe line search, on all samples, until rounding stops it. Needs no learning rate.
Minimized minimize(const LandscapePtr& landscape, const Vector& start, const MinimizeOptions& options = {});

}  // namespace lossland
