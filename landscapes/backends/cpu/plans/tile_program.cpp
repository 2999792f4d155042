#include "landscapes/backends/cpu/plans/tile_program.hpp"

#include <algorithm>
#include <atomic>
#include <set>

namespace lossland::cpu {
namespace {

std::atomic<Index> performed = 0;

template <class T>
void convert(const Numbers& from, T* to) {
  std::visit([&](auto values) { std::copy(values.begin(), values.end(), to); }, from);
}

// A transformed chunk, and where a gradient's chunks run in groups, the filters of those that wait to be
// added.
Index temporaries_of(const WinogradPlan& plan) {
  const Index waiting = !plan.gradient || plan.chunks() < 8 ? 0 : plan.chunks() < 16 ? 2 : 5;
  return plan.chunk_size() + waiting * plan.filters_size();
}

// Enough samples to fill a register tile and to repay reading the weights, yet few enough that a layer's
// input and output stay in the second-level cache.
Index preferred_tile(const Schedule& schedule, Precision precision, const Simd& simd) {
  constexpr Index kTensorBytes = 256 << 10, kHugeTensorBytes = 64 << 20, kCachedWeights = 1 << 20;
  constexpr double kUsesPerWeight = 256;
  Index largest = 1, weights = 0;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.per_sample) largest = std::max(largest, buffer.size);
  }
  for (const auto* inputs : {&schedule.fixed, &schedule.varying}) {
    for (const BufferId id : *inputs) weights += id < 0 ? 0 : schedule.buffers[id].size;
  }
  largest *= bytes_per_number(precision);
  if (largest * simd.lanes > kHugeTensorBytes) return 1;
  const double uses = schedule.multiplications / static_cast<double>(weights + 1);
  const double narrow = schedule.narrow_multiplications / (schedule.multiplications + 1);
  Index tile = narrow > 0.5    ? std::max<Index>(32, simd.tile_columns())
               : narrow > 0.03 ? 2 * simd.lanes
                               : simd.lanes;
  while (tile < 64 && 2 * tile * largest <= kTensorBytes) tile *= 2;
  while (weights > kCachedWeights && tile < 256 && uses * static_cast<double>(tile) < kUsesPerWeight &&
         2 * tile * largest <= kHugeTensorBytes) {
    tile *= 2;
  }
  return tile;
}

}  // namespace

TileProgram::TileProgram(const Schedule& schedule, Index samples, const Simd& simd)
    : schedule_(schedule), layout_(schedule, samples) {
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
    if (samples > 0) plan_starts(stage, planned);
  }
}

void TileProgram::plan_starts(const StageSteps& stage, StageKernels& planned) const {
  std::set<BufferId> written;
  std::map<Index, Index> started;
  for (std::size_t i = 0; i < stage.steps.size(); ++i) {
    Kernel& kernel = planned.kernels[i];
    const BufferId id = buffer_written(stage.steps[i]);
    if (kernel.written_region != stage.sums || !written.insert(id).second) continue;
    // A convolution that adds leaves out the results that have no terms.
    const auto* product = std::get_if<ContractStep>(&stage.steps[i]);
    if (product == nullptr || !product->windows.empty()) continue;
    kernel.starting.emplace(std::get<ContractionPlan>(kernel.plan)).accumulate = false;
    started.emplace(layout_.address(id).offset, schedule_.buffers[id].size);
  }
  started.emplace(layout_.region_size(stage.sums), 0);
  Index done = 0;
  for (const auto& [offset, size] : started) {
    planned.zeroed.emplace_back(done, offset);
    done = offset + size;
  }
}

template <class T>
void TileProgram::run_kernels(Stage stage, const Memory<T>& memory, bool parallel, bool fresh) const {
  const StageKernels& planned = stages_[schedule_.number_of(stage)];
  if (T* const sums = fresh ? memory.regions[schedule_[stage].sums] : nullptr) {
    for (const auto& [first, end] : planned.zeroed) std::fill(sums + first, sums + end, T{0});
  }
  double multiplications = 0;
  for (const Kernel& kernel : planned.kernels) {
    if (memory.regions[kernel.written_region] == nullptr) continue;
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

void TileProgram::run(Stage stage, const Memory<float>& memory, bool parallel, bool fresh) const {
  run_kernels(stage, memory, parallel, fresh);
}

void TileProgram::run(Stage stage, const Memory<double>& memory, bool parallel, bool fresh) const {
  run_kernels(stage, memory, parallel, fresh);
}

CpuProgram::CpuProgram(Schedule schedule, Precision precision)
    : schedule_(std::move(schedule)),
      precision_(precision),
      simd_(simd_for(precision)),
      shared_(schedule_, 0, simd_),
      constants_(shared_.layout().region_size(kConstants) * bytes_per_number(precision)),
      preferred_tile_(preferred_tile(schedule_, precision, simd_)) {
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
  return tiles_.try_emplace(samples, schedule_, samples, simd_).first->second;
}

Index CpuProgram::tile_size(Index samples) const {
  // At least two tiles, where each can still fill a register tile.
  const Index half = round_up(ceil_div(samples, 2), simd_.tile_columns());
  return std::min({samples, preferred_tile_, half});
}

Index multiplications_performed() { return performed; }

}  // namespace lossland::cpu
