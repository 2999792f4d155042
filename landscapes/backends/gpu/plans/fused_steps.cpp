#include "landscapes/backends/gpu/plans/fused_steps.hpp"

#include <algorithm>
#include <utility>

#include "landscapes/backends/gpu/kernels/launches.hpp"
#include "landscapes/backends/gpu/plans/product_pairs.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::gpu {
namespace {

using namespace scheduling;

// Longer code spills registers. A product has few to spare, and repeats its tail for each of them.
constexpr Index kMostInstructions = 80, kMostAfterProduct = 32, kMostStoresAfterProduct = 2;

bool reach_alike(const StridedMap& a, const StridedMap& b) {
  return graph::simplified(a) == graph::simplified(b);
}

const MapStep* as_store(const Step& step) {
  const auto* map = std::get_if<MapStep>(&step);
  return map != nullptr && map->combine == Combine::store ? map : nullptr;
}

// Appends a map to code that stores its results with Op::put, unless a thread would need another's result.
bool append(std::vector<Instruction>& code, const MapStep& step) {
  const auto known = std::ssize(code);
  if (known > 0 && known + std::ssize(step.code) >= kMostInstructions) return false;
  std::vector<Instruction> longer = code;
  std::vector<int> places;
  for (Instruction instruction : step.code) {
    int place = static_cast<int>(longer.size());
    for (int i = 0; i < known && instruction.op == Op::view; ++i) {
      if (!has_tensor(code[i].op) || code[i].source.buffer != instruction.source.buffer) continue;
      if (reach_alike(code[i].source.map, instruction.source.map)) {
        place = i;
      } else if (code[i].op == Op::put) {
        return false;
      }
    }
    for (int& operand : instruction.operands) operand = operand < 0 ? operand : places[operand];
    if (places.emplace_back(place) == std::ssize(longer)) longer.push_back(std::move(instruction));
  }
  if (std::ranges::any_of(code, [&](const Instruction& earlier) {
        return earlier.op == Op::view && earlier.source.buffer == step.out.buffer;
      }))
    return false;
  longer.push_back({Op::put, {places.back(), -1, -1}, step.out});
  code = std::move(longer);
  return true;
}

class Fuser {
 public:
  explicit Fuser(const Schedule& schedule) : schedule_(schedule), reads_(schedule.buffers.size()) {
    for (const StageSteps& stage : schedule.stages) {
      for (const Step& step : stage.steps) {
        for (const BufferId id : buffers_read(step)) ++reads_[id];
      }
    }
  }

  // Takes as many steps from the front as become one.
  FusedStep take(std::span<const Step>& steps) const {
    FusedStep fused;
    if (steps.size() > 1 && starts(steps[0], steps[1])) fused.start = steps[0];
    const std::size_t main = fused.start ? 1 : 0;
    std::size_t count = main + 1;
    fused.main = steps[main];
    if (as_store(steps[main]) != nullptr) {
      fused.main = joined(steps, count);
    } else if (count < steps.size() && as_store(steps[count]) != nullptr) {
      std::size_t maps = 0;
      MapStep next = joined(steps.subspan(count), maps);
      const bool is_needed = is_needed_beyond(buffer_written(fused.main), steps.first(count + maps));
      fused.tail = as_tail(std::move(next), fused.main, is_needed);
      if (fused.tail) count += maps;
    }
    list_buffers(fused);
    steps = steps.subspan(count);
    return fused;
  }

 private:
  const Buffer& buffer(const Operand& operand) const { return schedule_.buffers[operand.buffer]; }

  bool starts(const Step& step, const Step& next) const {
    const auto *first = std::get_if<ContractStep>(&step), *second = std::get_if<ContractStep>(&next);
    if (first != nullptr && second != nullptr) return goes_on(schedule_, *first, *second);
    const MapStep *fill = as_store(step), *reduction = std::get_if<MapStep>(&next);
    return fill != nullptr && reduction != nullptr && reduction->combine != Combine::store &&
           reduction->out.buffer == fill->out.buffer && fill->code.size() == 1 &&
           fill->code[0].source.map.strides == Indices{0} && !buffer(fill->code[0].source).per_sample &&
           element_count(fill->out.map.shape) == buffer(fill->out).size;
  }

  bool is_needed_beyond(BufferId id, std::span<const Step> steps) const {
    Index reads = 0;
    for (const Step& step : steps) reads += std::ranges::count(buffers_read(step), id);
    return schedule_.buffers[id].lasts || reads < reads_[id];
  }

