#pragma once

#include <vector>

#include "analysis/optimizers/settings.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

inline constexpr Index kNetworkRaceSteps = 100;
inline constexpr Index kRaceGrid = 81;
inline constexpr Index kNetworkRaceGrid = 21;
inline constexpr Index kTrackSamples = 2048;

// `own`, then --schedule and one option for each coefficient.
Options with_optimizer_options(Options own);

// Those that --optimizer lists, with the coefficients that the other options give.
std::vector<OptimizerSettings> optimizers_of(const Settings& settings);

// --steps and --grid of `optimize`, and --track-samples of `train`, or their defaults.
Index race_steps(const Settings& settings, const Problem& problem);
Index race_grid(const Settings& settings, const Problem& problem);
Index track_samples(const Settings& settings, const Problem& problem);

// Says so if --weight-decay is used where PyTorch's decoupled decay may have been meant.
void note_weight_decay(const Context& context, const std::vector<OptimizerSettings>& optimizers);

}  // namespace lossland
