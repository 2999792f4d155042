#include "landscapes/backends/cpu/plans/tile_program.hpp"

#include <algorithm>
#include <atomic>
#include <set>

#include "landscapes/backends/cpu/kernels/stream.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kNarrowTile = 4;

std::atomic<Index> performed = 0;

template <class T>
void convert(const Numbers& from, T* to) {
  std::visit([&](auto values) { std::copy(values.begin(), values.end(), to); }, from);
}

// A transformed chunk, and where a gradient's chunks run in groups, the filters of those that wait to be
// added.
Index temporaries_of(const WinogradPlan& plan) {
  const Index chunks = std::ssize(plan.chunks), waiting = !plan.gradient || chunks < 8 ? 0
                                                          : chunks < 16                ? 2
                                                                                       : 5;
  return plan.chunk_size(true) + waiting * plan.filters_size();
}

template <class T>
std::vector<Stream::Range> ranges_of(const ColdBuffers& cold, const Memory<T>& memory, const Visit& visit) {
  std::vector<Stream::Range> ranges;
  for (const auto& [start, size] : cold.places) {
    const bool is_next = 2 * ranges.size() >= cold.places.size();
    const Index further = !is_next                   ? 0
                          : start.region == kKept    ? visit.next_kept
                          : start.region == kCarried ? visit.next_carried
                                                     : 0;
    ranges.push_back(is_next && further == 0 ? Stream::Range()
                                             : as_bytes(std::span(memory[start] + further, size)));
  }
  return ranges;
}

Index count_weights(const std::vector<BufferId>& inputs, const Schedule& schedule) {
  Index count = 0;
  for (const BufferId id : inputs) count += id < 0 ? 0 : schedule.buffers[id].size;
  return count;
}

// Enough samples to fill a register tile and to repay reading the weights, yet few enough that a layer's
// input and output stay in the second-level cache.
Index preferred_tile(const Schedule& schedule, Precision precision, const Simd& simd, Index samples) {
  constexpr Index kTensorBytes = 256 << 10, kHugeTensorBytes = 64 << 20, kCachedWeights = 1 << 20;
  constexpr double kUsesPerWeight = 256;
  const Index weights = count_weights(schedule.fixed, schedule) + count_weights(schedule.varying, schedule);
  Index largest = 1;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.per_sample) largest = std::max(largest, buffer.size);
  }
  largest *= bytes_per_number(precision);
  // Fewer than four samples fill no vector, so one is better: its tensors are then in their own order.
  if (largest * simd.lanes > kHugeTensorBytes)
    return largest * kNarrowTile > kHugeTensorBytes ? 1 : kNarrowTile;
  const double uses = schedule.multiplications / static_cast<double>(weights + 1);
  const double narrow = schedule.narrow_multiplications / (schedule.multiplications + 1);
  Index tile = narrow > 0.5    ? std::max<Index>(32, simd.tile_columns())
               : narrow > 0.03 ? 2 * simd.lanes
                               : simd.lanes;
  while (tile < 64 && 2 * tile * largest <= kTensorBytes) tile *= 2;
  // Dense layers gain from still more, as long as that leaves tiles for many threads.
  while (narrow > 0.5 && tile < 256 && tile * largest <= 2 * kTensorBytes && 16 * tile <= samples) tile *= 2;
  while (weights > kCachedWeights && tile < 256 && uses * static_cast<double>(tile) < kUsesPerWeight &&
         2 * tile * largest <= kHugeTensorBytes) {
    tile *= 2;
  }
  return tile;
}

// Samples that fill no vector only break up the runs of the features. Convolutions keep them innermost even
// so, since the rows of their images are short.
SampleAxis axis_for(const Schedule& schedule, Index samples, const Simd& simd) {
  const auto is_winograd = [](const Step& step) {
    const auto* const custom = std::get_if<CustomStep>(&step);
    return custom != nullptr && custom->detail.type() == typeid(WinogradStep);
  };
  const auto has_winograd = [&](const StageSteps& stage) {
    return std::ranges::any_of(stage.steps, is_winograd);
  };
  const bool slides = schedule.sliding_multiplications > 0.2 * schedule.multiplications ||
                      std::ranges::any_of(schedule.stages, has_winograd);
  return samples < simd.lanes && !slides ? SampleAxis::outermost : SampleAxis::innermost;
}

}  // namespace

