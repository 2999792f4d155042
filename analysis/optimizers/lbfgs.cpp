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
  Lbfgs(const OptimizerSettings& settings, const Course& course) : Optimizer(settings, course) {
    memory_ = {{std::numeric_limits<double>::infinity(), 0}, {}, {}};
  }

 private:
  // Places in memory_. From kPairs on, each step is followed by the change of the gradient over it.
  enum : Index { kProgress, kLastStep, kLastGradient, kPairs };

  Index pairs() const { return (std::ssize(memory_) - kPairs) / 2; }
  const Vector& step_of(Index pair) const { return memory_[kPairs + 2 * pair]; }
  const Vector& change_of(Index pair) const { return memory_[kPairs + 2 * pair + 1]; }

  // Rounding can keep the point moving long after the loss has stopped falling.
  bool has_stalled(double loss) {
    double& lowest = memory_[kProgress][0];
    double& steps_since = memory_[kProgress][1];
    steps_since = loss < lowest ? 0 : steps_since + 1;
    lowest = std::min(lowest, loss);
    return steps_since >= 5;
  }

  void learn(ConstSpan point, ConstSpan gradient) {
    if (memory_[kLastStep].empty()) return;
    for (Index k = kLastStep; k < std::ssize(memory_); ++k) manifold().project(point, memory_[k]);
    Vector step = memory_[kLastStep];
    Vector change = moved(gradient, -1, memory_[kLastGradient]);
    if (!(dot(step, change) > 1e-12 * norm(step) * norm(change))) return;
    memory_.push_back(std::move(step));
    memory_.push_back(std::move(change));
    if (pairs() > settings().history.value_or(20))
      memory_.erase(memory_.begin() + kPairs, memory_.begin() + kPairs + 2);
  }

  Vector direction(ConstSpan point, ConstSpan gradient) const {
    Vector d(gradient.begin(), gradient.end());
    scale(d, -1);
    Vector weights(pairs());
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

  Move advance(const Site& site, double rate, Span point) override {
    if (norm(site.gradient) == 0 || has_stalled(site.loss)) return Move::finished;
    learn(point, site.gradient);
    const Chart chart(site.landscape, course().manifold, point);
    while (true) {
      Vector d = direction(point, site.gradient);
      const Vector along = chart.coordinates(d);
      const double t =
          search_line(*chart.landscape(), {chart.origin(), along, site.loss, dot(site.gradient, d)}, rate,
                      std::numeric_limits<double>::infinity());
      if (t > 0 && !is_negligible(t * norm(d), point, site.landscape->precision())) {
        scale(d, t);
        follow(d, point);
        memory_[kLastStep] = std::move(d);
        memory_[kLastGradient].assign(site.gradient.begin(), site.gradient.end());
        return Move::stepped;
      }
      if (pairs() == 0) return Move::finished;
      // What it remembers may mislead it: try once more without.
      memory_.resize(kPairs);
    }
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_lbfgs(const OptimizerSettings& settings, const Course& course) {
  return std::make_unique<Lbfgs>(settings, course);
}

}  // namespace lossland
