#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

// Changes to a schedule that spare copies of large weights.
namespace lossland::cpu {

using namespace scheduling;

// Sums beyond this many numbers exist only once, so one tile after another adds to them.
inline constexpr Index kLargeSums = Index{1} << 22;

// Makes large weights, such as those at a point of a plane, just before their first use in the pass. They are
// then read from the cache, and share their memory. Each tile makes them anew, so it suits few samples.
void delay_weights(Schedule& schedule);

// An output with a region of its own, which can be the caller's vector.
struct DirectOutput {
  Index output;
  BufferId buffer;
  // The region of sums that it was part of, or kCall.
  int former_region;
  // The varying inputs that it may overwrite entry by entry, as their places in the signature.
  Indices replaces;
};

// Gives regions of their own to the large outputs that a call computes, or that are part of large sums.
std::vector<DirectOutput> separate_outputs(Schedule& schedule);

}  // namespace lossland::cpu