TileProgram::TileProgram(const Schedule& schedule, std::span<const DirectOutput> direct, Index samples,
                         const Simd& simd)
    : schedule_(schedule), layout_(schedule, samples, {axis_for(schedule, samples, simd), true}) {
  for (const StageSteps& stage : schedule.stages) {
    StageKernels& planned = stages_.emplace_back();
    if (stage.stage.over_samples() != (samples > 0)) continue;
    for (const Step& step : stage.steps) {
      Kernel& kernel = planned.kernels.emplace_back();
      kernel.written_region = schedule.buffers[buffer_written(step)].region;
      if (const auto* map = std::get_if<MapStep>(&step)) kernel.plan = plan_map(*map, layout_, simd.lanes);
      if (const auto* lookup = std::get_if<LookupStep>(&step)) kernel.plan = plan_lookup(*lookup, layout_);
      if (const auto* custom = std::get_if<CustomStep>(&step))
        kernel.plan = plan_winograd(std::any_cast<const WinogradStep&>(custom->detail), layout_, simd);
      if (const auto* product = std::get_if<ContractStep>(&step))
        kernel.plan = plan_contraction(*product, layout_, simd);
      if (const auto* plan = std::get_if<WinogradPlan>(&kernel.plan))
        temporaries_ = std::max(temporaries_, temporaries_of(*plan));
    }
    if (samples == 0) continue;
    plan_starts(stage, direct, simd, planned);
    blend_in_panels(stage, planned);
    planned.cold = {schedule, stage, layout_};
  }
}

void TileProgram::blend_in_panels(const StageSteps& stage, StageKernels& planned) const {
  std::map<BufferId, std::vector<Kernel*>> readers;
  for (std::size_t i = 0; i < stage.steps.size(); ++i) {
    for (const BufferId id : buffers_read(stage.steps[i])) readers[id].push_back(&planned.kernels[i]);
  }
  for (std::size_t i = 0; i < stage.steps.size(); ++i) {
    const std::optional<Blend> blend = blend_of(stage.steps[i], schedule_, layout_);
    if (!blend) continue;
    const std::vector<Kernel*>& users = readers[buffer_written(stage.steps[i])];
    std::vector<Packing*> packings;
    const auto only_packs = [&](Kernel* kernel) {
      if (kernel->starting || std::ranges::count(users, kernel) > 1) return false;
      if (auto* product = std::get_if<ContractionPlan>(&kernel->plan))
        return find_packings(*product, *blend, packings);
      auto* const winograd = std::get_if<WinogradPlan>(&kernel->plan);
      if (winograd == nullptr || !winograd->raw || !blend->covers(winograd->filters)) return false;
      packings.push_back(&winograd->raw->packing);
      return true;
    };
    if (!std::ranges::all_of(users, only_packs)) continue;
    for (Packing* packing : packings) packing->blend = blend;
    planned.kernels[i].plan = MapPlan();
  }
}

void TileProgram::plan_starts(const StageSteps& stage, std::span<const DirectOutput> direct, const Simd& simd,
                              StageKernels& planned) const {
  // The size of each region that holds the stage's sums, and within it the buffers that a product starts.
  std::map<int, Index> regions = {{stage.sums, layout_.region_size(stage.sums)}};
  std::map<int, std::map<Index, Index>> started;
  for (const DirectOutput& output : direct) {
    const Buffer& buffer = schedule_.buffers[output.buffer];
    if (output.former_region == stage.sums) regions.emplace(buffer.region, buffer.size);
  }
  std::set<BufferId> written;
  for (std::size_t i = 0; i < stage.steps.size(); ++i) {
    const BufferId id = buffer_written(stage.steps[i]);
    const Address address = layout_.address(id);
    const auto* product = std::get_if<ContractStep>(&stage.steps[i]);
    const bool is_first = !written.contains(id);
    for (const BufferId result : buffers_written(stage.steps[i])) written.insert(result);
    if (!regions.contains(address.region) || !is_first || product == nullptr) continue;
    ContractStep storing = *product;
    storing.accumulate = false;
    planned.kernels[i].starting = plan_contraction(storing, layout_, simd);
    started[address.region].emplace(address.offset, schedule_.buffers[id].size);
  }
  for (const auto& [region, end] : regions) {
    started[region].emplace(end, 0);
    for (Index done = 0; const auto& [offset, size] : started[region]) {
      if (offset > done) planned.zeroed.emplace_back(Address{region, done}, offset - done);
      done = offset + size;
    }
  }
}

