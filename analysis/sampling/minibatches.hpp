#pragma once

#include <cstdint>

#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// A seeded division of the samples into batches of nearly equal size. The batches are fixed so that each
// one's loss at the center is computed once, and not at every step. A formula is one batch.
class Minibatches {
 public:
  // No batch has more than `most_samples`. Throws NotFinite if the loss or its gradient is not finite at the
  // center.
  Minibatches(const Landscape& landscape, const Vector& center, Index most_samples, std::uint64_t seed,
              Runner& runner);

  Index size() const { return count_; }
  // The loss on `count` batches from `first`, as a function of what `landscape` varies.
  LandscapePtr select(const Landscape& landscape, Index first, Index count = 1) const;
  double center_loss(Index batch) const { return losses_[batch]; }
  // The whole loss is the mean of the batches' losses times these. They differ from 1 where batches differ in
  // their number of samples or tokens.
  double weight(Index batch) const { return weights_[batch]; }

 private:
  Indices order_;
  Index count_;
  Doubles losses_, weights_;
};

}  // namespace lossland
