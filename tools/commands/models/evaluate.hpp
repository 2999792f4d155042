#pragma once

#include "tools/commands/command.hpp"

namespace lossland {

// The loss with its terms, the accuracy, and the norms of the gradient and the parameters.
Outcome evaluation_outcome(const Problem& problem, bool with_test_data);

// Sets "test_samples", "test_loss" and "test_accuracy". The problem must have test data.
void add_test_score(Report& report, const Problem& problem);

}  // namespace lossland
