#pragma once

#include "analysis/paths/connect.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// What the options of `connect` ask for, without the landscapes.
ConnectOptions connect_options(const Settings& settings, const Problem& problem);
Outcome connection_outcome(Connection found, const Problem& problem);

// `analyze --to`: the straight, aligned, repaired and curved paths, at sizes that fit the budget.
Outcome compare_basins(const Context& context);
Needs basins_needs(const Context& context);

}  // namespace lossland
