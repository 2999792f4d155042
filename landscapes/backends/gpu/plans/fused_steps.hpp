#pragma once

#include <optional>

#include "landscapes/backends/schedule/schedule.hpp"

// A CPU finds the last step's result in its cache. A GPU pays for each launch and each trip to memory, so
// there, neighbouring steps that visit the same entries become one.
namespace lossland::gpu {

struct FusedStep {
  // What `main` goes on with: the constant that a reduction starts from, or the first of two products.
  std::optional<scheduling::Step> start;
  // In the code of a map, Op::put stores its operand at `source`, and has that operand's value.
  scheduling::Step main;
  // What is done to each result of a reduction or product, in the place of storing it. Op::input is the
  // result, and the tensors run over the loops of `main`.
  std::optional<scheduling::MapStep> tail;
  std::vector<scheduling::BufferId> read, written;
};

// Leaves only CustomSteps. Some have a FusedStep as their detail. The others name its further results, so
// that none of those gets the memory of a tensor that it reads.
void fuse_steps(scheduling::Schedule& schedule);

}  // namespace lossland::gpu
