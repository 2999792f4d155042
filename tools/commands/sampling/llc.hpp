#pragma once

#include "tools/commands/command.hpp"

namespace lossland {

// What the command finds with none of its options given.
Outcome usual_llc_outcome(const Problem& problem, Runner& runner);
Needs usual_llc_needs(const Problem& problem);

}  // namespace lossland
