#include "landscapes/backends/cpu/rewrites/joined_maps.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "landscapes/backends/cpu/plans/map_plan.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kMostInstructions = 96, kMostResults = 12;

bool is_same(const Operand& x, const Operand& y) {
  return x.buffer == y.buffer && graph::simplified(x.map) == graph::simplified(y.map);
}

// The code ends with the value of the step's own result.
MapStep with_results(std::vector<Instruction> code, std::vector<MapResult> results, bool per_sample) {
  std::ranges::stable_sort(results, {}, &MapResult::value);
  const MapResult last = results.back();
  results.pop_back();
  code.resize(last.value + 1);
  return {std::move(code), last.out, Combine::store, per_sample, std::move(results)};
}

// `first`, then `second`, in one step. Nothing if an element of the second depends on another of the first.
std::optional<MapStep> joined(const MapStep& first, const MapStep& second,
                              const std::vector<Buffer>& buffers) {
  const auto is_part = [&](const Operand& out) {
    return element_count(out.map.shape) < buffers[out.buffer].size;
  };
  std::vector<MapResult> results = first.results();
  // Steps store parts of one buffer only where those do not overlap.
  for (const MapResult& result : results) {
    if (result.out.buffer == second.out.buffer && !(is_part(result.out) && is_part(second.out)))
      return std::nullopt;
  }
  if (std::ranges::count(buffers_read(first), second.out.buffer) > 0) return std::nullopt;

  std::vector<Instruction> code = first.code;
  std::vector<int> places;
  for (Instruction instruction : second.code) {
    const bool loads = instruction.op == Op::view;
    const auto writer = std::ranges::find(results, loads ? instruction.source.buffer : -1,
                                          [](const MapResult& result) { return result.out.buffer; });
    if (writer != results.end()) {
      if (!is_same(writer->out, instruction.source)) return std::nullopt;
      places.push_back(writer->value);
      continue;
    }
    for (int& operand : instruction.operands) operand = operand < 0 ? operand : places[operand];
    const auto twin = std::ranges::find_if(code, [&](const Instruction& other) {
      return other.op == instruction.op && other.operands == instruction.operands &&
             other.repeated == instruction.repeated && (!loads || is_same(other.source, instruction.source));
    });
    places.push_back(static_cast<int>(twin - code.begin()));
    if (twin == code.end()) code.push_back(std::move(instruction));
  }
  results.push_back({second.out, places.back()});
  if (std::ssize(code) > kMostInstructions || std::ssize(results) > kMostResults) return std::nullopt;
  return with_results(std::move(code), std::move(results), first.per_sample);
}

std::vector<StridedMap> maps_of(const MapStep& step) {
  std::vector<StridedMap> maps;
  for (const MapResult& result : step.results()) maps.push_back(graph::simplified(result.out.map));
  for (const Instruction& load : step.code) {
    if (load.op == Op::view) maps.push_back(graph::simplified(load.source.map));
  }
  return maps;
}

// How many elements in a row lie side by side, or in one place, in all the step's tensors. It is 0 if their
// loops do not divide alike.
Index run_of(const MapStep& step) {
  const std::vector<StridedMap> maps = maps_of(step);
  const StridedMap loops = graph::identity_map(common_loops(maps));
  Index run = loops.shape.back();
  for (const StridedMap& map : maps) {
    const std::optional<StridedMap> over_loops = graph::compose(loops, map);
    if (!over_loops) return 0;
    if (over_loops->strides.back() != 0 && over_loops->strides.back() != 1) run = 1;
  }
  return run;
}

// Where no samples fill the vectors, the elements must still do so.
bool keeps_vectors(const MapStep& first, const MapStep& second, const MapStep& both, bool few_samples) {
  constexpr Index kLongRun = 64;
  const Index run = run_of(both);
  return run > 0 && ((both.per_sample && !few_samples) ||
                     run >= std::min(kLongRun, std::max(run_of(first), run_of(second))));
}

