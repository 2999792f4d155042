#pragma once

#include <array>
#include <map>
#include <mutex>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::cpu {

// Adds numbered terms over a fixed binary tree, in whatever order they arrive, so the sum does not depend
// on timing. Only terms that wait for their sibling are held.
template <class T>
class OrderedSum {
 public:
  OrderedSum(Index terms, Index length) : terms_(terms), length_(length) {}

  void add(Index number, Block term) {
    for (Index width = 1; width < terms_; width *= 2, number /= 2) {
      if ((number ^ 1) * width >= terms_) continue;
      std::unique_lock lock(mutex_);
      auto sibling = waiting_.extract({width, number ^ 1});
      if (!sibling) {
        waiting_.emplace(std::pair(width, number), std::move(term));
        return;
      }
      lock.unlock();
      if (2 * width >= terms_) {
        other_half_ = std::move(sibling.mapped());
      } else {
        add_to(term.as<T>(), sibling.mapped().template as<T>(), length_);
      }
    }
    total_ = std::move(term);
  }

  // Once every term is in. The threads are idle by then, so they share the last addition.
  Block take() {
    parallel_ranges(other_half_ ? length_ : 0, kGrain, [&](Index begin, Index end) {
      add_to(total_.as<T>() + begin, other_half_.as<T>() + begin, end - begin);
    });
    return std::move(total_);
  }

  // Instead of take(): the two parts whose sum it would give. The second may be empty.
  std::array<Block, 2> take_halves() { return {std::move(total_), std::move(other_half_)}; }

 private:
  static constexpr Index kGrain = Index{1} << 14;

  // Regions are multiples of 16 long, which lets the compiler use vectors.
  static void add_to(T* __restrict sum, const T* __restrict other, Index count) {
    for (Index first = 0; first < count; first += 16) {
      for (Index i = 0; i < 16; ++i) sum[first + i] += other[first + i];
    }
  }

  Index terms_, length_;
  std::mutex mutex_;
  std::map<std::pair<Index, Index>, Block> waiting_;
  Block total_, other_half_;
};

}  // namespace lossland::cpu
