#include "landscapes/backends/gpu/plans/product_pairs.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace lossland::gpu {
namespace {

using namespace scheduling;

bool have_one_form(const Schedule& schedule, const ContractStep& first, const ContractStep& second) {
  return first.per_sample == second.per_sample && first.extents == second.extents &&
         first.windows == second.windows && first.tensors[2].map == second.tensors[2].map &&
         std::ranges::equal(first.tensors, second.tensors, [&](const Operand& a, const Operand& b) {
           return a.map.strides == b.map.strides &&
                  schedule.buffers[a.buffer].per_sample == schedule.buffers[b.buffer].per_sample;
         });
}

// Makes `first` the start of the sum in `second`, in the place of that one's epilogue `number`.
void join(ContractStep& first, ContractStep& second, std::size_t number) {
  first.tensors[2] = second.tensors[2];
  first.accumulate = std::exchange(second.accumulate, true);
  second.epilogues.erase(second.epilogues.begin() + static_cast<std::ptrdiff_t>(number));
  second.epilogues.insert(second.epilogues.begin(), first.epilogues.begin(), first.epilogues.end());
  first.epilogues.clear();
}

}  // namespace

bool goes_on(const Schedule& schedule, const ContractStep& first, const ContractStep& second) {
  return second.accumulate && first.epilogues.empty() &&
         first.tensors[2].buffer == second.tensors[2].buffer && have_one_form(schedule, first, second);
}

void pair_products(Schedule& schedule) {
  std::vector<int> uses(schedule.buffers.size());
  for (const StageSteps& stage : schedule.stages) {
    for (const Step& step : stage.steps) {
      ++uses[buffer_written(step)];
      for (const BufferId id : buffers_read(step)) ++uses[id];
    }
  }
  const auto only_adds = [](const Epilogue& epilogue) { return epilogue.op == Op::add; };
  for (StageSteps& stage : schedule.stages) {
    std::vector<std::optional<Step>> steps;
    // The places in `steps` of the products that could be moved, by their results.
    std::map<BufferId, std::size_t> movable;
    for (Step& step : stage.steps) {
      auto* product = std::get_if<ContractStep>(&step);
      for (std::size_t i = 0; product != nullptr && i < product->epilogues.size(); ++i) {
        const Epilogue& epilogue = product->epilogues[i];
        const auto found = movable.find(epilogue.operand.buffer);
        if (!only_adds(epilogue) || found == movable.end() ||
            epilogue.operand.map != product->tensors[2].map ||
            !have_one_form(schedule, std::get<ContractStep>(steps[found->second].value()), *product))
          continue;
        auto first = std::get<ContractStep>(std::exchange(steps[found->second], {}).value());
        join(first, *product, i);
        steps.emplace_back(std::move(first));
        break;
      }
      const BufferId result = buffer_written(step);
      if (product != nullptr && !product->accumulate && uses[result] == 2 &&
          !schedule.buffers[result].lasts && std::ranges::all_of(product->epilogues, only_adds))
        movable[result] = steps.size();
      steps.emplace_back(std::move(step));
    }
    stage.steps.clear();
    for (std::optional<Step>& step : steps) {
      if (step) stage.steps.push_back(std::move(*step));
    }
  }
}

}  // namespace lossland::gpu
