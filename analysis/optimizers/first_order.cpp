#include <cmath>

#include "analysis/optimizers/methods.hpp"
#include "analysis/optimizers/updates.hpp"

namespace lossland {
namespace {

bool is_adam(Method method) { return method == Method::adam || method == Method::adamw; }

double momentum_of(const OptimizerSettings& settings) {
  return value_of(settings,
                  is_adam(settings.method) ? &OptimizerSettings::beta1 : &OptimizerSettings::momentum);
}

// Steps count from 1.
Update update_of(const OptimizerSettings& s, double rate, Index step) {
  Update u{.decay = value_of(s, &OptimizerSettings::decay),
           .keep_first = momentum_of(s),
           .eps = value_of(s, &OptimizerSettings::eps)};
  double length = rate;
  if (s.method == Method::adagrad) {
    u.keep_second = 1;
  } else if (s.method == Method::rmsprop) {
    u.keep_second = value_of(s, &OptimizerSettings::alpha);
    u.add_second = 1 - u.keep_second;
  } else if (is_adam(s.method)) {
    u.add_first = 1 - u.keep_first;
    u.keep_second = value_of(s, &OptimizerSettings::beta2);
    u.add_second = 1 - u.keep_second;
    u.root_scale = 1 / std::sqrt(1 - std::pow(u.keep_second, step));
    length /= 1 - std::pow(u.keep_first, step);
  } else if (step > 1) {
    u.add_first = 1 - value_of(s, &OptimizerSettings::dampening);
  }
  if (s.method == Method::adamw) {
    u.shrink = 1 - rate * u.decay;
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

class FirstOrder : public Optimizer {
 public:
  FirstOrder(const OptimizerSettings& settings, const OptimizerContext& context)
      : Optimizer(settings, context), rule_(context.space, form()) {
    const Vector zeros = form().first || form().second ? context.space.zeros() : Vector();
    vectors_ = {form().first ? zeros : Vector(), form().second ? zeros : Vector()};
  }

  Vector first_moment() const override { return vectors_[0]; }
  Vector second_moment() const override { return vectors_[1]; }

  std::optional<Stability> stability(double rate) const override {
    const bool adaptive = is_adaptive(settings().method);
    if (adaptive && steps() == 0) return std::nullopt;
    const StabilityRule rule = stability_rule(settings(), rate, steps());
    if (!adaptive) return Stability{rule.limit};
    const Entrywise diagonal(vectors_[1].space(), 1, 2, [](const auto& second, const auto& s) {
      return graph::Tensors{sqrt(second[0]) * s[0] + s[1]};
    });
    return Stability{rule.limit, diagonal({vectors_[1]}, {rule.root_scale, rule.offset})};
  }

 private:
  double value(std::optional<double> OptimizerSettings::*field) const { return value_of(settings(), field); }
  double momentum() const { return momentum_of(settings()); }

  UpdateForm form() const {
    const Method method = settings().method;
    return {.first = momentum() > 0,
            .second = is_adaptive(method),
            .divide_first = method == Method::rmsprop && momentum() > 0,
            .decay = method != Method::adamw && value(&OptimizerSettings::decay) != 0,
            .shrink = method == Method::adamw,
            .of_gradient = method == Method::nesterov};
  }

  Move advance(const Iterate& here, double rate, Vector& point) override {
    const Update u = update_of(settings(), rate, steps() + 1);
    if (!is_curved(manifold())) {
      rule_.apply(u, steps(), here.gradient, vectors_[0], vectors_[1], point);
      return Move::stepped;
    }
    // Decay would pull along a normal direction, so nothing is lost by updating zeros.
    Vector tangent = point.space().zeros();
    rule_.apply(u, steps(), here.gradient, vectors_[0], vectors_[1], tangent);
    project(manifold(), point, tangent);
    follow_geodesic(manifold(), point, tangent);
    project(manifold(), point, vectors_[0]);
    return Move::stepped;
  }

  UpdateRule rule_;
};

}  // namespace

// A mode with eigenvalue lambda alternates in sign at constant size when
// lambda (of_gradient + of_first add_first / (1 + keep_first)) = 2 (Cohen et al. 2021, 2022).
StabilityRule stability_rule(const OptimizerSettings& settings, double rate, Index steps) {
  const bool adaptive = is_adaptive(settings.method);
  // The first step of momentum has no dampening, so it is not typical.
  const Update u = update_of(settings, rate, adaptive ? steps : 2);
  // Adam's correction of the first moment counts as a part of the preconditioner.
  const double correction = is_adam(settings.method) ? 1 - std::pow(momentum_of(settings), steps) : 1;
  const double limit = 2 / (correction * (u.of_gradient + u.of_first * u.add_first / (1 + u.keep_first)));
  if (!adaptive) return {limit};
  return {limit, correction * u.root_scale, correction * u.eps};
}

std::unique_ptr<Optimizer> make_first_order(const OptimizerSettings& settings,
                                            const OptimizerContext& context) {
  return std::make_unique<FirstOrder>(settings, context);
}

OptimizerMemory first_order_memory(const OptimizerSettings& settings, const Space& space) {
  return {space.bytes((momentum_of(settings) > 0 ? 1 : 0) + (is_adaptive(settings.method) ? 1 : 0))};
}

}  // namespace lossland
