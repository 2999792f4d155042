#include <algorithm>
#include <stdexcept>

#include "landscapes/backends/cpu/copies.hpp"
#include "landscapes/backends/cpu/cpu_backend.hpp"
#include "landscapes/backends/cpu/ordered_sum.hpp"
#include "landscapes/backends/cpu/session_sizes.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/shares.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland::cpu {
namespace {

using CpuProgramPtr = std::shared_ptr<const CpuProgram>;

// The most blocks that a thread may find in its caches in the next pass. With more in its own range, the sums
// that wait could exceed partial_sums_bytes().
constexpr Index kCachedBlocks = 8;

template <class T>
class TypedSession : public Session {
 public:
  // The first `kept_tiles` tiles are kept, in memory that `loan` may have paid for.
  TypedSession(CpuProgramPtr program, std::vector<Vector> fixed, Samples samples, Index kept_tiles, Loan loan)
      : program_(std::move(program)),
        schedule_(program_->schedule()),
        fixed_values_(std::move(fixed)),
        samples_(std::move(samples)),
        sizes_(*program_, samples_.count()),
        loan_(std::move(loan)),
        kept_tiles_(kept_tiles),
        kept_(Block::of<T>(kept_tiles_ * sizes_.tile_region_size(kKept))),
        kept_once_(std::make_unique<std::once_flag[]>(kept_tiles_)) {
    run_fixed_part();
  }

  void run(std::span<const Call> calls) const override {
    const Index count = std::ssize(calls), threads = thread_count();
    if (count == 1) return run_together(calls);
    if (sizes_.tiles() < threads && !sizes_.is_heavy(schedule_.multiplications)) {
      const Loan further(1 + sizes_.call_bytes() + sizes_.input_bytes() + worker_bytes(),
                         std::min(count, threads) - 1);
      Shares shares(count, 1 + further.count());
      return parallel_for(1 + further.count(), [&](Index /*worker*/) {
        while (const std::optional<Index> call = shares.take()) run_together(calls.subspan(*call, 1));
      });
    }
    const Loan further(sizes_.further_call_bytes(all_kept()),
                       std::min(sizes_.wanted_calls(all_kept()), count) - 1,
                       (std::min(sizes_.tiles(), threads) - 1) * worker_bytes());
    const Index together = 1 + further.count();
    for (Index first = 0; first < count; first += together) {
      run_together(calls.subspan(first, std::min(together, count - first)));
    }
  }

 private:
  // Regions, and the blocks that hold those it owns.
  struct Frame {
    Memory<T> memory;
    std::vector<Block> blocks;
    // What is still to be added to the sums of the last pass, if anything.
    const T* other_half = nullptr;

    T* own(Block block) { return blocks.emplace_back(std::move(block)).template as<T>(); }
  };

  bool all_kept() const { return kept_tiles_ == sizes_.tiles(); }
  Index worker_bytes() const { return sizes_.further_worker_bytes(1, all_kept()); }

  void bind(BufferId id, View input, Frame& frame, Copies& copies) const {
    if (id < 0) return;
    const Buffer& buffer = schedule_.buffers[id];
    T*& region = frame.memory.regions[buffer.region];
    std::visit(
        [&](auto values) {
          if (std::ssize(values) != buffer.size) throw std::invalid_argument("an input has the wrong size");
          if constexpr (std::is_same_v<decltype(values), std::span<const T>>) {
            region = const_cast<T*>(values.data());  // No step writes to an input.
            // But another output may replace an input that is itself an output.
            if (!buffer.stage.varying || !buffer.lasts) return;
          }
          region = frame.own(Block::of<T>(buffer.size));
          copies.add(values, std::span<T>(region, buffer.size));
        },
        numbers_of(input));
  }

  // The steps write to the caller's vector, unless it has another precision or holds an input that they still
  // need.
  void bind_output(const DirectOutput& direct, const Call& call, Frame& frame) const {
    const View output = call.outputs[direct.output];
    const auto overlaps = [&](View input) {
      return input.storage == output.storage && input.offset < output.offset + output.size &&
             output.offset < input.offset + input.size;
    };
    bool is_input =
        std::ranges::any_of(fixed_values_, overlaps, [](const auto& fixed) { return fixed.view(); });
    for (Index i = 0; i < std::ssize(call.inputs); ++i) {
      const bool replaces =
          call.inputs[i].offset == output.offset && std::ranges::binary_search(direct.replaces, i);
      is_input = is_input || (overlaps(call.inputs[i]) && !replaces);
    }
    const Reals numbers = reals_of(output);
    const auto* const own = std::get_if<std::span<T>>(&numbers);
    T*& region = frame.memory.regions[schedule_.buffers[direct.buffer].region];
    region = own != nullptr && !is_input ? own->data() : frame.own(Block::of<T>(output.size));
    // No tile will start the sum.
    if (sizes_.tiles() == 0 && direct.former_region != kCall) std::fill_n(region, output.size, T{0});
  }

