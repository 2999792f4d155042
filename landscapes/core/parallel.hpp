#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

// Calls body(0), ..., body(count - 1) on the available threads. Calls may nest; a thread that waits
// for an inner loop never starts another iteration of an outer one. An exception reaches the caller.
void parallel_for(Index count, const std::function<void(Index)>& body);

// Calls body(begin, end) for consecutive ranges of `grain` items, the same on any number of threads.
void parallel_ranges(Index count, Index grain, const std::function<void(Index, Index)>& body);

// Runs `body` with exactly `threads` threads available to it; 0 means one per core.
void with_threads(int threads, const std::function<void()>& body);

int thread_count();
// Of the calling thread, from 0.
int thread_number();

// Hands out 0, ..., count - 1 to some workers. Each thread starts on a range of its own, so that in a loop
// that is run again and again it finds its items in its own caches. It then helps with the others' ranges.
class Shares {
 public:
  Shares(Index count, Index workers);

  // Nothing once all are taken.
  std::optional<Index> take();

 private:
  struct alignas(64) Range {
    std::atomic<Index> next;
    Index end;
  };
  std::vector<Range> ranges_;
};

}  // namespace lossland
