#include "analysis/optimizers/optimizer.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "analysis/critical_points/classify.hpp"
#include "analysis/optimizers/methods.hpp"
#include "analysis/optimizers/packing.hpp"

namespace lossland {

Move Optimizer::step(const Site& site, Span point, double factor) {
  const Move move = advance(site, rate() * factor, point);
  ++steps_;
  return move;
}

void Optimizer::step(std::span<const float> gradient, std::span<float> point, double factor) {
  for (const Vector& entry : std::exchange(memory_, {}))
    float_memory_.emplace_back(entry.begin(), entry.end());
  advance_floats(gradient, rate() * factor, point);
  ++steps_;
}

void Optimizer::advance_floats(std::span<const float> /*gradient*/, double /*rate*/,
                               std::span<float> /*point*/) {
  throw std::logic_error("only first-order methods step in floats");
}

Vector Optimizer::remembered(Index entry) const {
  return float_memory_.empty() ? memory_[entry]
                               : Vector(float_memory_[entry].begin(), float_memory_[entry].end());
}

double Optimizer::rate() const {
  return scheduled_rate(settings_, settings_.lr.value_or(default_rate(settings_.method)), steps_,
                        course_.steps);
}

Vector Optimizer::snapshot() const {
  const Vector count{static_cast<double>(steps_)};
  std::vector<ConstSpan> parts(memory_.begin(), memory_.end());
  std::vector<Vector> widened;
  for (Index i = 0; i < std::ssize(float_memory_); ++i) widened.push_back(remembered(i));
  parts.insert(parts.end(), widened.begin(), widened.end());
  parts.emplace_back(count);
  return pack_vectors(parts);
}

void Optimizer::restore(ConstSpan snapshot) {
  // Freed first, so that the old and the new are never held together.
  float_memory_.clear();
  memory_.clear();
  memory_ = unpack_vectors(snapshot);
  steps_ = static_cast<Index>(memory_.back().front());
  memory_.pop_back();
}

void Optimizer::follow(ConstSpan tangent, Span point) const {
  std::ranges::copy(manifold().exp(point, tangent), point.begin());
}

double default_rate(Method method) {
  if (!is_first_order(method)) return 1;
  return method == Method::adam || method == Method::adamw ? 0.001 : 0.01;
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Course& course) {
  if (is_first_order(settings.method)) return make_first_order(settings, course);
  if (settings.method == Method::perturbed_gd) return make_perturbed_descent(settings, course);
  if (settings.method == Method::lbfgs) return make_lbfgs(settings, course);
  return make_second_order(settings, course);
}

bool is_negligible(double step_length, ConstSpan point, Precision precision) {
  return step_length <= (precision == Precision::float32 ? 1e-7 : 1e-14) * length_scale(point);
}

}  // namespace lossland