  // The first maps as one, which stores only what other steps need. It sets `count` to their number.
  MapStep joined(std::span<const Step> steps, std::size_t& count) const {
    MapStep all = *as_store(steps.front());
    all.code.clear();
    for (count = 0; count < steps.size(); ++count) {
      const MapStep* map = as_store(steps[count]);
      if (map == nullptr || map->per_sample != all.per_sample ||
          element_count(map->out.map.shape) != element_count(all.out.map.shape) ||
          (count > 0 && count + 1 < steps.size() && starts(steps[count], steps[count + 1])) ||
          !append(all.code, *map))
        break;
    }
    for (Instruction& instruction : all.code) {
      if (instruction.op == Op::put && !is_needed_beyond(instruction.source.buffer, steps.first(count)))
        instruction.op = Op::stop_gradient;
    }
    all.out = all.code.back().source;
    all.code.back().op = Op::stop_gradient;
    return all;
  }

  // Nothing unless `main` makes each entry of a tensor once, and `map` reads each in the same place.
  std::optional<MapStep> as_tail(MapStep map, const Step& main, bool stores_result) const {
    if (std::holds_alternative<LookupStep>(main)) return std::nullopt;
    const auto* product = std::get_if<ContractStep>(&main);
    const Operand& result = product != nullptr ? product->tensors[2] : std::get<MapStep>(main).out;
    const bool per_sample = product != nullptr ? product->per_sample : std::get<MapStep>(main).per_sample;
    const Index size = buffer(result).size;
    if (map.per_sample != per_sample || buffer(result).per_sample != per_sample ||
        element_count(map.out.map.shape) != size || !graph::is_broadcast(result.map, size))
      return std::nullopt;

    bool reads_result = false;
    const auto run_over_loops = [&](Operand& operand) {
      const std::optional<StridedMap> composed = graph::compose(result.map, operand.map);
      if (composed) operand.map = *composed;
      return composed && operand.buffer != result.buffer;
    };
    for (Instruction& instruction : map.code) {
      if (instruction.op == Op::view && instruction.source.buffer == result.buffer &&
          graph::is_identity(instruction.source.map, size)) {
        instruction.op = Op::input;
        reads_result = true;
      }
      if (has_tensor(instruction.op) && !run_over_loops(instruction.source)) return std::nullopt;
    }
    if (!reads_result || !run_over_loops(map.out)) return std::nullopt;
    if (stores_result) {
      const int last = static_cast<int>(map.code.size()) - 1;
      map.code.insert(
          map.code.end(),
          {{Op::input}, {Op::put, {last + 1, -1, -1}, result}, {Op::stop_gradient, {last, -1, -1}}});
    }
    if (product != nullptr &&
        (std::ssize(map.code) > kMostAfterProduct ||
         std::ranges::count(map.code, Op::put, &Instruction::op) >= kMostStoresAfterProduct))
      return std::nullopt;
    return map;
  }

  static void list_buffers(FusedStep& fused) {
    const auto list = [&](const Step& step) {
      std::ranges::copy(buffers_read(step), std::back_inserter(fused.read));
      fused.written.push_back(buffer_written(step));
      const auto* map = std::get_if<MapStep>(&step);
      for (std::size_t i = 0; map != nullptr && i < map->code.size(); ++i) {
        if (map->code[i].op == Op::put) fused.written.push_back(map->code[i].source.buffer);
      }
    };
    list(fused.main);
    if (fused.start) list(*fused.start);
    if (!fused.tail) return;
    list(*fused.tail);
    // The result may pass through its buffer, which is free again if nothing else reads it.
    fused.read.push_back(fused.written.front());
  }

  const Schedule& schedule_;
  // How often each buffer is read.
  Indices reads_;
};

}  // namespace

void fuse_steps(Schedule& schedule) {
  pair_products(schedule);
  const Fuser fuser(schedule);
  for (StageSteps& stage : schedule.stages) {
    const std::vector<Step> all = std::exchange(stage.steps, {});
    for (std::span<const Step> rest = all; !rest.empty();) {
      const FusedStep fused = fuser.take(rest);
      for (std::size_t i = 1; i < fused.written.size(); ++i)
        stage.steps.emplace_back(CustomStep{{}, fused.written[i]});
      stage.steps.emplace_back(CustomStep{fused.read, fused.written.front(), fused});
    }
  }
}

}  // namespace lossland::gpu
