#pragma once

#include <span>

#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// The Walsh-Hadamard transform in place, unscaled: out[i] = sum over j of (-1)^popcount(i & j) x[j].
// `values` interleaves `ways` sequences, each transformed by itself. Both sizes are powers of two.
void hadamard(std::span<float> values, Index ways = 1);
void hadamard(std::span<double> values, Index ways = 1);

}  // namespace lossland::cpu
