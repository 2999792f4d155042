#pragma once

#include <atomic>
#include <optional>

#include "io/reports/report_file.hpp"
#include "tools/commands/command.hpp"
#include "tools/run/progress.hpp"

// Running a command from another program, which keeps the result instead of finding it in a file.
namespace lossland {

struct Finding {
  // What the command line would have written.
  ReportFile report;
  // From train, convert and classify --refine.
  std::optional<Model> model;
  // The files that it came from.
  std::vector<Path> inputs;
};

// The command's settings with these values, checked and completed as on the command line.
Settings settings_of(const Command& command, const std::map<std::string, std::vector<std::string>>& values);

// Throws Interrupted soon after `stop` is set.
Finding run_in_memory(const Command& command, const Settings& settings, const Problem& problem,
                      Progress& progress, const std::atomic<bool>& stop = false);

// Replaces `file`, unless it is one of the inputs.
void save_report(const Path& file, const Finding& finding);

}  // namespace lossland
