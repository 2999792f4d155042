#include "analysis/optimizers/minimize.hpp"

#include <cmath>

#include "analysis/optimizers/methods.hpp"

namespace lossland {

Minimized minimize(const LandscapePtr& landscape, const Vector& start, const MinimizeOptions& options) {
  const auto optimizer = make_lbfgs({.method = Method::lbfgs}, {start.space()});
  Minimized result{.point = start};
  Vector gradient;
  for (Index step = 0;; ++step) {
    const double loss = landscape->gradient(result.point, gradient).loss;
    result.losses.push_back(loss);
    if (!std::isfinite(loss) || !all_finite(gradient) || step >= options.max_steps) return result;
    result.converged = optimizer->step({landscape, loss, gradient}, result.point) == Move::finished;
    if (result.converged) return result;
    if (options.after_step) options.after_step(step + 1);
  }
}

}  // namespace lossland
