#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "tools/problem/pretrained.hpp"

namespace lossland {

class Ranks;

enum ExitStatus { kDone = 0, kInternalError = 1, kBadInput = 2, kNotConverged = 3, kInterrupted = 130 };

// Runs one command line, without the program's name. Results go to `out`, progress and errors to `err`.
int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err);
// The same as one rank of the job that `join` finds, if any. A failure then ends the whole job.
int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err, Ranks* (*join)(),
            const PretrainedOpener& opener = {});

}  // namespace lossland
