#pragma once

#include "analysis/solvers/eigenpairs.hpp"

// The outermost eigenvalues without their eigenvectors. The plain Lanczos recurrence finds them in the memory
// of three vectors, and in fewer products than a solver that must restart.
namespace lossland {

inline constexpr double kRecurrenceVectors = 3;

// Lost orthogonality repeats Ritz values, so the recurrence can tell no more than one eigenvalue at each end.
bool recurrence_suffices(const EigenOptions& options);

// The pairs have no vectors. Their residuals are the recurrence's own, which bound the error up to rounding
// even after orthogonality is lost (Paige 1980).
Eigenpairs extreme_eigenvalues(const SymmetricOperator& matrix, const EigenOptions& options, Runner& runner);

}  // namespace lossland
