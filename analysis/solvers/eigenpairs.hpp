#pragma once

#include <cstdint>
#include <vector>

#include "analysis/runner.hpp"
#include "analysis/solvers/operators.hpp"
#include "landscapes/core/dense.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// The residual, relative to the matrix's norm, that is worth its products in this precision.
constexpr double default_eigen_tolerance(Precision precision) {
  return precision == Precision::float32 ? 1e-4 : 1e-6;
}

struct Eigenpairs;

// Spectra's SymEigsSolver keeps its basis on the host in float64, and takes one end at a time.
enum class EigenSolver { lanczos, spectra };

struct EigenOptions {
  // Counts above the dimension are cut to it.
  Index top = 1;
  Index bottom = 0;
  // A pair has converged when its residual is at most tolerance |A|.
  double tolerance = default_eigen_tolerance(Precision::float32);
  // Of every kind, the checks included.
  Index max_products = 2000;
  // Bytes for the solver's vectors and the result. With less it restarts more often, down to a minimum.
  Index memory = Index{2} << 30;
  std::uint64_t seed = 0;
  // A warm start, such as the sum of the wanted eigenvectors of a nearby matrix. Some noise is added.
  Vector start;
  // An earlier search's result for the same matrix. It is returned if it suffices, and else is the warm
  // start.
  const Eigenpairs* known = nullptr;
  EigenSolver solver = EigenSolver::lanczos;
  // Otherwise the pairs may come without vectors, which saves most of the memory.
  bool needs_vectors = true;
};

struct Eigenpair {
  double value = 0;
  // |Av - value v|, from a product of its own, plus the error of that product. Some eigenvalue is at most
  // this far from `value`.
  double residual = 0;
  // Of length 1, with its largest entry positive.
  Vector vector;
};

struct Eigenpairs {
  // Descending, with repeats.
  std::vector<Eigenpair> top;
  // Ascending, with repeats.
  std::vector<Eigenpair> bottom;
  // Every eigenvalue, ascending, if the matrix was small enough to be formed.
  Doubles all;
  // |A|, estimated from below.
  double norm = 0;
  // The most negative Ritz value that the search saw, or 0. Some eigenvalue is at least as negative.
  double lowest = 0;
  // As SymmetricOperator::error().
  double product_error = 0;
  Index products = 0;
  bool converged = false;
};

// The eigenpairs at the two ends of the spectrum, from one Lanczos run and a search for the repeats that
// such a run cannot see. Out of products, it returns what it has, which may be fewer pairs than wanted.
// Throws NotFinite if a product is not finite.
Eigenpairs extreme_eigenpairs(const SymmetricOperator& matrix, const EigenOptions& options, Runner& runner);

// The bytes that it takes at least, whatever EigenOptions::memory says, and those beyond which more change
// nothing.
struct EigenMemory {
  double least = 0;
  double ample = 0;
};
EigenMemory eigen_memory(const Space& space, const EigenOptions& options);
// The bytes of the pairs that it returns.
double eigenvector_bytes(const Space& space, const EigenOptions& options);

// The pairs from the whole matrix, as dense_matrix(source) gives it, and its eigensystem.
Eigenpairs extreme_eigenpairs(const SymmetricOperator& source, const DenseMatrix& matrix,
                              const Eigensystem& system, const EigenOptions& options);

// The values alone.
Doubles values_of(const std::vector<Eigenpair>& pairs);

// A warm start from which these pairs are soon found again.
Vector sum_of_vectors(const Eigenpairs& pairs);

}  // namespace lossland
