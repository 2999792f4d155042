#include "landscapes/core/shares.hpp"

#include "landscapes/core/parallel.hpp"

namespace lossland {

Shares::Shares(Index count, Index ranges) : ranges_(ranges) {
  for (Index i = 0; i < ranges; ++i) {
    ranges_[i].next = i * count / ranges;
    ranges_[i].end = (i + 1) * count / ranges;
  }
}

std::optional<Index> Shares::take() {
  const Index own = thread_number(), ranges = std::ssize(ranges_);
  for (Index i = own; i < own + ranges; ++i) {
    Range& range = ranges_[i % ranges];
    if (range.next >= range.end) continue;
    if (const Index item = range.next++; item < range.end) return item;
  }
  return std::nullopt;
}

}  // namespace lossland
