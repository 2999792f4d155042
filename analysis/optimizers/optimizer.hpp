#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/needs.hpp"
#include "analysis/optimizers/settings.hpp"
#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/wrappers/manifold.hpp"

namespace lossland {

// What an optimiser is made for.
struct OptimizerContext {
  // Of the points that it moves.
  Space space;
  // Null for Euclidean space.
  ManifoldPtr manifold;
  // The length of the schedule.
  Index steps = 0;
  std::uint64_t seed = 0;
};

// `finished`: further steps would gain nothing, and the point is the method's answer.
enum class Move { stepped, perturbed, finished };

// On a quadratic, steps are stable while the top eigenvalue of P^-1 H stays below `limit`.
struct Stability {
  double limit = 0;
  // The diagonal of P; empty for the identity.
  Vector preconditioner;
};

// An update rule and what it remembers. It never chooses samples and never decides how long to run.
class Optimizer {
 public:
  // Where a step starts. On a manifold, `gradient` is the Riemannian one.
  struct Iterate {
    // First-order methods never use it. The others need `loss` and `gradient` to be its own.
    const LandscapePtr& landscape;
    double loss;
    const Vector& gradient;
  };

  Optimizer(OptimizerSettings settings, OptimizerContext context)
      : settings_(std::move(settings)), context_(std::move(context)) {}
  virtual ~Optimizer() = default;

  // Moves `point`, at rate() times `factor`.
  Move step(const Iterate& here, Vector& point, double factor = 1);
  // Once the steps have run out: takes back a trial move that has not paid off.
  virtual void conclude(double /*loss*/, Vector& /*point*/) {}

  // Of the next step. Where the method finds its own step lengths, a multiple of those.
  double rate() const;
  // Nothing for a method without such a limit, or before it has a preconditioner.
  virtual std::optional<Stability> stability(double /*rate*/) const { return std::nullopt; }
  // The running mean (or sum) of the gradient and of its square; empty where the method has none.
  virtual Vector first_moment() const { return {}; }
  virtual Vector second_moment() const { return {}; }

  Record snapshot() const;
  void restore(const Record& snapshot);

 protected:
  virtual Move advance(const Iterate& here, double rate, Vector& point) = 0;

  const OptimizerSettings& settings() const { return settings_; }
  const OptimizerContext& context() const { return context_; }
  const ManifoldPtr& manifold() const { return context_.manifold; }
  // Before the one in progress.
  Index steps() const { return steps_; }

  // All that a method keeps between steps, so that snapshot() is complete.
  Doubles numbers_;
  std::vector<Vector> vectors_;

 private:
  OptimizerSettings settings_;
  OptimizerContext context_;
  Index steps_ = 0;
};

// 1 for the methods that find their own step lengths.
double default_rate(Method method);

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const OptimizerContext& context);

// What an optimiser keeps from step to step, and what it takes during one, apart from the point and the
// gradient.
struct OptimizerMemory {
  double state = 0;
  Needs step;
};
// `space` is that of the points that it moves.
OptimizerMemory optimizer_memory(const OptimizerSettings& settings, const Landscape& landscape,
                                 const Space& space);

}  // namespace lossland
