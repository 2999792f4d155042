#include "landscapes/backends/cpu/plans/cold_buffers.hpp"

#include <map>

namespace lossland::cpu {
namespace {

// In numbers. A buffer counts as cold once so many others have been used since.
constexpr Index kCachedNumbers = Index{1} << 18;
// Fetching further ahead would push out what was fetched before it is used.
constexpr Index kFetchedAhead = Index{1} << 20;

}  // namespace

ColdBuffers::ColdBuffers(const Schedule& schedule, const StageSteps& stage, const TileLayout& layout) {
  std::map<BufferId, Index> last_use;
  Index traffic = 0;
  for (const Step& step : stage.steps) {
    std::vector<BufferId> used = buffers_read(step);
    for (const BufferId id : buffers_written(step)) used.push_back(id);
    for (const BufferId id : used) {
      const Buffer& buffer = schedule.buffers[id];
      if (!buffer.per_sample) continue;
      const Index size = buffer.size * layout.samples();
      const bool is_cold =
          last_use.contains(id) ? traffic - last_use[id] > kCachedNumbers : buffer.region != kScratch;
      if (is_cold && size > 0 && size <= kFetchedAhead) places.push_back({layout.address(id), size});
      last_use[id] = traffic += size;
    }
    needed.push_back(std::ssize(places));
  }
  const Index count = std::ssize(places);
  Indices before = {0};
  for (Index i = 0; i < 2 * count; ++i) {
    if (i >= count) places.push_back(Place(places[i - count]));
    before.push_back(before.back() + places[i].size);
  }
  for (Index end = 0; const Index first : needed) {
    while (end < 2 * count && before[end + 1] - before[first] <= kFetchedAhead) ++end;
    allowed.push_back(end);
  }
}

}  // namespace lossland::cpu
