#pragma once

#include "landscapes/backends/gpu/plans/contraction.hpp"

// Estimates of a kernel's time, in cycles. Only their order matters. The constants describe NVIDIA's recent
// processors roughly, and are not fitted to measured times.
namespace lossland::gpu {

// A kernel whose threads go round one loop.
struct KernelLoad {
  Index groups, threads, registers;
  double turns;
  // In each turn, a warp issues so many instructions, occupies the first cache for so many cycles, and waits
  // so many for its numbers. A group takes `bytes` from the second cache.
  double instructions, cache_cycles, latency, bytes;
  // The instructions of a warp outside the loop.
  double further_instructions;
};

double cycles_of(const KernelLoad& load, const Planner& planner);
// No way to share out so many turns among threads takes fewer.
double least_cycles(const KernelLoad& load, double turns_of_all, const Planner& planner);
// Of a launch that only moves so many numbers.
double cycles_to_move(double numbers, const Planner& planner);
// Of so many multiply-adds in the library, which takes one call at a time.
double cycles_in_library(double work, const Planner& planner);
// Of adding up the totals of several splits.
double cycles_to_join(const Contraction& product, Index splits, const Planner& planner);

// The numbers of splits that are worth an estimate, for a kernel that has so many groups without them.
Indices splits_to_try(const KernelLoad& unsplit, Index most, const Planner& planner);

}  // namespace lossland::gpu
