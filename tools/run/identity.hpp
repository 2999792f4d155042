#pragma once

#include "io/reports/report_file.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

std::string program_version();

// The files and folders that a run reads. `problem` may be null.
std::vector<Path> inputs_of(const Settings& settings, const Problem* problem);

// What a report says of its run. The id changes with the content of an input, a setting that can change the
// result, and the program's build.
RunRecord describe_run(const Command& command, const Settings& settings, const Problem& problem,
                       const MemoryPlan& plan, const std::vector<Path>& inputs);

// "lenet-slice-3f9c01ab.h5"
Path default_output(const RunRecord& run, const Problem& problem);

}  // namespace lossland
