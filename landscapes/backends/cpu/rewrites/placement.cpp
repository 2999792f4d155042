#include "landscapes/backends/cpu/rewrites/placement.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kLargeBuffer = Index{1} << 15, kLargeOutput = Index{1} << 12;

// In a schedule without samples, the inputs that are no longer needed once this output is written.
Indices replaceable_inputs(const Schedule& schedule, BufferId output) {
  const std::vector<Step>& steps = schedule[{true, 0}].steps;
  const auto writer = std::ranges::find_if(
      steps, [&](const Step& step) { return std::ranges::count(buffers_written(step), output) > 0; });
  const auto has_steps = [](const StageSteps& stage) {
    return stage.stage.phase > 0 && !stage.steps.empty();
  };
  if (writer == steps.end() || std::ranges::any_of(schedule.stages, has_steps)) return {};
  const auto* const map = std::get_if<MapStep>(&*writer);
  if (map == nullptr) return {};
  const auto is_whole = [&](const Operand& operand) {
    return graph::simplified(operand.map) == graph::identity_map({schedule.buffers[output].size});
  };
  for (const MapResult& result : map->results()) {
    if (result.out.buffer == output && (map->combine != Combine::store || !is_whole(result.out))) return {};
  }
  std::set<BufferId> needed(schedule.outputs.begin(), schedule.outputs.end());
  for (const Instruction& load : map->code) {
    if (load.op == Op::view && !is_whole(load.source)) needed.insert(load.source.buffer);
  }
  for (const Step& later : std::span(writer + 1, steps.end())) {
    for (const BufferId id : buffers_read(later)) needed.insert(id);
  }
  Indices places = index_range(std::ssize(schedule.varying));
  std::erase_if(places, [&](Index place) { return needed.contains(schedule.varying[place]); });
  return places;
}

}  // namespace

void delay_weights(Schedule& schedule) {
  if (schedule.coupled()) return;
  constexpr Stage kPass{true, 1};
  std::vector<Step>&before = schedule.stages[schedule.number_of({true, 0})].steps,
  &pass = schedule.stages[schedule.number_of(kPass)].steps;
  std::vector<int> writers(schedule.buffers.size());
  std::vector<bool> stays(schedule.buffers.size());
  for (const Step& step : before) ++writers[buffer_written(step)];
  for (const Step& step : schedule[{true, 2}].steps) {
    for (const BufferId id : buffers_read(step)) stays[id] = true;
  }
  std::map<BufferId, Step> delayed;
  std::vector<Step> steps;
  std::for_each(before.rbegin(), before.rend(), [&](Step& step) {
    const BufferId id = buffer_written(step);
    Buffer& buffer = schedule.buffers[id];
    if (buffer.region == kCall && buffer.size >= kLargeBuffer && !buffer.lasts && !stays[id] &&
        writers[id] == 1) {
      buffer.region = kScratch;
      buffer.stage = kPass;
      delayed.emplace(id, std::move(step));
      return;
    }
    for (const BufferId read : buffers_read(step)) stays[read] = true;
    steps.push_back(std::move(step));
  });
  before.assign(std::make_move_iterator(steps.rbegin()), std::make_move_iterator(steps.rend()));

  // The steps that are still to be placed, with the next one last.
  std::vector<Step> waiting(std::make_move_iterator(pass.rbegin()), std::make_move_iterator(pass.rend()));
  pass.clear();
  while (!waiting.empty()) {
    const std::vector<BufferId> read = buffers_read(waiting.back());
    const auto missing = std::ranges::find_if(read, [&](BufferId id) { return delayed.contains(id); });
    if (missing != read.end()) {
      waiting.push_back(std::move(delayed.extract(*missing).mapped()));
    } else {
      pass.push_back(std::move(waiting.back()));
      waiting.pop_back();
    }
  }
}

std::vector<DirectOutput> separate_outputs(Schedule& schedule) {
  std::vector<Index> region_sizes(schedule.regions);
  for (const Buffer& buffer : schedule.buffers) region_sizes[buffer.region] += buffer.size;
  std::vector<DirectOutput> direct;
  for (Index output = 0; output < std::ssize(schedule.outputs); ++output) {
    const BufferId id = schedule.outputs[output];
    Buffer& buffer = schedule.buffers[id];
    // An output that is listed twice has its region already.
    if (buffer.region >= std::ssize(region_sizes)) continue;
    const auto is_its_sums = [&](const StageSteps& stage) {
      return stage.stage.varying && stage.sums == buffer.region;
    };
    const bool is_large_sum =
        region_sizes[buffer.region] > kLargeSums && std::ranges::any_of(schedule.stages, is_its_sums);
    if (schedule.output_is_per_sample[output] || buffer.size < kLargeOutput ||
        (buffer.region != kCall && !is_large_sum))
      continue;
    direct.push_back({output, id, buffer.region, replaceable_inputs(schedule, id)});
    buffer.region = schedule.regions++;
  }
  return direct;
}

}  // namespace lossland::cpu
