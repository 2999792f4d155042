#include <cmath>

#include "analysis/optimizers/methods.hpp"
#include "analysis/optimizers/updates.hpp"

namespace lossland {
namespace {

bool is_adam(Method method) { return method == Method::adam || method == Method::adamw; }

class FirstOrder : public Optimizer {
 public:
  FirstOrder(const OptimizerSettings& settings, const Course& course) : Optimizer(settings, course) {
    const Index size = manifold().size();
    memory_ = {Vector(momentum() > 0 ? size : 0), Vector(is_adaptive(settings.method) ? size : 0)};
  }

  Vector first_moment() const override { return remembered(0); }
  Vector second_moment() const override { return remembered(1); }

  // A mode with eigenvalue lambda alternates in sign at constant size when
  // lambda (of_gradient + of_first add_first / (1 + keep_first)) = 2 (Cohen et al. 2021, 2022).
  std::optional<Stability> stability(double rate) const override {
    const bool adaptive = is_adaptive(settings().method);
    if (adaptive && steps() == 0) return std::nullopt;
    const Update u = update(rate, adaptive ? steps() : 2);
    // Adam's correction of the first moment counts as a part of the preconditioner.
    const double correction = is_adam(settings().method) ? 1 - std::pow(momentum(), steps()) : 1;
    Stability result{2 / (correction * (u.of_gradient + u.of_first * u.add_first / (1 + u.keep_first)))};
    for (const double square : second_moment())
      result.preconditioner.push_back(correction * (std::sqrt(square) * u.root_scale + u.eps));
    return result;
  }

 private:
  double momentum() const {
    const Method method = settings().method;
    if (is_adam(method)) return settings().beta1.value_or(0.9);
    return settings().momentum.value_or(method == Method::momentum || method == Method::nesterov ? 0.9 : 0);
  }

  // Of step 1, 2, ...
  Update update(double rate, Index step) const {
    const OptimizerSettings& s = settings();
    Update u{.decay = s.decay.value_or(0), .keep_first = momentum(), .eps = s.eps.value_or(1e-8)};
    double length = rate;
    if (s.method == Method::adagrad) {
      u.keep_second = 1;
      u.eps = s.eps.value_or(1e-10);
    } else if (s.method == Method::rmsprop) {
      u.keep_second = s.alpha.value_or(0.99);
      u.add_second = 1 - u.keep_second;
      u.divide_first = true;
    } else if (is_adam(s.method)) {
      u.add_first = 1 - u.keep_first;
      u.keep_second = s.beta2.value_or(0.999);
      u.add_second = 1 - u.keep_second;
      u.root_scale = 1 / std::sqrt(1 - std::pow(u.keep_second, step));
      length /= 1 - std::pow(u.keep_first, step);
    } else if (step > 1) {
      u.add_first = 1 - s.dampening.value_or(0);
    }
    if (s.method == Method::adamw) {
      u.shrink = 1 - rate * s.decay.value_or(0.01);
      u.decay = 0;
    }
    if (s.method == Method::nesterov) {
      u.of_gradient = length;
      u.of_first = length * u.keep_first;
    } else {
      (u.keep_first > 0 ? u.of_first : u.of_gradient) = length;
    }
    return u;
  }

  Move advance(const Site& site, double rate, Span point) override {
    const Update u = update(rate, steps() + 1);
    if (manifold().is_euclidean()) {
      apply_update(u, site.gradient, memory_[0], memory_[1], point);
      return Move::stepped;
    }
    // Decay would pull along a normal direction, so nothing is lost by updating zeros.
    Vector tangent(point.size());
    apply_update(u, site.gradient, memory_[0], memory_[1], tangent);
    manifold().project(point, tangent);
    follow(tangent, point);
    if (!memory_[0].empty()) manifold().project(point, memory_[0]);
    return Move::stepped;
  }

  void advance_floats(std::span<const float> gradient, double rate, std::span<float> point) override {
    apply_update(update(rate, steps() + 1), gradient, float_memory_[0], float_memory_[1], point);
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_first_order(const OptimizerSettings& settings, const Course& course) {
  return std::make_unique<FirstOrder>(settings, course);
}

}  // namespace lossland
