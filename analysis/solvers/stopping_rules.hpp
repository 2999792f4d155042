#pragma once

#include <cmath>

#include "landscapes/core/shape.hpp"

// When a Lanczos run has found an extreme eigenvalue.
namespace lossland {

// A start that is almost an eigenvector has a small residual before an outlier has had time to show.
inline constexpr Index kLeastSteps = 8;
// So many steps bring out any eigenvalue that lies 1e-3 |A| beyond the rest.
inline constexpr Index kAmpleSteps = 200;
// The estimated residual stops this far below the tolerance, to leave room for rounding in the true one.
inline constexpr double kHeadroom = 0.9;

// A Ritz vector that stands for m close eigenvalues, such as a network's zeros, holds sqrt(m) times as much
// of the random start as one eigenvector. A lone eigenvalue beyond them adds that much less to its residual,
// which must therefore be sqrt(m) times smaller to say as much. `part` is its inner product with that start.
inline bool hides_outliers(double residual, double part, Index size, double resolution) {
  // One eigenvector's part of a random unit vector is almost never this many times 1 / sqrt(size).
  constexpr double kCrowded = 4;
  const double crowd = std::abs(part) * std::sqrt(static_cast<double>(size));
  return crowd > kCrowded && residual * crowd > resolution;
}

}  // namespace lossland
