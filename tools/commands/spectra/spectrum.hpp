#pragma once

#include "analysis/spectra/spectrum.hpp"
#include "tools/commands/spectra/curvature.hpp"

namespace lossland {

Outcome spectrum_outcome(Spectrum spectrum, const SpectrumOptions& options, const FreeProblem& free);

}  // namespace lossland
