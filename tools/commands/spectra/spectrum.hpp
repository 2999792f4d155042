#pragma once

#include "analysis/spectra/spectrum.hpp"
#include "tools/commands/spectra/curvature.hpp"

namespace lossland {

// Says why training descends another loss than the problem's: "dropout", "only" or "batch-norm". It is empty
// if training sees this loss. BatchNorm is named only where with_batch_norm(batch) would be enough.
std::optional<std::string> unlike_training(const Problem& problem);

Outcome spectrum_outcome(Spectrum spectrum, const SpectrumOptions& options, const FreeProblem& free,
                         bool with_vectors);

}  // namespace lossland
