#pragma once

#include <functional>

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
// The calling thread's place among them, from 0.
int thread_number();

}  // namespace lossland
