#include <algorithm>

#include "landscapes/backends/gpu/columns.hpp"
#include "landscapes/backends/gpu/gpu_program.hpp"
#include "landscapes/backends/gpu/kernels/vector_kernels.hpp"
#include "landscapes/backends/gpu/storage.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland::gpu {
namespace {

using namespace scheduling;
using GpuProgramPtr = std::shared_ptr<const GpuProgram>;

constexpr Stage kFirstPass{false, 1};

// Banks, and the blocks that hold those it owns.
struct Frame {
  Banks banks;
  std::vector<Block> blocks;
};

// A copy between one buffer, or several that lie end to end, and a range for each call.
struct Transfer {
  Strided buffer;
  std::vector<Place> ranges;
  // The samples, and the numbers of each.
  Index samples = 1, size = 0;

  bool goes_on_with(const Transfer& next) const {
    const auto follows = [&](const Place& a, const Place& b) {
      return a.memory == b.memory && a.offset + size == b.offset;
    };
    return samples == 1 && next.samples == 1 && follows(buffer.start, next.buffer.start) &&
           std::ranges::equal(ranges, next.ranges, follows);
  }
};

// One launch serves all the calls whose ranges are evenly spaced in one vector.
void run_transfers(Device& device, std::vector<Transfer> transfers, bool into_buffers) {
  for (auto transfer = transfers.begin(), next = transfer; transfer != transfers.end(); transfer = next) {
    for (++next; next != transfers.end() && transfer->goes_on_with(*next); ++next)
      transfer->size += next->size;
    const auto& [buffer, ranges, samples, size] = *transfer;
    for (Index first = 0, end = 0, calls = std::ssize(ranges); first < calls; first = end) {
      const Index spacing = first + 1 < calls ? ranges[first + 1].offset - ranges[first].offset : 0;
      while (end < calls && ranges[end].memory == ranges[first].memory &&
             ranges[end].offset == ranges[first].offset + (end - first) * spacing)
        ++end;
      const Strided own{buffer.start + first * buffer.strides[0], buffer.strides};
      const Strided given{ranges[first], {spacing, size, 1}};
      copy(device, into_buffers ? own : given, into_buffers ? given : own, {end - first, samples, size});
    }
  }
}

class GpuSession : public Session {
 public:
  GpuSession(GpuProgramPtr program, std::vector<Vector> fixed, Samples samples, Index memory)
      : program_(std::move(program)),
        device_(program_->device()),
        schedule_(program_->schedule()),
        shared_(program_->tile(0)),
        type_(dtype_of(program_->precision())),
        fixed_values_(std::move(fixed)),
        samples_(std::move(samples)),
        sizes_(program_->sizes(samples_.count())) {
    bind_inputs();
    // What is kept must leave room for a run, and for whatever the analysis has yet to allocate.
    const Index each = std::max<Index>(bytes_of(type_) * sizes_.kept, 1);
    const Index room = (device_.available() - bytes_of(type_) * (sizes_.per_call() + sizes_.kept)) / 4 * 3;
    Index kept =
        sizes_.kept == 0 ? sizes_.tiles : std::clamp<Index>(std::min(memory, room) / each, 0, sizes_.tiles);
    loan_ = Loan(bytes_of(type_) * sizes_.kept, kept);
    kept = loan_.count();
    // Coupled samples are kept all or not at all, so without the memory each run starts afresh.
    if (schedule_.coupled() && kept < sizes_.tiles) {
      loan_ = {};
      return;
    }
    const auto turn = device_.take_turn();
    fixed_part_ = run_fixed_part(kept);
  }

  void run(std::span<const Call> calls) const override {
    for (const Call& call : calls) check_sizes(call);
    const auto turn = device_.take_turn();
    std::optional<FixedPart> afresh;
    FixedPart& fixed = fixed_part_ ? *fixed_part_ : afresh.emplace(run_fixed_part(sizes_.tiles));
    const Index each = bytes_of(type_) * sizes_.per_call() + 1, count = std::ssize(calls);
    const Index room = std::min(device_.tuning().working_bytes, device_.available() / 2);
    const Loan further(each, std::min({count, kMostCalls, room / each}) - 1);
    for (Index first = 0, together = 1 + further.count(); first < count; first += together)
      run_together(fixed, calls.subspan(first, std::min(together, count - first)));
  }

 private:
  // What does not depend on the calls.
  struct FixedPart {
    Frame frame;
    // The kept banks of the first tiles, and whether each has been filled.
    std::vector<Block> kept;
    std::vector<bool> is_filled;
  };

