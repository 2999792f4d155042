#pragma once

#include <functional>
#include <string>

#include "tools/commands/command.hpp"

namespace lossland {

// How one run of a command divides --memory. What is loaded is measured, and what the command needs is
// counted by needs_of(). Of the rest, the solvers get up to half; all that is left is spare.
struct MemoryPlan {
  // For the solvers' vectors. It can move a result within its error, so it depends on no measurement.
  Index solver = 0;
  // Whether they would use more.
  bool limits_solver = false;
  // The refusal, if there is no room for Needs::critical_test.
  std::string no_critical_test;
  // As for SpareMemory and AllocatorSlack.
  Index spare = 0;
  Index task = 0;
  Index slack = 0;
  int threads = 1;
};

// Refuses a command that cannot fit, with the figure that it needs. Leaves data in its file if it must.
// Every rank calls it.
MemoryPlan plan_memory(const Command& command, const Settings& settings, const Problem& problem,
                       Ranks* ranks = nullptr);

// Runs `body` with the plan's threads and spare memory.
void within(const MemoryPlan& plan, const std::function<void()>& body);

}  // namespace lossland
