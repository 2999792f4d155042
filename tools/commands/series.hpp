#pragma once

#include <string>
#include <vector>

#include "tools/commands/command.hpp"

namespace lossland {

// The command with the option --trajectory, which runs it on every checkpoint and stacks the results into
// one table against step. Each checkpoint is a unit of work.
Command with_series(Command command);

}  // namespace lossland
