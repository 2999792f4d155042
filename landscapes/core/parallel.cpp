#include "landscapes/core/parallel.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

namespace lossland {

void parallel_for(Index count, const std::function<void(Index)>& body) {
  if (count <= 1 || thread_count() == 1) {
    for (Index i = 0; i < count; ++i) body(i);
    return;
  }
  tbb::this_task_arena::isolate([&] {
    // Isolated, so that an exception elsewhere cannot cancel this loop and leave its results half made.
    tbb::task_group_context context(tbb::task_group_context::isolated);
    tbb::parallel_for(Index{0}, count, body, tbb::simple_partitioner(), context);
  });
}

void parallel_ranges(Index count, Index grain, const std::function<void(Index, Index)>& body) {
  if (count > grain) {
    parallel_for(ceil_div(count, grain), [&](Index i) { body(i * grain, std::min(count, (i + 1) * grain)); });
  } else if (count > 0) {
    body(0, count);
  }
}

void with_threads(int threads, const std::function<void()>& body) {
  if (threads == 0) return body();
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  tbb::task_arena(threads).execute(body);
}

int thread_count() { return tbb::this_task_arena::max_concurrency(); }

int thread_number() { return std::max(tbb::this_task_arena::current_thread_index(), 0); }

}  // namespace lossland
