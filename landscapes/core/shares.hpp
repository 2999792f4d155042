#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

// Hands out 0, ..., count - 1 to threads, in equal ranges. Each thread starts on a range of its own, so that
// a loop that is run again finds its items in that thread's caches. It then helps with the other ranges.
class Shares {
 public:
  Shares(Index count, Index ranges);

  // Returns nothing once all are taken.
  std::optional<Index> take();

 private:
  // Each has a cache line to itself.
  struct alignas(64) Range {
    std::atomic<Index> next;
    Index end;
  };
  std::vector<Range> ranges_;
};

}  // namespace lossland
