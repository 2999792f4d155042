#include "landscapes/backends/cpu/session_sizes.hpp"

#include <algorithm>
#include <bit>

#include "landscapes/core/parallel.hpp"

namespace lossland::cpu {

SessionSizes::SessionSizes(const CpuProgram& program, Index samples)
    : program_(program),
      schedule_(program.schedule()),
      width_(bytes_per_number(program.precision())),
      samples_(samples),
      tile_size_(std::max<Index>(program.tile_size(samples), 1)),
      tiles_(ceil_div(samples, tile_size_)) {
  if (tiles_ == 0) return;
  full_tile_ = &program.tile(tile_size_);
  last_tile_ = &program.tile(samples - (tiles_ - 1) * tile_size_);
}

Index SessionSizes::shared_size(int region) const { return program_.shared().layout().region_size(region); }

// The smaller last tile may pack its buffers less tightly.
Index SessionSizes::tile_region_size(Region region) const {
  if (tiles_ == 0) return 0;
  return std::max(full_tile_->layout().region_size(region), last_tile_->layout().region_size(region));
}

bool SessionSizes::has_direct_sums(Stage stage) const {
  return std::ranges::count(program_.direct_outputs(), schedule_[stage].sums, &DirectOutput::former_region) >
         0;
}

Index SessionSizes::count_blocks(Stage stage) const {
  constexpr Index kMostBlocks = 256, kWorkPerSum = 256;
  const Index sums = sums_size(stage);
  if (sums > kLargeSums || has_direct_sums(stage)) return 1;
  if (sums == 0) return std::max<Index>(tiles_, 1);
  const double work = schedule_[stage].work * static_cast<double>(samples_);
  const auto worthwhile = static_cast<Index>(std::min(work / static_cast<double>(kWorkPerSum * sums), 1e9));
  return std::clamp<Index>(std::clamp<Index>(worthwhile / 2 * 2, 2, kMostBlocks), 1,
                           std::max<Index>(tiles_, 1));
}

Index SessionSizes::fixed_bytes() const {
  Index size = shared_size(kFixed);
  for (int phase = 1; phase < schedule_.phases(); phase += 2) size += sums_size({false, phase});
  return width_ * size;
}

Index SessionSizes::call_bytes() const {
  return width_ * (shared_size(kCall) + tiles_ * tile_region_size(kCarried)) + sums_bytes();
}

Index SessionSizes::sums_bytes() const {
  Index size = 0;
  for (int phase = 1; phase < schedule_.phases(); phase += 2) size += sums_size({true, phase});
  return width_ * size;
}

Index SessionSizes::input_bytes() const {
  Index size = 0;
  for (const BufferId id : schedule_.varying) size += id < 0 ? 0 : schedule_.buffers[id].size;
  for (const DirectOutput& output : program_.direct_outputs()) size += schedule_.buffers[output.buffer].size;
  return width_ * size;
}

// Small pages fall unevenly on the sets of the second-level cache, which slows a tile that nearly fills it.
Index SessionSizes::scratch_bytes() const {
  constexpr auto kPage = static_cast<Index>(kHugePage);
  const Index bytes = width_ * tile_region_size(kScratch);
  return bytes < kPage / 4 ? bytes : std::max(bytes, kPage);
}

Index SessionSizes::worker_bytes() const {
  // One column's samples as they are read, in a type that may be the widest.
  Index column = 0;
  for (const BufferId id : schedule_.columns)
    column = std::max(column, id < 0 ? 0 : schedule_.buffers[id].size);
  return scratch_bytes() + tile_size_ * column * Index{sizeof(double)} + kernel_bytes();
}

// Beside the sum that it works on, one may wait at each level of the tree.
Index SessionSizes::partial_sums_bytes() const {
  Index most = 0;
  for (const StageSteps& steps : schedule_.stages) {
    if (!steps.stage.over_samples()) continue;
    const auto blocks = static_cast<std::uint64_t>(count_blocks(steps.stage));
    most = std::max(most, sums_size(steps.stage) * static_cast<Index>(std::bit_width(blocks - 1)));
  }
  return width_ * most;
}

Index SessionSizes::further_worker_bytes(Index calls, bool all_kept) const {
  // Sums that are too large to be split have one worker.
  const Index partial = partial_sums_bytes();
  return worker_bytes() + (all_kept || schedule_.coupled() ? 0 : kept_bytes()) +
         calls * (partial + std::min(partial, sums_bytes()));
}

Index SessionSizes::kernel_bytes() const {
  constexpr Index kSmallBuffers = 2 << 20;
  if (tiles_ == 0) return 0;
  return std::max<Index>(
      width_ * std::max(full_tile_->temporaries(), last_tile_->temporaries()) - kSmallBuffers, 0);
}

Index SessionSizes::wanted_workers(Stage stage) const {
  const Index blocks = count_blocks(stage), threads = thread_count();
  const bool leaves_idle = blocks < 3 * threads && blocks % threads != 0;
  return is_heavy(schedule_[stage].work) && leaves_idle ? 1 : std::min(blocks, threads);
}

Index SessionSizes::wanted_calls(bool all_kept) const {
  // Calls that share a pass share its reading and recomputing, but each has its own weights and sums.
  const Index budget = all_kept ? Index{8} << 20 : Index{512} << 20;
  const Index weight = 1 + call_bytes() + 3 * sums_bytes();
  // Small calls get a thread each, so that the steps before and after the pass run side by side.
  return std::max(budget / weight, std::min<Index>(thread_count(), 4 * budget / weight));
}

Index SessionSizes::further_call_bytes(bool all_kept) const {
  return 1 + call_bytes() + input_bytes() + partial_sums_bytes() +
         (thread_count() - 1) * (further_worker_bytes(2, all_kept) - further_worker_bytes(1, all_kept));
}

Footprint SessionSizes::least() const {
  const auto running = static_cast<double>(call_bytes() + worker_bytes() + partial_sums_bytes());
  const auto fixed = static_cast<double>(fixed_bytes()), kept = static_cast<double>(kept_bytes());
  if (schedule_.coupled()) return {0, fixed + static_cast<double>(tiles_) * kept + running};
  // A lone tile takes the same room whether it is kept or not.
  return tiles_ == 1 ? Footprint{fixed + kept, running} : Footprint{fixed, kept + running};
}

Footprint CpuProgram::footprint(Index samples) const { return SessionSizes(*this, samples).least(); }

}  // namespace lossland::cpu