  void run_fixed_part() {
    std::vector<T*>& regions = fixed_.memory.regions;
    regions.resize(schedule_.regions);
    regions[kConstants] = program_->constants().as<T>();
    regions[kFixed] = fixed_.own(Block::of<T>(sizes_.shared_size(kFixed)));
    Copies copies;
    for (std::size_t i = 0; i < schedule_.fixed.size(); ++i)
      bind(schedule_.fixed[i], fixed_values_.at(i).view(), fixed_, copies);
    copies.run();
    for (Stage stage; stage.phase < schedule_.phases(); ++stage.phase) {
      if (!stage.over_samples()) {
        program_->shared().run(stage, fixed_.memory, {});
      } else if (sizes_.sums_size(stage) > 0 || (stage.phase > 1 && !schedule_[stage].steps.empty())) {
        const auto visit = [&](Worker& worker, Index tile, T* sums) {
          T* const kept = prepare_tile(worker, tile, stage.phase == 1 ? sums : nullptr);
          if (stage.phase == 1) return;
          sizes_.program_of(tile).run(stage, worker.view(fixed_.memory, kept, schedule_[stage].sums, sums),
                                      {worker.parallel});
        };
        regions[schedule_[stage].sums] = fixed_.own(std::move(pass(stage, visit)[0]));
      }
    }
  }

  struct Worker {
    bool parallel;
    Block scratch, kept;
    Memory<T> memory;
    // Whether its tile is the first to add to its sums.
    bool fresh = false;
    // The tile that it is likely to take after this one, which may be past the last.
    Index next_tile = 0;

    Memory<T>& view(const Memory<T>& shared, T* tile_kept, int sums_region, T* sums) {
      memory = shared;
      memory.regions[kKept] = tile_kept;
      memory.regions[kScratch] = scratch.as<T>();
      memory.regions[sums_region] = sums;
      return memory;
    }
  };

  // Returns the tile's kept region, running its first fixed stage unless that is in memory.
  T* prepare_tile(Worker& worker, Index tile, T* fixed_sums) const {
    const Index kept_size = sizes_.tile_region_size(kKept);
    if (tile >= kept_tiles_ && !worker.kept) worker.kept = Block::of<T>(kept_size);
    T* const kept = tile < kept_tiles_ ? kept_.as<T>() + tile * kept_size : worker.kept.template as<T>();
    const auto compute = [&] {
      const TileProgram& program = sizes_.program_of(tile);
      constexpr Stage kFirst{false, 1};
      const Memory<T>& memory = worker.view(fixed_.memory, kept, schedule_[kFirst].sums, fixed_sums);
      for (Index column = 0; column < std::ssize(schedule_.columns); ++column) {
        const BufferId id = schedule_.columns[column];
        if (id < 0) continue;
        const Index count = program.layout().samples(), size = schedule_.buffers[id].size;
        const Array values = samples_.columns.at(column)->read(
            std::span(samples_.rows).subspan(tile * sizes_.tile_size(), count));
        if (values.size() != count * size) throw std::invalid_argument("a sample has the wrong size");
        transpose_into(values.numbers(), program.layout().element_stride(id),
                       std::span<T>(memory[program.layout().address(id)], values.size()));
      }
      program.run(kFirst, memory, {worker.parallel});
    };
    if (tile < kept_tiles_) std::call_once(kept_once_[tile], compute);
    if (tile >= kept_tiles_) compute();
    return kept;
  }

