#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::cpu {

// Joins map steps that go through the same tensors into one step with several results. Shared operands are
// then read once, and a result that only the joined steps read is never stored.
void join_maps(scheduling::Schedule& schedule, bool few_samples);

}  // namespace lossland::cpu
