#pragma once

#include "tools/commands/command.hpp"

namespace lossland {

// The loss with its terms, the accuracy, and the norms of the gradient and the parameters.
Outcome evaluation_outcome(const Problem& problem, bool with_test_data);

}  // namespace lossland
