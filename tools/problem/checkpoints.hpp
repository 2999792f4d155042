#pragma once

#include <string>
#include <vector>

#include "tools/options/options.hpp"

namespace lossland {

// The files that --trajectory names, in the order of training.
struct Checkpoints {
  std::vector<std::string> files;
  // The first number in which the names differ, if it rises from each to the next; else 0, 1, 2, ...
  Indices steps;

  Index size() const { return std::ssize(files); }
};

Option trajectory_option(std::string help);

// A folder stands for the model and weights files in it. Files go in natural order (2 before 10), except
// that differently named ones which were not listed alphabetically stay as they were typed.
Checkpoints list_checkpoints(const std::vector<std::string>& files_or_folders);

// With --trajectory, MODEL defaults to the last checkpoint, and an architecture takes its weights from it.
void default_to_last_checkpoint(Settings& settings);

}  // namespace lossland
