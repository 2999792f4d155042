#pragma once

#include "analysis/solvers/eigenpairs.hpp"

namespace lossland {

// The size of Spectra's basis for a few pairs.
inline constexpr Index kSpectraBasis = 20;

struct SpectraOptions {
  Index count = 1;
  // +1 for the largest eigenvalues, and -1 for the smallest.
  int sign = 1;
  // |A|, roughly. The tolerance is relative to it.
  double norm = 1;
  double tolerance = 0;
  // The most vectors in the basis.
  Index capacity = 0;
  // At least 1.
  Index max_products = 0;
};

struct SpectraResult {
  // In the space of the start. Out of products, they are the best so far. There is at least one.
  std::vector<Eigenpair> pairs;
  bool converged = false;
};

// The pairs at one end, by Spectra's SymEigsSolver. `start` has length 1. If it is an eigenvector, it is the
// only pair returned.
SpectraResult solve_with_spectra(const SymmetricOperator& matrix, const Vector& start,
                                 const SpectraOptions& options);

}  // namespace lossland
