#include "analysis/optimizers/optimizer.hpp"

#include "analysis/critical_points/classify.hpp"
#include "analysis/optimizers/methods.hpp"

namespace lossland {

Move Optimizer::step(const Iterate& here, Vector& point, double factor) {
  const Move move = advance(here, rate() * factor, point);
  ++steps_;
  return move;
}

double Optimizer::rate() const {
  return scheduled_rate(settings_, settings_.lr.value_or(default_rate(settings_.method)), steps_,
                        context_.steps);
}

Record Optimizer::snapshot() const {
  Record record(numbers_, vectors_);
  record.numbers.push_back(static_cast<double>(steps_));
  return record;
}

void Optimizer::restore(const Record& snapshot) {
  steps_ = static_cast<Index>(snapshot.numbers.back());
  numbers_.assign(snapshot.numbers.begin(), snapshot.numbers.end() - 1);
  vectors_.clear();
  for (Index i = 0; i < std::ssize(snapshot.vectors); ++i)
    vectors_.push_back(snapshot.vector(i, *context_.space.backend));
}

double default_rate(Method method) {
  if (!is_first_order(method)) return 1;
  return method == Method::adam || method == Method::adamw ? 0.001 : 0.01;
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings,
                                          const OptimizerContext& context) {
  if (is_first_order(settings.method)) return make_first_order(settings, context);
  if (settings.method == Method::perturbed_gd) return make_perturbed_descent(settings, context);
  if (settings.method == Method::lbfgs) return make_lbfgs(settings, context);
  return make_second_order(settings, context);
}

OptimizerMemory optimizer_memory(const OptimizerSettings& settings, const Landscape& landscape,
                                 const Space& space) {
  if (is_first_order(settings.method)) return first_order_memory(settings, space);
  OptimizerMemory memory =
      settings.method == Method::perturbed_gd ? perturbed_descent_memory(landscape, space)
      : settings.method == Method::lbfgs      ? lbfgs_memory(settings, space)
                                              : second_order_memory(settings, landscape, space);
  // These methods probe the loss themselves.
  memory.step.runs(landscape, {Work::Kind::gradient});
  return memory;
}

bool is_negligible(double step_length, const Vector& point, Precision precision) {
  return step_length <= (precision == Precision::float32 ? 1e-7 : 1e-14) * length_scale(point);
}

}  // namespace lossland
