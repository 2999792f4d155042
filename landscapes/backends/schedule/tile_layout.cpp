#include "landscapes/backends/schedule/tile_layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "landscapes/graph/strided.hpp"

namespace lossland::scheduling {
namespace {

// In elements: a cache line or more.
constexpr Index kAlignment = 16;

// Best-fit allocation within a region that grows as needed.
class Arena {
 public:
  Index size() const { return size_; }

  Index allocate(Index size) {
    const auto fitting = by_size_.lower_bound({size, 0});
    Index offset = size_;
    if (fitting != by_size_.end()) {
      offset = fitting->second;
    } else if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
    }
    if (const Index available = take_gap(offset); available > size) add_gap(offset + size, available - size);
    size_ = std::max(size_, offset + size);
    return offset;
  }

  void release(Index offset, Index size) {
    if (size == 0) return;
    size += take_gap(offset + size);
    if (auto previous = gaps_.lower_bound(offset); previous != gaps_.begin()) {
      if (--previous; previous->first + previous->second == offset) {
        offset = previous->first;
        size += take_gap(offset);
      }
    }
    add_gap(offset, size);
  }

 private:
  void add_gap(Index offset, Index size) {
    gaps_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  // Removes the gap that starts here, if there is one, and returns its size.
  Index take_gap(Index offset) {
    const auto gap = gaps_.extract(offset);
    if (!gap) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  Index size_ = 0;
  // The same gaps, as offset to size and as (size, offset).
  std::map<Index, Index> gaps_;
  std::set<std::pair<Index, Index>> by_size_;
};

bool is_temporary(const Buffer& buffer) {
  if (buffer.lasts || buffer.region == kConstants || buffer.region >= kFirstInput) return false;
  // A tile that is not kept reads the fixed shared tensors again in every call.
  return buffer.region != kFixed || !buffer.outlives_stage;
}

// Whether the step reads the operand for the last time, and only where it stores the result.
bool may_replace(const MapStep& step, const MapResult& result, BufferId operand, const Schedule& schedule,
                 int reads_left) {
  const Buffer &from = schedule.buffers[operand], &to = schedule.buffers[result.out.buffer];
  const auto reads_in_place = [&](const Instruction& load) {
    return load.op == Op::view && load.source.buffer == operand &&
           graph::is_identity(load.source.map, to.size);
  };
  return step.combine == Combine::store && is_temporary(from) && from.region == to.region &&
         from.size == to.size && from.per_sample == to.per_sample &&
         graph::is_identity(result.out.map, to.size) &&
         std::ranges::count_if(step.code, reads_in_place) == reads_left;
}

}  // namespace

TileLayout::TileLayout(const Schedule& schedule, Index samples, LayoutOptions options)
    : schedule_(schedule),
      samples_(samples),
      axis_(options.sample_axis),
      addresses_(schedule.buffers.size(), {0, -1}) {
  std::vector<Arena> arenas(schedule.regions);
  const auto size_of = [&](BufferId id) {
    return round_up(schedule.buffers[id].size * (schedule.buffers[id].per_sample ? samples : 1), kAlignment);
  };
  const auto allocate = [&](BufferId id) {
    if (id < 0 || addresses_[id].offset >= 0) return;
    const int region = schedule.buffers[id].region;
    addresses_[id] = {region, arenas[region].allocate(size_of(id))};
  };
  for (BufferId id = 0; id < std::ssize(addresses_); ++id) {
    const int region = schedule.buffers[id].region;
    if (region == kConstants || region >= kFirstInput) allocate(id);
  }
  for (const BufferId id : schedule.columns) allocate(id);

  std::vector<int> reads_left(addresses_.size());
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      for (const BufferId id : buffers_read(step)) ++reads_left[id];
    }
  }
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      const std::vector<BufferId> read = buffers_read(step);
      std::set<BufferId> replaced;
      const auto* const map = options.in_place ? std::get_if<MapStep>(&step) : nullptr;
      for (const MapResult& result : map != nullptr ? map->results() : std::vector<MapResult>()) {
        Address& address = addresses_[result.out.buffer];
        for (const BufferId id : read) {
          if (address.offset < 0 && may_replace(*map, result, id, schedule, reads_left[id]) &&
              replaced.insert(id).second)
            address = addresses_[id];
        }
      }
      for (const BufferId id : buffers_written(step)) allocate(id);
      for (const BufferId id : read) {
        const Buffer& buffer = schedule.buffers[id];
        if (--reads_left[id] == 0 && is_temporary(buffer) && !replaced.contains(id)) {
          arenas[buffer.region].release(addresses_[id].offset, size_of(id));
        }
      }
    }
  }
  for (const Arena& arena : arenas) region_sizes_.push_back(arena.size());
}

Index TileLayout::sample_stride(BufferId id) const {
  const Buffer& buffer = schedule_.buffers[id];
  return !buffer.per_sample ? 0 : axis_ == SampleAxis::innermost ? 1 : buffer.size;
}

Index TileLayout::element_stride(BufferId id) const {
  return schedule_.buffers[id].per_sample && axis_ == SampleAxis::innermost ? samples_ : 1;
}

Access TileLayout::access(const Operand& operand, bool over_samples) const {
  Access access{addresses_[operand.buffer], operand.map.shape, operand.map.strides};
  const Index stride = element_stride(operand.buffer);
  access.start.offset += operand.map.offset * stride;
  for (Index& each : access.strides) each *= stride;
  if (over_samples) {
    access.shape.push_back(samples_);
    access.strides.push_back(sample_stride(operand.buffer));
  }
  return access;
}

}  // namespace lossland::scheduling