  void own(Frame& frame, int bank, Index size, Index calls = 0) const {
    const Block& block =
        frame.blocks.emplace_back(device_.allocate(size * std::max<Index>(calls, 1) * bytes_of(type_)));
    frame.banks[bank] = {{*block, 0, type_}, calls > 0 ? size : 0};
  }

  void bind_inputs() {
    inputs_.banks.resize(kFirstFixedInput + schedule_.fixed.size());
    inputs_.banks[kConstants] = {program_->constants()};
    for (int i = 0; i < std::ssize(schedule_.fixed); ++i) {
      if (schedule_.fixed[i] < 0) continue;
      Vector& values = fixed_values_.at(i);
      if (values.size() != schedule_.buffers[schedule_.fixed[i]].size)
        throw std::invalid_argument("an input has the wrong size");
      if (!values.empty()) values = values.in(program_->precision());
      inputs_.banks[kFirstFixedInput + i] = {place_of(values.view(), device_)};
    }
    const Indices& rows = samples_.rows;
    for (std::size_t i = 0; i < schedule_.columns.size() && !rows.empty(); ++i) {
      if (schedule_.columns[i] < 0) continue;
      const Column& column = *samples_.columns.at(i);
      if (element_count(column.sample_shape()) != schedule_.buffers[schedule_.columns[i]].size)
        throw std::invalid_argument("a sample has the wrong size");
      if (std::ranges::min(rows) < 0 || std::ranges::max(rows) >= column.samples())
        throw std::out_of_range("a column lacks a sample");
    }
    if (std::ranges::adjacent_find(rows, [](Index a, Index b) { return b != a + 1; }) != rows.end())
      rows_ = device_.upload(std::as_bytes(std::span(rows)));
  }

  void check_sizes(const Call& call) const {
    for (std::size_t i = 0; i < schedule_.varying.size(); ++i) {
      if (schedule_.varying[i] >= 0 && call.inputs.at(i).size != schedule_.buffers[schedule_.varying[i]].size)
        throw std::invalid_argument("an input has the wrong size");
    }
    for (std::size_t i = 0; i < schedule_.outputs.size(); ++i) {
      const Index copies = schedule_.output_is_per_sample[i] ? samples_.count() : 1;
      if (call.outputs.at(i).size != copies * schedule_.buffers[schedule_.outputs[i]].size)
        throw std::invalid_argument("an output has the wrong size");
    }
  }

  // Adds the banks that only live during a run.
  Frame working_frame(const FixedPart& fixed, Index calls) const {
    Frame frame{fixed.frame.banks};
    own(frame, kScratch, sizes_.scratch, calls);
    own(frame, kWorkspace, sizes_.workspace, calls);
    if (std::ssize(fixed.kept) < sizes_.tiles) own(frame, kKept, sizes_.kept);
    return frame;
  }

  FixedPart run_fixed_part(Index kept_tiles) const {
    FixedPart fixed{.frame = inputs_, .is_filled = std::vector<bool>(kept_tiles)};
    own(fixed.frame, kFixed, sizes_.fixed);
    for (Index tile = 0; tile < kept_tiles; ++tile)
      fixed.kept.push_back(device_.allocate(sizes_.kept * bytes_of(type_)));
    const Frame frame = working_frame(fixed, 1);
    const Index sums = program_->sums_size(false);
    fill_with_zeros(device_, frame.banks[kFixed].start, sums);
    for (Stage stage; stage.phase < schedule_.phases(); ++stage.phase) {
      if (!stage.over_samples()) shared_.run(stage, frame.banks, 1);
      // Without sums, the one pass over the samples can wait for the first call.
      for (Index tile = 0; stage.over_samples() && sums > 0 && tile < sizes_.tiles; ++tile) {
        const Banks banks = prepare_tile(fixed, frame, tile, stage == kFirstPass);
        if (stage != kFirstPass) sizes_.program_of(tile).run(stage, banks, 1);
      }
    }
    return fixed;
  }

  // Returns the tile's banks, after running its first fixed pass unless the results are in memory.
  Banks prepare_tile(FixedPart& fixed, const Frame& frame, Index tile, bool adds_to_sums) const {
    Banks banks = frame.banks;
    const bool is_kept = tile < std::ssize(fixed.kept);
    if (is_kept) banks[kKept] = {{*fixed.kept[tile], 0, type_}};
    if (is_kept && fixed.is_filled[tile]) return banks;
    const TileProgram& program = sizes_.program_of(tile);
    const Index first = tile * sizes_.tile_size;
    Rows rows{std::span(samples_.rows).subspan(first, program.layout().samples())};
    if (rows_) rows.on_device = Place{*rows_, first, Dtype::int64};
    for (std::size_t i = 0; i < schedule_.columns.size(); ++i) {
      if (const BufferId id = schedule_.columns[i]; id >= 0)
        load_samples(device_, *samples_.columns[i], rows, program.find(id, banks).start);
    }
    program.run(kFirstPass, banks, 1, adds_to_sums);
    if (is_kept) fixed.is_filled[tile] = true;
    return banks;
  }

