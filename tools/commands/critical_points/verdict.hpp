#pragma once

#include "analysis/critical_points/classify.hpp"
#include "tools/commands/spectra/curvature.hpp"

namespace lossland {

Outcome classification_outcome(Classification result, const FreeProblem& problem, bool with_vectors);

}  // namespace lossland
