#include "landscapes/backends/gpu/gpu_program.hpp"

#include <algorithm>

#include "landscapes/backends/gpu/plans/fused_steps.hpp"

namespace lossland::gpu {
namespace {

using namespace scheduling;

// In numbers. The matrix library is fastest on operands that start at such a multiple.
constexpr Index kAlignment = 64;

// How often one sample uses a weight, on average: once for each of its tokens or pixels.
double uses_of_a_weight(const Schedule& schedule) {
  double weights = 1;
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      const auto* product = std::get_if<ContractStep>(&step);
      if (product == nullptr || !product->per_sample) continue;
      for (const Operand& operand : product->tensors) {
        const Buffer& buffer = schedule.buffers[operand.buffer];
        if (!buffer.per_sample) weights += static_cast<double>(buffer.size);
      }
    }
  }
  return schedule.multiplications / weights;
}

}  // namespace

GpuProgram::GpuProgram(Device& device, const graph::Graph& graph, const Signature& signature,
                       Precision precision)
    : device_(device), precision_(precision), schedule_(make_schedule(graph, signature)) {
  constexpr double kUsesThatFillTheDevice = 512;
  const bool may_go_alone = uses_of_a_weight(schedule_) >= kUsesThatFillTheDevice;
  fuse_steps(schedule_);
  place_regions();
  preferred_tile_ = preferred_tile(may_go_alone);
}

// A call's bank holds its outputs, its other sums, its inputs and its temporaries. The tensors of a parameter
// vector lie end to end there too, so one launch copies them all.
void GpuProgram::place_regions() {
  region_starts_.resize(schedule_.regions);
  for (int region = 0; region < kFirstInput; ++region) region_starts_[region] = {region, 0};
  for (int i = 0; i < std::ssize(schedule_.fixed); ++i) {
    if (const BufferId id = schedule_.fixed[i]; id >= 0)
      region_starts_[schedule_.buffers[id].region] = {kFirstFixedInput + i, 0};
  }
  const int first_output = schedule_.regions;
  bool has_sums = false;
  for (const BufferId id : schedule_.outputs) {
    Buffer& buffer = schedule_.buffers[id];
    const bool is_sum = buffer.stage.varying && buffer.stage.phase > 0 &&
                        buffer.region == schedule_[{true, (buffer.stage.phase - 1) | 1}].sums;
    if (buffer.region >= first_output || (buffer.region != kCall && !is_sum)) continue;
    has_sums = has_sums || is_sum;
    buffer.region = schedule_.regions++;
    region_starts_.push_back({kCall, bank_sizes_[1]});
    bank_sizes_[1] += buffer.size;
  }

  const TileLayout layout(schedule_, 0);
  const auto append = [&](int region, bool varying, Index size) {
    region_starts_[region] = {varying ? kCall : kFixed, bank_sizes_[varying]};
    bank_sizes_[varying] += size;
  };
  const auto align = [&] {
    for (Index& size : bank_sizes_) size = round_up(size, kAlignment);
  };
  align();
  if (has_sums) sums_sizes_[1] = bank_sizes_[1];
  for (const StageSteps& steps : schedule_.stages) {
    if (!steps.stage.over_samples() || layout.region_size(steps.sums) == 0) continue;
    append(steps.sums, steps.stage.varying, layout.region_size(steps.sums));
    sums_sizes_[steps.stage.varying] = bank_sizes_[steps.stage.varying];
  }
  align();
  for (const BufferId id : schedule_.varying) {
    if (id >= 0) append(schedule_.buffers[id].region, true, schedule_.buffers[id].size);
  }
  align();
  append(kFixed, false, layout.region_size(kFixed));
  append(kCall, true, layout.region_size(kCall));
  align();
}

// As many samples as the working memory holds. Where one sample fills the device, it goes alone, since its
// tensors are then plain matrices that the library takes as they lie.
Index GpuProgram::preferred_tile(bool may_go_alone) const {
  constexpr Index kFillsDevice = Index{1} << 19, kLargestTile = Index{1} << 16;
  const TileLayout layout(schedule_, 1);
  const Index bytes =
      bytes_per_number(precision_) *
      (1 + layout.region_size(kKept) + layout.region_size(kCarried) + layout.region_size(kScratch));
  const Index tile = std::clamp<Index>(device_.tuning().working_bytes / bytes, 1, kLargestTile);
  if (tile >= kWarp) return tile / kWarp * kWarp;
  const bool has_large_tensor = std::ranges::any_of(schedule_.buffers, [](const Buffer& buffer) {
    return buffer.per_sample && buffer.size >= kFillsDevice;
  });
  return may_go_alone && has_large_tensor
             ? 1
             : static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(tile)));
}

const TileProgram& GpuProgram::tile(Index samples) const {
  const std::lock_guard lock(mutex_);
  return tiles_.try_emplace(samples, device_, precision_, schedule_, region_starts_, samples).first->second;
}

SessionSizes GpuProgram::sizes(Index samples) const {
  SessionSizes sizes{.fixed = bank_sizes_[0], .call = bank_sizes_[1], .workspace = tile(0).workspace()};
  if (samples == 0) return sizes;
  // Tiles of equal size share their kernels.
  const Index even = ceil_div(samples, ceil_div(samples, preferred_tile_));
  sizes.tile_size = std::min({samples, preferred_tile_, round_up(even, kWarp)});
  sizes.tiles = ceil_div(samples, sizes.tile_size);
  sizes.full_tile = &tile(sizes.tile_size);
  sizes.last_tile = &tile(samples - (sizes.tiles - 1) * sizes.tile_size);
  for (const TileProgram* program : {sizes.full_tile, sizes.last_tile}) {
    const auto widen = [&](Index& size, Region region) {
      size = std::max(size, round_up(program->layout().region_size(region), kAlignment));
    };
    widen(sizes.kept, kKept);
    widen(sizes.carried, kCarried);
    widen(sizes.scratch, kScratch);
    sizes.workspace = std::max(sizes.workspace, program->workspace());
  }
  return sizes;
}

Place GpuProgram::constants() const {
  const TileLayout& layout = tile(0).layout();
  const Dtype type = dtype_of(precision_);
  const std::lock_guard lock(mutex_);
  if (!constants_) {
    std::vector<std::byte> all(layout.region_size(kConstants) * bytes_of(type));
    for (BufferId id = 0; id < std::ssize(schedule_.buffers); ++id) {
      if (schedule_.buffers[id].region != kConstants) continue;
      const Array values = schedule_.buffers[id].constant.as(type);
      std::ranges::copy(values.bytes(), all.begin() + layout.address(id).offset * bytes_of(type));
    }
    constants_ = device_.upload(all);
  }
  return {*constants_, 0, type};
}

Footprint GpuProgram::footprint(Index samples) const {
  const SessionSizes all = sizes(samples);
  const auto bytes = [&](Index numbers) {
    return static_cast<double>(numbers * bytes_per_number(precision_));
  };
  if (schedule_.coupled()) return {0, bytes(all.fixed + all.tiles * all.kept + all.per_call())};
  return {bytes(all.fixed), bytes(all.kept + all.per_call())};
}

}  // namespace lossland::gpu
