#pragma once

#include <string>

#include "tools/options/options.hpp"

namespace lossland {

// Roughly what the program takes before it has loaded anything.
inline constexpr Index kProgramBytes = Index{32} << 20;

// Half of what the machine, the control group and the address space allow.
Index default_memory();
// --memory in bytes, or its default.
Index memory_limit(const Settings& settings);

// How one run of a command divides --memory. What is loaded is measured, and what the command needs is
// counted by Command::needs. Of the rest, the solvers get up to half; all that is left is spare.
struct MemoryPlan {
  // All of --memory.
  Index limit = 0;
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

}  // namespace lossland
