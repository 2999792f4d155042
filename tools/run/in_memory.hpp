#pragma once

#include <atomic>
#include <optional>

#include "tools/run/run.hpp"

// Running a command from another program, which keeps the result instead of finding it in a file.
namespace lossland {

struct Finding {
  // What the command line would have written.
  ReportFile report;
  // From train, convert and classify --refine.
  std::optional<Model> model;
  // The files that it came from.
  std::vector<Path> inputs;
  // As in Outcome.
  Report chosen_settings;
};

// The command's settings with these values, checked and completed as on the command line.
Settings settings_of(const Command& command, const std::map<std::string, std::vector<std::string>>& values,
                     HeldInputs held = {});

// Throws Interrupted soon after `stop` is set.
Finding run_in_memory(const Command& command, const Settings& settings, const Problem& problem,
                      Progress& progress, const std::atomic<bool>& stop = false);

// Refuses `file` if it is one of the finding's inputs, or if it exists and holds anything but a report or a
// figure. Its content decides, not its name.
void require_replaceable(const Path& file, const Finding& finding);

// Replaces `file` if require_replaceable() allows it.
void save_report(const Path& file, const Finding& finding);

}  // namespace lossland
