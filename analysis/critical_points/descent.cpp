#include "analysis/critical_points/descent.hpp"

#include <cmath>
#include <limits>

namespace lossland {
namespace {

// From 4^-10 of the reach, which is about the radius of the test for a critical point.
constexpr int kRungs = 11;

double loss_rounding(Precision precision) {
  return precision == Precision::float32 ? std::numeric_limits<float>::epsilon()
                                         : 64 * std::numeric_limits<double>::epsilon();
}

}  // namespace

std::optional<Descent> descend_slope(const Landscape& landscape, const Vector& point, Vector direction,
                                     double distance) {
  const auto line = landscape.plane(point, {&direction, 1});
  Descent best;
  // Kinks and third derivatives can make every step near the predicted one too long.
  for (int attempt = 0; attempt < 4 && best.decrease == 0; ++attempt, distance /= 32) {
    const Doubles distances{0, distance / 4, distance / 2, distance, distance * 2, distance * 4};
    const std::vector<Value> values = line->values(distances);
    const double noise = loss_rounding(landscape.precision()) * std::abs(values.front().loss);
    for (std::size_t i = 1; i < values.size(); ++i) {
      const double decrease = values.front().loss - values[i].loss;
      if (decrease > noise && decrease > best.decrease && std::isfinite(decrease)) {
        best = {.distance = distances[i], .decrease = decrease};
      }
    }
  }
  if (best.decrease == 0) return std::nullopt;
  best.direction = std::move(direction);
  return best;
}

std::optional<Descent> descend_either_way(const Landscape& landscape, const Vector& point,
                                          const Vector& direction, const Surroundings& surroundings) {
  Doubles distances{0};
  for (const double sign : {1, -1}) {
    for (int rung = 1 - kRungs; rung <= 0; ++rung)
      distances.push_back(sign * std::ldexp(surroundings.reach, 2 * rung));
  }
  const std::vector<Value> values = landscape.plane(point, {&direction, 1})->values(distances);
  const double start = values.front().loss, rounding = loss_rounding(landscape.precision());

  Descent best;
  for (const int first : {1, 1 + kRungs}) {
    double lowest = start;
    for (int i = first; i < first + kRungs; ++i) {
      const double distance = std::abs(distances[i]), loss = values[i].loss;
      const double noise = surroundings.gradient_norm * distance +
                           rounding * (std::abs(start) + surroundings.hessian_norm * distance * distance);
      if (!std::isfinite(loss) || loss > lowest + noise) break;
      lowest = std::min(lowest, loss);
      if (start - loss > std::max(noise, best.decrease))
        best = {.distance = distances[i], .decrease = start - loss};
    }
  }
  if (best.decrease == 0) return std::nullopt;
  best.direction = scaled(std::copysign(1, best.distance), direction);
  best.distance = std::abs(best.distance);
  return best;
}

}  // namespace lossland
