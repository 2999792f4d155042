#pragma once

#include <string>
#include <vector>

#include "tools/commands/analyze/steps.hpp"

namespace lossland {

// The fewest bytes in which a command can run on a problem that is loaded already. They follow from the
// settings and the problem alone: not from threads or measurements.
struct Needs {
  // The landscape at work, with one worker and nothing kept.
  Index engine = 0;
  // Points, directions, optimiser states, and the result.
  Index analysis = 0;
  // For the solvers of eigenvalues and traces, and what they could put to use beyond that.
  Index solver = 0;
  Index solver_wish = 0;
  // Further bytes that only `classify` needs, and only if the point is nearly critical.
  Index critical_test = 0;
  // Further bytes for each task that runs beside the first.
  Index task = 0;
  // The part of `analysis` that is still held once the command has ended.
  Index result = 0;
  // Options that would lower these.
  std::vector<std::string> remedies;

  Index least() const { return engine + analysis + solver; }
};

// Compiles the programs that the command will run.
Needs needs_of(const Command& command, const Settings& settings, const Problem& problem);

// The program and the loaded problem: in place of Origin::cost, where no measurement may enter.
Index counted_bytes(const Problem& problem);

// parts_of_analysis() without the efforts that are too rich for --memory.
std::vector<Part> affordable_parts(const Settings& settings, const Problem& problem);

}  // namespace lossland
