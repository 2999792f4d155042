#pragma once

#include "analysis/solvers/eigenpairs.hpp"
#include "analysis/statistics.hpp"

namespace lossland {

inline constexpr Index kSpreadProducts = 8;

// The largest eigenvalue in size over the root mean square of all n, sqrt(n) |A|_2 / |A|_F. Unlike the
// condition number, it exists for every matrix but 0, which gives NaN.
// It takes kSpreadProducts products, or none if `pairs` holds all eigenvalues.
Estimate estimate_spread(const SymmetricOperator& matrix, const Eigenpairs& pairs, std::uint64_t seed,
                         Runner& runner);

}  // namespace lossland
