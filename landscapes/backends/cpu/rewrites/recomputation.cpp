#include "landscapes/backends/cpu/rewrites/recomputation.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace lossland::cpu {
namespace {

using namespace scheduling;

constexpr Index kMostInstructions = 24;

// The steps to run again, by the buffers that they make.
std::map<BufferId, MapStep> cheap_steps(const Schedule& schedule) {
  std::vector<int> writers(schedule.buffers.size()), last_phase(schedule.buffers.size());
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      ++writers[buffer_written(step)];
      for (const BufferId id : buffers_read(step)) last_phase[id] = stage.stage.phase;
    }
  }
  std::map<BufferId, MapStep> cheap;
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      const BufferId id = buffer_written(step);
      const Buffer& result = schedule.buffers[id];
      const auto* const map = std::get_if<MapStep>(&step);
      if (map == nullptr || map->combine != Combine::store || std::ssize(map->code) > kMostInstructions ||
          result.region != kCarried || result.lasts || writers[id] > 1) {
        continue;
      }
      Index read = 0;
      const auto waits_too = [&](BufferId from) {
        const Buffer& buffer = schedule.buffers[from];
        if (!buffer.per_sample) return buffer.region != kScratch;
        read += buffer.size;
        return buffer.region == kCarried && last_phase[from] >= last_phase[id] && !cheap.contains(from);
      };
      const std::vector<BufferId> operands = buffers_read(step);
      if (std::ranges::all_of(std::set(operands.begin(), operands.end()), waits_too) &&
          read < 2 * result.size)
        cheap.emplace(id, *map);
    }
  }
  return cheap;
}

}  // namespace

void recompute_carried(Schedule& schedule) {
  std::map<BufferId, MapStep> cheap = cheap_steps(schedule);
  if (cheap.empty()) return;
  for (auto& [id, step] : cheap) {
    schedule.buffers[id].region = kScratch;
    for (Instruction& instruction : step.code) instruction.repeated = instruction.op != Op::view;
  }
  for (StageSteps& stage : schedule.stages) {
    std::vector<Step> steps;
    std::set<BufferId> made;
    for (Step& step : stage.steps) {
      for (const BufferId id : buffers_read(step)) {
        if (cheap.contains(id) && made.insert(id).second) steps.emplace_back(cheap.at(id));
      }
      if (!cheap.contains(buffer_written(step))) steps.push_back(std::move(step));
    }
    stage.steps = std::move(steps);
  }
}

}  // namespace lossland::cpu
