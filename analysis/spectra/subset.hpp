#pragma once

#include "analysis/runner.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// The half is only compared with the whole, to a few percent.
inline constexpr double kHalfTolerance = 1e-3;

// An eigenvalue has settled if its standard error and its change on half the samples are below this share.
inline constexpr double kSettledShare = 0.05;

// One entry for each pair of one end.
struct SubsetEnd {
  // The spread of v'Av over groups of samples, which is the eigenvalue's to first order.
  Doubles error;
  // The eigenvalue on a random half of the samples. Its bias is about twice that on all of them.
  Doubles half;
};

struct SubsetCheck {
  SubsetEnd top;
  SubsetEnd bottom;
  bool settled = false;
  // One pass over the groups counts as one.
  Index products = 0;
  bool converged = false;
};

// How far `pairs`, found on the landscape's samples, may be from those of the data they were drawn from.
// Needs two samples, and three products for each pair. `options` gives tolerance, products, memory and seed.
SubsetCheck check_subset(const Landscape& landscape, const Vector& point, Matrix matrix,
                         const Eigenpairs& pairs, const EigenOptions& options, Runner& runner);

}  // namespace lossland
