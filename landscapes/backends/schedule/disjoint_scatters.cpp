#include "landscapes/backends/schedule/disjoint_scatters.hpp"

#include <algorithm>
#include <map>

namespace lossland::scheduling {
namespace {

// The check visits every entry, so larger buffers are left as they are.
constexpr Index kMostEntries = Index{1} << 21;

// Marks the entries that the map reaches. Returns false if one was marked already.
bool mark(const StridedMap& map, std::size_t axis, Index offset, std::vector<bool>& reached) {
  if (axis == map.shape.size()) {
    const bool is_new = !reached[offset];
    reached[offset] = true;
    return is_new;
  }
  for (Index i = 0; i < map.shape[axis]; ++i) {
    if (!mark(map, axis + 1, offset + i * map.strides[axis], reached)) return false;
  }
  return true;
}

bool fills_with_zeros(const MapStep& step, const std::vector<Buffer>& buffers) {
  if (step.code.size() != 1 || step.combine != Combine::store) return false;
  const Buffer& source = buffers[step.code[0].source.buffer];
  return source.region == kConstants && source.size == 1 && source.constant.to_doubles()[0] == 0;
}

}  // namespace

void store_disjoint_scatters(std::vector<Step>& steps, const std::vector<Buffer>& buffers) {
  std::map<BufferId, std::vector<Step*>> writers;
  for (Step& step : steps) writers[buffer_written(step)].push_back(&step);
  std::vector<bool> dropped(steps.size());
  for (const auto& [id, all] : writers) {
    const Index size = buffers[id].size;
    const auto* zeros = std::get_if<MapStep>(all.front());
    if (zeros == nullptr || size > kMostEntries || !fills_with_zeros(*zeros, buffers)) continue;
    // Terms that come after the buffer is covered are still added.
    std::vector<MapStep*> parts;
    Index entries = 0;
    for (std::size_t i = 1; i < all.size() && entries < size; ++i) {
      auto* part = std::get_if<MapStep>(all[i]);
      if (part == nullptr || part->combine != Combine::add || part->per_sample != buffers[id].per_sample)
        break;
      entries += element_count(parts.emplace_back(part)->out.map.shape);
    }
    if (entries != size) continue;
    std::vector<bool> reached(size);
    const auto is_apart = [&](const MapStep* part) {
      return mark(part->out.map, 0, part->out.map.offset, reached);
    };
    if (!std::ranges::all_of(parts, is_apart)) continue;
    for (MapStep* part : parts) part->combine = Combine::store;
    dropped[all.front() - steps.data()] = true;
  }
  std::vector<Step> kept;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!dropped[i]) kept.push_back(std::move(steps[i]));
  }
  steps = std::move(kept);
}

}  // namespace lossland::scheduling
