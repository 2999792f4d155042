#pragma once

#include "analysis/solvers/lanczos.hpp"
#include "landscapes/core/dense.hpp"

namespace lossland {

// The Lanczos factorisation AV = VT + fe', with the orthonormal basis V kept. The caller decides when to stop
// and what to keep. Beside V it holds f and, during a step, one product.
class Krylov {
 public:
  // Takes the first step. V has the precision of `start`.
  Krylov(const SymmetricOperator& matrix, Vector start);

  const Tridiagonal& tridiagonal() const { return t_; }
  Vectors basis() const { return basis_; }
  // Adds one vector, with one product. f is not 0.
  void extend() { step(t_.off_diagonal.back()); }
  // Drops these Ritz values by implicit QR steps, in place.
  void restart(ConstSpan shifts);
  // Ends the factorisation, and returns Vc for each row c. They take the place of V in memory.
  std::vector<Vector> take_combinations(const DenseMatrix& rows);

 private:
  void step(double length);
  double orthogonalize();
  void recombine(const DenseMatrix& rows);

  const SymmetricOperator& matrix_;
  std::vector<Vector> basis_;
  Tridiagonal t_;
  Vector residual_;
};

}  // namespace lossland
