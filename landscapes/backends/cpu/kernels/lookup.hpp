#pragma once

#include <algorithm>
#include <limits>

#include "landscapes/backends/cpu/plans/memory.hpp"

namespace lossland::cpu {

// A lookup step for one size of tile.
struct LookupPlan {
  struct Tensor {
    Address start;
    Index element_stride, sample_stride;
  };

  LookupStep step;
  Index samples;
  Tensor table, rows, picked;
};

inline LookupPlan plan_lookup(const LookupStep& step, const TileLayout& layout) {
  const auto tensor = [&](BufferId id) {
    return LookupPlan::Tensor{layout.address(id), layout.element_stride(id), layout.sample_stride(id)};
  };
  return {step, step.per_sample ? layout.samples() : 1, tensor(step.table), tensor(step.rows),
          tensor(step.picked)};
}

// A row that does not exist reads as NaN and is never written.
template <class T>
void run(const LookupPlan& plan, const Memory<T>& memory, bool /*parallel*/) {
  const auto& [step, samples, table, rows, picked] = plan;
  for (Index i = 0; i < step.count; ++i) {
    for (Index sample = 0; sample < samples; ++sample) {
      const auto at = [&](const LookupPlan::Tensor& tensor, Index element) {
        return memory[tensor.start] + element * tensor.element_stride + sample * tensor.sample_stride;
      };
      const T row = *at(plan.rows, i);
      const bool exists = row >= 0 && row < static_cast<T>(step.table_rows);
      T* const entries = at(plan.table, exists ? static_cast<Index>(row) * step.width : 0);
      T* const copies = at(plan.picked, i * step.width);
      for (Index j = 0; j < step.width; ++j) {
        T &entry = entries[j * table.element_stride], &copy = copies[j * picked.element_stride];
        if (!step.put) copy = exists ? entry : std::numeric_limits<T>::quiet_NaN();
        if (step.put && exists) entry += copy;
      }
    }
  }
}

}  // namespace lossland::cpu
