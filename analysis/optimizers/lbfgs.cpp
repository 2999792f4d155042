#include <cmath>
#include <limits>

#include "analysis/critical_points/classify.hpp"
#include "analysis/optimizers/line_search.hpp"
#include "analysis/optimizers/methods.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {
namespace {

// Nocedal and Wright 2006, algorithm 7.5.
class Lbfgs : public Optimizer {
 public:
  Lbfgs(const OptimizerSettings& settings, const OptimizerContext& context) : Optimizer(settings, context) {
    numbers_ = {std::numeric_limits<double>::infinity(), 0};
    vectors_.resize(kPairs);
  }

 private:
  // Places in vectors_. From kPairs on, each step is followed by the change of the gradient over it.
  enum : Index { kLastStep, kLastGradient, kPairs };

  Index pairs() const { return (std::ssize(vectors_) - kPairs) / 2; }
  const Vector& step_of(Index pair) const { return vectors_[kPairs + 2 * pair]; }
  const Vector& change_of(Index pair) const { return vectors_[kPairs + 2 * pair + 1]; }

  // Rounding can keep the point moving long after the loss has stopped falling.
  bool has_stalled(double loss) {
    double& lowest = numbers_[0];
    double& steps_since = numbers_[1];
    steps_since = loss < lowest ? 0 : steps_since + 1;
    lowest = std::min(lowest, loss);
    return steps_since >= 5;
  }

  void learn(const Vector& point, const Vector& gradient) {
    if (vectors_[kLastStep].empty()) return;
    for (Index k = kLastStep; k < std::ssize(vectors_); ++k) project(manifold(), point, vectors_[k]);
    Vector step = vectors_[kLastStep];
    Vector change = moved(gradient, -1, vectors_[kLastGradient]);
    if (!(dot(step, change) > 1e-12 * norm(step) * norm(change))) return;
    vectors_.push_back(std::move(step));
    vectors_.push_back(std::move(change));
    if (pairs() > value_of(settings(), &OptimizerSettings::history))
      vectors_.erase(vectors_.begin() + kPairs, vectors_.begin() + kPairs + 2);
  }

  Vector direction(const Vector& point, const Vector& gradient) const {
    Vector d = scaled(-1, gradient);
    Doubles weights(pairs());
    for (Index k = pairs() - 1; k >= 0; --k) {
      weights[k] = dot(step_of(k), d) / dot(step_of(k), change_of(k));
      add_scaled(d, -weights[k], change_of(k));
    }
    if (pairs() == 0) {
      scale(d, 0.1 * length_scale(point) / norm(gradient));
    } else {
      const Vector& change = change_of(pairs() - 1);
      scale(d, dot(step_of(pairs() - 1), change) / dot(change, change));
    }
    for (Index k = 0; k < pairs(); ++k)
      add_scaled(d, weights[k] - dot(change_of(k), d) / dot(step_of(k), change_of(k)), step_of(k));
    return d;
  }

  Move advance(const Iterate& here, double rate, Vector& point) override {
    if (norm(here.gradient) == 0 || has_stalled(here.loss)) return Move::finished;
    learn(point, here.gradient);
    const Chart chart(here.landscape, manifold(), point);
    while (true) {
      Vector d = direction(point, here.gradient);
      const Vector along = chart.coordinates(d);
      const double t =
          search_line(*chart.landscape(), {chart.origin(), along, here.loss, dot(here.gradient, d)}, rate,
                      std::numeric_limits<double>::infinity());
      if (t > 0 && !is_negligible(t * norm(d), point, here.landscape->precision())) {
        scale(d, t);
        follow_geodesic(manifold(), point, d);
        vectors_[kLastStep] = std::move(d);
        vectors_[kLastGradient] = here.gradient;
        return Move::stepped;
      }
      if (pairs() == 0) return Move::finished;
      // What it remembers may mislead it: try once more without.
      vectors_.resize(kPairs);
    }
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_lbfgs(const OptimizerSettings& settings, const OptimizerContext& context) {
  return std::make_unique<Lbfgs>(settings, context);
}

OptimizerMemory lbfgs_memory(const OptimizerSettings& settings, const Space& space) {
  // The newest pair, the direction, and the line search's point and gradient.
  constexpr double kStepVectors = 5;
  const double pairs = value_of(settings, &OptimizerSettings::history) + 1;
  return {space.bytes(2 * pairs), {.vectors = space.bytes(kStepVectors)}};
}

}  // namespace lossland
