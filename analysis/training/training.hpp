#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "analysis/needs.hpp"
#include "analysis/optimizers/settings.hpp"
#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

class Optimizer;

struct TrainingOptions {
  OptimizerSettings optimizer;
  // The length of the schedule. A trainer stops only when its caller does.
  Index epochs = 1;
  // 0, or more than there are samples, for all of them.
  Index batch_size = 128;
  std::uint64_t seed = 0;
};

// A single sample left over joins the batch before it: BatchNorm could do nothing with it.
Index steps_per_epoch(Index samples, Index batch_size);

// Means over the minibatches of an epoch so far, each as it was before its step.
struct EpochSummary {
  double loss = 0;
  std::optional<double> accuracy;
};

// Minibatch training, one step or epoch at a time; between them the caller may score, stop or slow it.
//
// Each epoch visits every sample once, in an order drawn from the seed and the epoch's number. A landscape
// without samples has one step per epoch. First-order methods keep the weights and their own moments in
// the landscape's precision, and the others keep them in float64.
class Trainer {
 public:
  Trainer(LandscapePtr landscape, const Vector& start, const TrainingOptions& options);
  ~Trainer();

  void step();
  // Steps to the end of the epoch, or until it diverges, calling `after_step` after each.
  EpochSummary epoch(const std::function<void()>& after_step = {});
  // Multiplies the learning rate of all later steps, on top of the schedule.
  void scale_rate(double factor) { rate_factor_ *= factor; }

  const Vector& point() const { return point_; }
  // BatchNorm's running statistics: score with landscape->with_state(state()).
  const State& state() const { return state_; }
  Index steps() const { return steps_; }
  Index steps_per_epoch() const { return steps_per_epoch_; }
  // A minibatch's loss was not finite. Further steps do nothing.
  bool diverged() const { return diverged_; }
  // Of the epoch that the last step belonged to.
  EpochSummary summary() const;
  // Of the next step.
  double rate() const;
  const Optimizer& optimizer() const { return *optimizer_; }

  // All that changes in training. A trainer made with the same arguments continues from it bit for bit.
  Record snapshot() const;
  void restore(const Record& snapshot);

 private:
  std::span<const Index> next_batch();

  LandscapePtr landscape_;
  TrainingOptions options_;
  Index steps_per_epoch_;
  std::unique_ptr<Optimizer> optimizer_;

  Vector point_;
  State state_;
  Index steps_ = 0;
  double rate_factor_ = 1;
  bool diverged_ = false;
  double loss_sum_ = 0;
  double accuracy_sum_ = 0;
  double counted_ = 0;

  Indices order_;
  Index order_epoch_ = -1;
};

// Where a Trainer keeps its point.
Space training_space(const Landscape& landscape, const OptimizerSettings& optimizer);

// For a Trainer, whose result is its point and its optimiser's state.
Needs trainer_needs(const Landscape& landscape, const TrainingOptions& options);

}  // namespace lossland