  // Visits every tile and returns `copies` of the stage's sums over them. With `in_halves`, a second
  // block may be returned, which is still to be added to the first.
  template <class Body>
  std::array<Block, 2> pass(Stage stage, Body visit, Index copies = 1, bool in_halves = false) const {
    const Index blocks = sizes_.count_blocks(stage), length = sizes_.sums_size(stage) * copies;
    const Index threads = thread_count();
    const Index wanted = sizes_.wanted_workers(stage);
    // The loan for further calls covers their sums.
    Loan further(worker_bytes(), wanted - 1);
    if (sizes_.is_heavy(schedule_[stage].work) && further.count() < wanted - 1) further = Loan();
    const Index workers = 1 + further.count();
    // Threads without a tile of their own help within the steps.
    const Loan helpers(sizes_.kernel_bytes(), threads - workers);
    const bool parallel = workers < threads && workers + helpers.count() == threads;
    OrderedSum<T> total(blocks, length);
    // Many blocks leave nothing in the caches. In order, they read neighbouring samples and hold fewer sums.
    const bool in_order = blocks > kCachedBlocks * workers;
    Shares shares(blocks, in_order ? 1 : workers);
    parallel_for(workers, [&](Index /*worker*/) {
      Worker worker{parallel, Block(sizes_.scratch_bytes())};
      while (const std::optional<Index> taken = shares.take()) {
        const Index block = *taken;
        Block sums = Block::of<T>(length);
        if (!stage.varying || sizes_.tiles() == 0) std::fill_n(sums.as<T>(), length, T{0});
        for (Index first = block * sizes_.tiles() / blocks, tile = first;
             tile < (block + 1) * sizes_.tiles() / blocks; ++tile) {
          worker.fresh = tile == first;
          const bool skips = in_order && tile + 1 == (block + 1) * sizes_.tiles() / blocks;
          worker.next_tile = skips ? (block + workers) * sizes_.tiles() / blocks : tile + 1;
          visit(worker, tile, sums.as<T>());
        }
        if (length > 0) total.add(block, std::move(sums));
      }
    });
    return in_halves ? total.take_halves() : std::array{total.take(), Block()};
  }

  // Those that the stage has made, and with the first pass those that are fixed.
  void write_tile_outputs(const Call& call, Stage stage, Index tile, const Memory<T>& memory) const {
    const TileLayout& layout = sizes_.program_of(tile).layout();
    for (std::size_t output = 0; output < schedule_.outputs.size(); ++output) {
      const BufferId id = schedule_.outputs[output];
      const Buffer& buffer = schedule_.buffers[id];
      if (!buffer.per_sample || (buffer.stage.varying ? buffer.stage.phase : 1) != stage.phase) continue;
      const Index count = layout.samples() * buffer.size;
      transpose_into(
          std::span<const T>(memory[layout.address(id)], count), count / layout.element_stride(id),
          piece_of(reals_of(call.outputs[output]), tile * sizes_.tile_size() * buffer.size, count));
    }
  }

  // A shared tensor that stands for a per-sample one is repeated.
  void write_shared_outputs(const Call& call, const Frame& frame) const {
    const int last_sums = schedule_[{true, schedule_.phases() - 2}].sums;
    Copies copies;
    for (std::size_t output = 0; output < schedule_.outputs.size(); ++output) {
      const BufferId id = schedule_.outputs[output];
      const Buffer& buffer = schedule_.buffers[id];
      if (buffer.per_sample) continue;
      const Address address = program_->shared().layout().address(id);
      const std::span<const T> from(frame.memory[address], buffer.size);
      const T* const addend = address.region == last_sums && frame.other_half != nullptr
                                  ? frame.other_half + address.offset
                                  : nullptr;
      const auto repeat = [&](auto to) {
        for (Index i = 0; i < std::min(buffer.size, std::ssize(to)); ++i)
          to[i] = addend == nullptr ? from[i] : from[i] + addend[i];
        if (buffer.size == 1 && !to.empty()) return std::fill(to.begin(), to.end(), to[0]);
        for (Index at = buffer.size; at < std::ssize(to); at += buffer.size)
          std::copy_n(to.begin(), buffer.size, to.begin() + at);
      };
      const Reals to = reals_of(call.outputs[output]);
      if (const auto* same = std::get_if<std::span<T>>(&to); same && same->data() == from.data()) continue;
      length_of(to) == buffer.size ? copies.add(from, to, addend) : std::visit(repeat, to);
    }
    copies.run();
  }

  Frame begin_call(const Call& call) const {
    for (std::size_t output = 0; output < schedule_.outputs.size(); ++output) {
      const Index copies = schedule_.output_is_per_sample[output] ? samples_.count() : 1;
      if (call.outputs.at(output).size != copies * schedule_.buffers[schedule_.outputs[output]].size) {
        throw std::invalid_argument("an output has the wrong size");
      }
    }
    Frame frame{fixed_.memory};
    frame.memory.regions[kCall] = frame.own(Block::of<T>(sizes_.shared_size(kCall)));
    Copies inputs;
    for (std::size_t i = 0; i < schedule_.varying.size(); ++i)
      bind(schedule_.varying[i], call.inputs.at(i), frame, inputs);
    inputs.run();
    for (const DirectOutput& direct : program_->direct_outputs()) bind_output(direct, call, frame);
    frame.memory.regions[kCarried] =
        frame.own(Block::of<T>(sizes_.tiles() * sizes_.tile_region_size(kCarried)));
    return frame;
  }

