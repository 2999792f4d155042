#pragma once

#include <string>
#include <vector>

#include "tools/problem/problem.hpp"

namespace lossland {

// The files that --trajectory names, in the order of training.
struct Checkpoints {
  std::vector<std::string> files;
  // The first number in which the names differ, if it rises from each to the next; else 0, 1, 2, ...
  Indices steps;
  // If they come from several runs, or from one with a label: the name of each, and each checkpoint's place
  // among these names.
  std::vector<std::string> run_names;
  Indices runs;

  Index size() const { return std::ssize(files); }
};

Option trajectory_option(std::string help);
// These go with it: --runs divides the checkpoints into runs, and --label names those.
Option runs_option();
Option label_option(std::string help);

// A folder that save_pretrained() wrote is one checkpoint. Any other folder stands for the model and weights
// files in it or, if it has none, for its folders. Checkpoints are sorted by the numbers in their paths (2
// before 10). They keep the given order only if it is not alphabetical and their paths differ in more than
// numbers.
Checkpoints list_checkpoints(const std::vector<std::string>& files_or_folders, const HeldInputs& held = {});

// Those of --trajectory, run by run. Without --runs, each folder of several checkpoints is a run.
Checkpoints trajectory_of(const Settings& settings);
// Sets "step" and "files", and for several runs "run" and "runs", for the first `count` checkpoints.
Report checkpoint_columns(Checkpoints checkpoints, Index count);

// The last parts of the paths, with as many folders before them as it takes to tell the paths apart.
std::vector<std::string> short_names(const std::vector<std::string>& paths);

// `model` with the tensors of a checkpoint, which is held or else is a file.
Model with_checkpoint(Model model, const std::string& name, const HeldInputs& held,
                      const ImportOptions& import);
Problem at_checkpoint(const Problem& problem, const std::string& name, const HeldInputs& held);

// With --trajectory, MODEL defaults to the last checkpoint, and an architecture takes its weights from it.
void default_to_last_checkpoint(Settings& settings);

// The memory that at_checkpoint() takes: the tensors as they are read, and the parameters as a point.
double checkpoint_bytes(const Problem& problem);

}  // namespace lossland