template <class T>
void TileProgram::run_kernels(Stage stage, const Memory<T>& memory, const Visit& visit) const {
  const StageKernels& planned = stages_[schedule_.number_of(stage)];
  const bool parallel = visit.parallel, fresh = visit.fresh;
  if (fresh) {
    for (const auto& [start, size] : planned.zeroed) std::fill_n(memory[start], size, T{0});
  }
  // Threads that share a step would fetch into the wrong caches.
  const std::vector<Stream::Range> ranges =
      parallel ? std::vector<Stream::Range>() : ranges_of(planned.cold, memory, visit);
  Stream& stream = Stream::of_this_thread();
  const Stream::Use use(stream, ranges);
  double multiplications = 0;
  for (std::size_t i = 0; i < planned.kernels.size(); ++i) {
    const Kernel& kernel = planned.kernels[i];
    if (memory.regions[kernel.written_region] == nullptr) continue;
    if (!ranges.empty()) {
      stream.allow(planned.cold.allowed[i]);
      stream.skip_to(planned.cold.needed[i]);
    }
    if (fresh && kernel.starting) {
      cpu::run(*kernel.starting, memory, parallel);
    } else {
      std::visit([&](const auto& plan) { cpu::run(plan, memory, parallel); }, kernel.plan);
    }
    if (const auto* plan = std::get_if<ContractionPlan>(&kernel.plan))
      multiplications += plan->multiplications;
    if (const auto* plan = std::get_if<WinogradPlan>(&kernel.plan)) multiplications += plan->multiplications;
  }
  performed += static_cast<Index>(multiplications);
}

void TileProgram::run(Stage stage, const Memory<float>& memory, const Visit& visit) const {
  run_kernels(stage, memory, visit);
}

void TileProgram::run(Stage stage, const Memory<double>& memory, const Visit& visit) const {
  run_kernels(stage, memory, visit);
}

CpuProgram::CpuProgram(Schedule schedule, Precision precision)
    : schedule_(std::move(schedule)),
      direct_(separate_outputs(schedule_)),
      precision_(precision),
      simd_(simd_for(precision)),
      shared_(schedule_, direct_, 0, simd_),
      constants_(shared_.layout().region_size(kConstants) * bytes_per_number(precision)) {
  for (BufferId id = 0; id < std::ssize(schedule_.buffers); ++id) {
    const Buffer& buffer = schedule_.buffers[id];
    if (buffer.region != kConstants) continue;
    const Index offset = shared_.layout().address(id).offset;
    if (precision == Precision::float32) convert(buffer.constant.numbers(), constants_.as<float>() + offset);
    if (precision == Precision::float64) convert(buffer.constant.numbers(), constants_.as<double>() + offset);
  }
}

const TileProgram& CpuProgram::tile(Index samples) const {
  const std::lock_guard lock(mutex_);
  return tiles_.try_emplace(samples, schedule_, direct_, samples, simd_).first->second;
}

Index CpuProgram::tile_size(Index samples) const {
  const Index preferred = preferred_tile(schedule_, precision_, simd_, samples);
  if (preferred == kNarrowTile && preferred < simd_.lanes && samples < preferred)
    return std::min<Index>(samples, 1);
  // Large sums take the tiles in turn, so a second tile would only read the weights again.
  if (count_weights(schedule_.varying, schedule_) > kLargeSums) return std::min(samples, preferred);
  // At least two tiles, where each can still fill a register tile.
  const Index half = round_up(ceil_div(samples, 2), simd_.tile_columns());
  return std::min({samples, preferred, half});
}

Index multiplications_performed() { return performed; }

}  // namespace lossland::cpu
