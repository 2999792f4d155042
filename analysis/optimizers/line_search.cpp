#include "analysis/optimizers/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace lossland {

double search_line(const Landscape& landscape, const Line& line, double first, double longest) {
  constexpr int kTrials = 60;
  if (!(line.slope < 0)) return 0;
  const double rounding = (landscape.precision() == Precision::float32 ? 1e-7 : 1e-15) * std::abs(line.loss);

  struct Trial {
    double t, slope;
  };
  Trial near{0, line.slope};
  std::optional<Trial> far;
  double best = 0;
  Vector gradient;
  double t = first;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double loss = landscape.gradient(moved(line.origin, t, line.direction), gradient).loss;
    const double slope = dot(gradient, line.direction);
    const bool lower = std::isfinite(slope) && loss <= line.loss + 1e-4 * t * line.slope + rounding;
    if (lower && (std::abs(slope) <= -0.9 * line.slope || (slope < 0 && t >= longest))) return t;
    if (lower) best = t;
    if (lower && slope < 0) {
      near = {t, slope};
    } else {
      far = {t, slope};
    }
    if (!far) {
      t = std::min(4 * t, longest);
      continue;
    }
    // Towards the zero of the slope if it lies between them.
    const double share = far->slope > 0 ? near.slope / (near.slope - far->slope) : 0.5;
    t = near.t + std::clamp(share, 0.1, 0.9) * (far->t - near.t);
  }
  return best;
}

}  // namespace lossland
