#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/optimizers/settings.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/wrappers/manifold.hpp"

namespace lossland {

// What an optimiser is made for.
struct Course {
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
  struct Site {
    // First-order methods never use it. The others need `loss` and `gradient` to be its own.
    const LandscapePtr& landscape;
    double loss;
    ConstSpan gradient;
  };

  Optimizer(OptimizerSettings settings, Course course)
      : settings_(std::move(settings)), course_(std::move(course)) {}
  virtual ~Optimizer() = default;

  // Moves `point`, at rate() times `factor`.
  Move step(const Site& site, Span point, double factor = 1);
  // The same for a first-order method in Euclidean space, whose moments are then held as floats too.
  void step(std::span<const float> gradient, std::span<float> point, double factor = 1);
  // Once the steps have run out: takes back a trial move that has not paid off.
  virtual void conclude(double /*loss*/, Span /*point*/) {}

  // Of the next step. Where the method finds its own step lengths, a multiple of those.
  double rate() const;
  // Nothing for a method without such a limit, or before it has a preconditioner.
  virtual std::optional<Stability> stability(double /*rate*/) const { return std::nullopt; }
  // The running mean (or sum) of the gradient and of its square; empty where the method has none.
  virtual Vector first_moment() const { return {}; }
  virtual Vector second_moment() const { return {}; }

  Vector snapshot() const;
  void restore(ConstSpan snapshot);

 protected:
  virtual Move advance(const Site& site, double rate, Span point) = 0;
  virtual void advance_floats(std::span<const float> gradient, double rate, std::span<float> point);

  const OptimizerSettings& settings() const { return settings_; }
  const Course& course() const { return course_; }
  const Manifold& manifold() const { return *course_.manifold; }
  // Before the one in progress.
  Index steps() const { return steps_; }
  // point = exp(point, tangent)
  void follow(ConstSpan tangent, Span point) const;

  // All that a method keeps between steps, so that snapshot() is complete.
  std::vector<Vector> memory_;
  // Takes the place of memory_ while steps are in floats.
  std::vector<std::vector<float>> float_memory_;
  // An entry of whichever is in use.
  Vector remembered(Index entry) const;

 private:
  OptimizerSettings settings_;
  Course course_;
  Index steps_ = 0;
};

// 1 for the methods that find their own step lengths.
double default_rate(Method method);

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Course& course);

}  // namespace lossland
