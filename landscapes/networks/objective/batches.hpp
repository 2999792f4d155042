#pragma once

#include <algorithm>

#include "landscapes/networks/objective/objective.hpp"

namespace lossland {

// Samples of an objective, divided into batches that each get a session.
class Batches {
 public:
  // A last sample that would be alone joins the batch before it, since it has no variance.
  Batches(std::shared_ptr<const Objective> objective, std::shared_ptr<const Indices> samples,
          Index batch_size);

  Index size() const { return std::ssize(starts_) - 1; }
  Index samples() const { return std::ssize(*samples_); }
  Index samples_in(Index batch) const { return starts_[batch + 1] - starts_[batch]; }
  double share(Index batch) const {
    return static_cast<double>(samples_in(batch)) / static_cast<double>(samples());
  }
  const Backend& backend() const { return objective_->backend(); }
  Index largest() const { return std::max(samples_in(0), samples_in(size() - 1)); }

  // `tensors` are the fixed inputs after the term weights. The batch gets its share of `memory`.
  std::unique_ptr<Session> start(Index batch, const ObjectiveProgram& program, std::vector<Vector> tensors,
                                 Index memory, std::uint64_t dropout_seed = 0) const;

  // The scores of all samples at some points. They stay on the device, and only their sums leave it.
  class Scores {
   public:
    static constexpr Index kBytesPerSample = 3 * sizeof(double);

    explicit Scores(const Batches& batches, Index points = 1);
    // Where a call on one batch writes them.
    std::vector<View> outputs(Index batch, Index point = 0);
    // Takes a weight decay for each point.
    std::vector<Value> values(ConstSpan weight_decays) const;
    Value value(double weight_decay) const { return values({&weight_decay, 1}).front(); }

   private:
    const Batches& batches_;
    // For each point: each sample's loss, then each one's regulariser, then each one's correct answers.
    Vector per_sample_;
    // Each point's shared regulariser.
    Vector shared_;
  };

 private:
  std::shared_ptr<const Objective> objective_;
  std::shared_ptr<const Indices> samples_;
  Indices starts_;
  double counted_ = 0;
};

}  // namespace lossland