  // Returns each call's sums, one after the other.
  std::array<Block, 2> run_pass(Stage stage, std::span<const Call> calls,
                                const std::vector<Frame>& frames) const {
    const auto visit = [&](Worker& worker, Index tile, T* sums) {
      T* const kept = prepare_tile(worker, tile, nullptr);
      for (Index i = 0; i < std::ssize(calls); ++i) {
        Memory<T>& memory =
            worker.view(frames[i].memory, kept, schedule_[stage].sums, sums + i * sizes_.sums_size(stage));
        memory.regions[kCarried] += tile * sizes_.tile_region_size(kCarried);
        const Index step =
            i + 1 == std::ssize(calls) && worker.next_tile < sizes_.tiles() ? worker.next_tile - tile : 0;
        sizes_.program_of(tile).run(
            stage, memory,
            {worker.parallel, worker.fresh,
             worker.next_tile < kept_tiles_ ? step * sizes_.tile_region_size(kKept) : 0,
             step * sizes_.tile_region_size(kCarried)});
        write_tile_outputs(calls[i], stage, tile, memory);
      }
    };
    // Sums that no step reads get their last addition on the way to the outputs.
    const Stage next{true, stage.phase + 1};
    const bool are_outputs = next.phase + 1 == schedule_.phases() && schedule_[next].steps.empty();
    return pass(stage, visit, std::ssize(calls), are_outputs);
  }

  void run_together(std::span<const Call> calls) const {
    const Index count = std::ssize(calls);
    std::vector<Frame> frames(count);
    std::vector<std::array<Block, 2>> sums;
    for (Stage stage{true}; stage.phase < schedule_.phases(); ++stage.phase) {
      if (stage.over_samples()) {
        if (sizes_.tiles() == 0 && sizes_.sums_size(stage) == 0) continue;
        const auto& [all, other_half] = sums.emplace_back(run_pass(stage, calls, frames));
        for (Index i = 0; i < count; ++i) {
          const Index offset = i * sizes_.sums_size(stage);
          frames[i].memory.regions[schedule_[stage].sums] = all.template as<T>() + offset;
          if (other_half) frames[i].other_half = other_half.template as<T>() + offset;
        }
        continue;
      }
      parallel_for(count, [&](Index i) {
        if (stage.phase == 0) frames[i] = begin_call(calls[i]);
        program_->shared().run(stage, frames[i].memory, {});
        if (stage.phase + 1 == schedule_.phases()) write_shared_outputs(calls[i], frames[i]);
      });
    }
  }

  CpuProgramPtr program_;
  const Schedule& schedule_;
  std::vector<Vector> fixed_values_;
  Samples samples_;
  SessionSizes sizes_;
  Loan loan_;
  Frame fixed_;
  // The kept regions of the first tiles, each filled on first use.
  Index kept_tiles_;
  Block kept_;
  std::unique_ptr<std::once_flag[]> kept_once_;
};

template <class T>
std::unique_ptr<Session> start_typed(CpuProgramPtr program, std::vector<Vector> fixed, Samples samples,
                                     Index kept_tiles, Loan loan) {
  return std::make_unique<TypedSession<T>>(std::move(program), std::move(fixed), std::move(samples),
                                           kept_tiles, std::move(loan));
}

// Coupled samples are kept all or not at all, so without the memory each run starts afresh.
class ForgetfulSession : public Session {
 public:
  explicit ForgetfulSession(std::function<std::unique_ptr<Session>()> start) : start_(std::move(start)) {}

  void run(std::span<const Call> calls) const override { start_()->run(calls); }

 private:
  std::function<std::unique_ptr<Session>()> start_;
};

}  // namespace

std::unique_ptr<Session> CpuProgram::start(std::vector<Vector> fixed, Samples samples, Index memory) const {
  auto program = std::static_pointer_cast<const CpuProgram>(shared_from_this());
  const auto start = program->precision() == Precision::float32 ? start_typed<float> : start_typed<double>;
  const SessionSizes sizes(*program, samples.count());
  const Index tiles = sizes.tiles(), each = sizes.kept_bytes();
  Index kept = each == 0 ? tiles : std::min(tiles, memory / each);
  // Workers gain more than keeping does.
  const Index for_workers =
      kept == 0 ? 0 : (std::min<Index>(tiles, thread_count()) - 1) * sizes.further_worker_bytes(1, false);
  Loan loan;
  if (program->schedule().coupled() && tiles > 0) {
    if (kept == tiles) loan = Loan(sizes.fixed_bytes() + tiles * each, 1, for_workers);
    if (loan.count() == 0)
      return std::make_unique<ForgetfulSession>(
          [=] { return start(program, fixed, samples, tiles, Loan()); });
  } else if (tiles > 1) {
    loan = Loan(each, kept, for_workers);
    kept = loan.count();
  }
  return start(std::move(program), std::move(fixed), std::move(samples), kept, std::move(loan));
}

}  // namespace lossland::cpu
