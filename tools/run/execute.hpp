#pragma once

#include <iosfwd>

#include "tools/commands/command.hpp"
#include "tools/problem/pretrained.hpp"

namespace lossland {

// Loads, runs, writes and prints. Returns kDone or kNotConverged, and throws anything else. `ranks` may be
// null.
int execute(const Command& command, Settings settings, std::ostream& out, std::ostream& err, Ranks* ranks,
            const PretrainedOpener& opener = {});

}  // namespace lossland
