#pragma once

#include <vector>

#include "landscapes/core/doubles.hpp"

namespace lossland {

// The mean of one quantity over several Markov chains, and how far it can be trusted.
struct ChainMean {
  double value = 0;
  // The larger of two standard errors: that from the autocorrelation, and that from the chains' own means.
  double error = 0;
  // The split R-hat of Gelman et al. It is near 1 if all halves of all chains look alike.
  double r_hat = 1;
  // So many independent entries would give the same error.
  double effective_size = 0;
  // The mean of the chains' second halves less that of their first halves.
  double drift = 0;
  double drift_error = 0;
};

// The chains have equal lengths, of 8 entries at least.
ChainMean chain_mean(const std::vector<Doubles>& chains);

}  // namespace lossland