  std::vector<Place> ranges(std::span<const Call> calls, std::vector<View> Call::*list, std::size_t number,
                            Index offset = 0) const {
    std::vector<Place> places;
    for (const Call& call : calls) places.push_back(place_of((call.*list)[number], device_) + offset);
    return places;
  }

  void read_inputs(std::span<const Call> calls, const Banks& banks) const {
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < schedule_.varying.size(); ++i) {
      const BufferId id = schedule_.varying[i];
      if (id < 0) continue;
      const auto [start, call_stride] = shared_.find(id, banks);
      transfers.push_back(
          {{start, {call_stride, 0, 1}}, ranges(calls, &Call::inputs, i), 1, schedule_.buffers[id].size});
    }
    run_transfers(device_, std::move(transfers), true);
  }

  // Those that the stage has made, and with the first pass those that are fixed.
  void write_tile_outputs(std::span<const Call> calls, const Banks& banks, Stage stage, Index tile) const {
    const TileProgram& program = sizes_.program_of(tile);
    const Index samples = program.layout().samples();
    for (std::size_t i = 0; i < schedule_.outputs.size(); ++i) {
      const Buffer& buffer = schedule_.buffers[schedule_.outputs[i]];
      if (!buffer.per_sample || (buffer.stage.varying ? buffer.stage.phase : 1) != stage.phase) continue;
      const auto [start, call_stride] = program.find(schedule_.outputs[i], banks);
      const Index done = tile * sizes_.tile_size * buffer.size;
      run_transfers(device_,
                    {{{start, {call_stride, 1, samples}},
                      ranges(calls, &Call::outputs, i, done),
                      samples,
                      buffer.size}},
                    false);
    }
  }

  // A shared tensor that stands for a per-sample one is repeated.
  void write_shared_outputs(std::span<const Call> calls, const Banks& banks) const {
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < schedule_.outputs.size(); ++i) {
      const Buffer& buffer = schedule_.buffers[schedule_.outputs[i]];
      if (buffer.per_sample) continue;
      const auto [start, call_stride] = shared_.find(schedule_.outputs[i], banks);
      transfers.push_back({{start, {call_stride, 0, 1}},
                           ranges(calls, &Call::outputs, i),
                           schedule_.output_is_per_sample[i] ? samples_.count() : 1,
                           buffer.size});
    }
    run_transfers(device_, std::move(transfers), false);
  }

  void run_together(FixedPart& fixed, std::span<const Call> calls) const {
    const Index count = std::ssize(calls);
    Frame frame = working_frame(fixed, count);
    own(frame, kCall, sizes_.call, count);
    own(frame, kCarried, sizes_.tiles * sizes_.carried, count);
    // One launch clears the sums of all calls, and what lies between them.
    if (const Index sums = program_->sums_size(true); sums > 0)
      fill_with_zeros(device_, frame.banks[kCall].start, (count - 1) * sizes_.call + sums);
    read_inputs(calls, frame.banks);
    for (Stage stage{true}; stage.phase < schedule_.phases(); ++stage.phase) {
      if (!stage.over_samples()) shared_.run(stage, frame.banks, count);
      for (Index tile = 0; stage.over_samples() && tile < sizes_.tiles; ++tile) {
        Banks banks = prepare_tile(fixed, frame, tile, false);
        banks[kCarried].start.offset += tile * sizes_.carried;
        sizes_.program_of(tile).run(stage, banks, count);
        write_tile_outputs(calls, banks, stage, tile);
      }
    }
    write_shared_outputs(calls, frame.banks);
  }

  GpuProgramPtr program_;
  Device& device_;
  const Schedule& schedule_;
  const TileProgram& shared_;
  Dtype type_;
  std::vector<Vector> fixed_values_;
  Samples samples_;
  SessionSizes sizes_;
  Frame inputs_;
  // The rows of the samples, unless they are consecutive.
  Block rows_;
  Loan loan_;
  // Its tiles are filled on first use, by whoever has the device's turn.
  mutable std::optional<FixedPart> fixed_part_;
};

}  // namespace

std::unique_ptr<Session> GpuProgram::start(std::vector<Vector> fixed, Samples samples, Index memory) const {
  return std::make_unique<GpuSession>(std::static_pointer_cast<const GpuProgram>(shared_from_this()),
                                      std::move(fixed), std::move(samples), memory);
}

}  // namespace lossland::gpu
