#pragma once

#include "analysis/sampling/chain.hpp"

namespace lossland {

// The position, the proposal, their two gradients, the momentum, and one for arithmetic.
inline constexpr double kHamiltonianVectors = 6;

// Hamiltonian Monte Carlo on all samples. Its acceptance test makes it exact at any step. `center_loss` is
// L(center). With `adapts_step` false, only the length of the trajectories is adapted.
Sampler hamiltonian_sampler(const Posterior& posterior, double center_loss, bool adapts_step);

}  // namespace lossland
