#pragma once

#include <functional>
#include <optional>
#include <span>

#include "analysis/overview/plan.hpp"
#include "analysis/slices/frame.hpp"

namespace lossland {

// Seconds since the run began.
using Clock = std::function<double()>;
Clock clock_from(double seconds_used);

// Times growing subsets of the `available` samples, for about `seconds` or one call of each kind.
Speeds measure_speeds(const std::function<SliceTask(Index samples)>& on_samples, Index available,
                      const Clock& clock, double seconds, bool with_products = true);

// Runs a step through the given runner.
using Attempt = std::function<void(const Step& step, Runner& runner)>;

// Shares the time that is left among the parts still to run, and learns from the time that they take.
//
// Each decision is a unit of work, so a run that is continued makes the same ones.
class Budget {
 public:
  // Without `may_stop`, an attempt that overruns is left to finish.
  Budget(double seconds, bool may_stop, Speeds speeds, Index samples, Clock clock, Runner& runner)
      : seconds_(seconds),
        may_stop_(may_stop),
        speeds_(speeds),
        samples_(samples),
        hessian_samples_(samples),
        clock_(std::move(clock)),
        runner_(runner) {}

  // Runs the first of `remaining` in its share of the time. An attempt that overruns is stopped at its next
  // unit or step, and a smaller one follows. Returns the step that finished; nothing if none fitted.
  // A `required` part always finishes, if need be on the fewest samples.
  std::optional<Step> spend(std::span<const Part> remaining, bool required, const Attempt& attempt);
  // Later parts on that many samples need not search for the Hessian's eigenpairs.
  void know_pairs(Index samples) { known_samples_ = samples; }

 private:
  double seconds_;
  bool may_stop_;
  Speeds speeds_;
  Index samples_;
  Index hessian_samples_;
  Index known_samples_ = -1;
  Clock clock_;
  Runner& runner_;
  // How much longer than predicted the work has lately taken.
  double slowdown_ = 1;
};

}  // namespace lossland
