#pragma once

#include <cmath>

#include "analysis/sampling/ensemble.hpp"

// What an epoch of draws says of the learning coefficient, and whether to believe it.
namespace lossland {

// Why an estimate cannot be trusted.
enum class ChainFault {
  none,
  // The loss ran away upwards, or stopped being a number.
  diverged,
  // The chains found lower losses than the center's, so the center is not a minimum.
  sank,
  // Hardly a proposal was accepted.
  stuck,
  // The step's bias is a large part of the estimate.
  biased,
  // The loss, or the distance from the center, was still changing.
  drifting,
  // The chains disagree, or hold too few independent draws.
  unmixed,
};

// What is known of the chains besides the epoch itself.
struct History {
  const Posterior& posterior;
  // The rounding error of a rise.
  double rounding = 0;
  // Each rise is taken on all samples.
  bool has_exact_losses = false;
  // The step was not given. It can then be shortened, and its bias is taken off the estimate.
  bool tunes_step = false;
  // The sum of Draw::diffusion before the epoch.
  double diffusion = 0;
};

struct Assessment {
  // These two are as in Llc.
  double value = NAN, error = NAN;
  double bias = NAN;
  // That of the chain with the lowest.
  double acceptance = 1;
  ChainMean rise{NAN, NAN, NAN, NAN};
  ChainFault fault = ChainFault::none;
  // More draws would change nothing of importance.
  bool is_final = false;
  // Otherwise, the next epoch should be this many times as long.
  double growth = 2;
};

Assessment assess(const Epoch& epoch, const History& history);

}  // namespace lossland
