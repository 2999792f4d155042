#include "landscapes/backends/gpu/plans/timing_model.hpp"

#include <algorithm>
#include <cmath>

namespace lossland::gpu {
namespace {

// Of one multiprocessor.
constexpr Index kRegisters = 1 << 16, kMostThreads = 2048, kSchedulers = 4;
constexpr double kBytesPerCycle = 24, kLaunchCycles = 4000, kGroupCycles = 1500;

double cube(double x) { return x * x * x; }

Index multiprocessors(const Planner& planner) {
  return ceil_div(planner.device().properties().threads, kMostThreads);
}

Index groups_at_once(const KernelLoad& load) {
  return std::max<Index>(std::min(kMostThreads, kRegisters / round_up(load.registers, 8)) / load.threads, 1);
}

}  // namespace

// A turn lasts about as long as the slowest of four things: issuing, the first cache, one warp alone, and the
// second cache. The cubic norm adds a little where they are close.
double cycles_of(const KernelLoad& load, const Planner& planner) {
  const auto groups = static_cast<double>(ceil_div(load.groups * planner.calls(), multiprocessors(planner)));
  const double together = std::min(groups, static_cast<double>(groups_at_once(load)));
  const double warps = together * static_cast<double>(load.threads) / kWarp;
  const double turn =
      std::cbrt(cube(warps / kSchedulers * load.instructions) + cube(warps * load.cache_cycles) +
                cube(load.instructions + load.latency) + cube(together * load.bytes / kBytesPerCycle));
  return kLaunchCycles + std::ceil(groups / together) * kGroupCycles +
         groups / together *
             (load.turns * turn + std::max(warps / kSchedulers, 2.0) * load.further_instructions);
}

double least_cycles(const KernelLoad& load, double turns_of_all, const Planner& planner) {
  const double turns = turns_of_all * static_cast<double>(planner.calls()) /
                       static_cast<double>(kWarp * multiprocessors(planner));
  return kLaunchCycles + turns * std::cbrt(cube(load.instructions / kSchedulers) + cube(load.cache_cycles));
}

double cycles_to_move(double numbers, const Planner& planner) {
  return kLaunchCycles + numbers *
                             static_cast<double>(planner.calls() * bytes_per_number(planner.precision())) /
                             (kBytesPerCycle / 2 * static_cast<double>(multiprocessors(planner)));
}

// The library is taken to reach the peak, since the other estimates leave out most stalls too.
double cycles_in_library(double work, const Planner& planner) {
  const auto each_cycle = static_cast<double>(multiprocessors(planner) * kSchedulers * kWarp);
  return static_cast<double>(planner.calls()) * (2 * kLaunchCycles + work / each_cycle);
}

double cycles_to_join(const Contraction& product, Index splits, const Planner& planner) {
  return splits == 1 ? 0
                     : cycles_to_move(
                           static_cast<double>(product.results()) * static_cast<double>(2 * splits), planner);
}

Indices splits_to_try(const KernelLoad& unsplit, Index most, const Planner& planner) {
  Indices splits = {1};
  for (const Index each : {Index{1}, Index{2}, Index{3}, Index{4}, Index{6}, Index{8}, Index{16}}) {
    const Index count = std::min(each * multiprocessors(planner) / (unsplit.groups * planner.calls()), most);
    if (count > splits.back() && each <= 2 * groups_at_once(unsplit)) splits.push_back(count);
  }
  return splits;
}

}  // namespace lossland::gpu