// Takes a stage's steps in order, and moves each map step up into an earlier one if it can.
class Joiner {
 public:
  Joiner(const std::vector<Buffer>& buffers, bool few_samples)
      : buffers_(buffers), few_samples_(few_samples) {}

  void append(const Step& step) {
    const std::vector<BufferId> read = buffers_read(step);
    const auto* const map = std::get_if<MapStep>(&step);
    const bool stores = map != nullptr && map->combine == Combine::store;
    Index place = stores ? join(*map, read) : -1;
    if (place < 0) {
      place = std::ssize(steps_);
      steps_.push_back(step);
    }
    const auto use = [&](BufferId id) -> Uses& {
      Uses& uses = uses_[id];
      uses.touched = std::max(uses.touched, place);
      if (stores) uses.mapped = std::max(uses.mapped, place);
      return uses;
    };
    for (const BufferId id : read) use(id);
    use(buffer_written(step)).written = place;
  }

  std::vector<Step> take() { return std::move(steps_); }

 private:
  // The last step that writes a buffer, the last that uses it at all, and the last such map step that stores.
  struct Uses {
    Index written = -1, touched = -1, mapped = -1;
  };

  // Returns the place of the step that has taken this one, or -1.
  Index join(const MapStep& step, const std::vector<BufferId>& read) {
    const Index elements = element_count(step.out.map.shape);
    Index earliest = std::max<Index>(0, uses_[step.out.buffer].touched);
    std::set<Index, std::greater<>> candidates;
    for (const BufferId id : read) {
      earliest = std::max(earliest, uses_[id].written);
      if (buffers_[id].size >= elements && buffers_[id].per_sample == step.per_sample)
        candidates.insert(uses_[id].mapped);
    }
    for (const Index place : candidates) {
      if (place < earliest) break;
      auto& first = std::get<MapStep>(steps_[place]);
      if (first.per_sample != step.per_sample || element_count(first.out.map.shape) != elements) continue;
      std::optional<MapStep> both = joined(first, step, buffers_);
      if (!both || !keeps_vectors(first, step, *both, few_samples_)) continue;
      first = std::move(*both);
      return place;
    }
    return -1;
  }

  const std::vector<Buffer>& buffers_;
  bool few_samples_;
  std::vector<Step> steps_;
  std::map<BufferId, Uses> uses_;
};

std::set<BufferId> read_by(const std::vector<Step>& steps) {
  std::set<BufferId> read;
  for (const Step& step : steps) {
    for (const BufferId id : buffers_read(step)) read.insert(id);
  }
  return read;
}

void drop_unread_results(std::vector<Step>& steps, const std::vector<Buffer>& buffers,
                         const std::set<BufferId>& read_anywhere) {
  const std::set<BufferId> read_here = read_by(steps);
  const auto is_unread = [&](const MapResult& result) {
    const Buffer& buffer = buffers[result.out.buffer];
    // Each pass makes its scratch buffers for itself.
    return !buffer.lasts &&
           !(buffer.region == kScratch ? read_here : read_anywhere).contains(result.out.buffer);
  };
  for (Step& step : steps) {
    auto* const map = std::get_if<MapStep>(&step);
    if (map == nullptr || map->more_results.empty()) continue;
    std::vector<MapResult> results = map->results();
    std::erase_if(results, is_unread);
    if (!results.empty()) *map = with_results(std::move(map->code), std::move(results), map->per_sample);
  }
}

}  // namespace

void join_maps(Schedule& schedule, bool few_samples) {
  std::set<BufferId> read;
  for (StageSteps& stage : schedule.stages) {
    Joiner joiner(schedule.buffers, few_samples);
    for (const Step& step : stage.steps) joiner.append(step);
    stage.steps = joiner.take();
    read.merge(read_by(stage.steps));
  }
  for (StageSteps& stage : schedule.stages) drop_unread_results(stage.steps, schedule.buffers, read);
}

}  // namespace lossland::cpu
