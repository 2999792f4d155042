#pragma once

#include <memory>

#include "analysis/solvers/lanczos.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// The Lanczos factorisation AV = VT + fe', with the orthonormal basis V kept. The caller decides when to stop
// and what to keep.
class Krylov {
 public:
  virtual ~Krylov() = default;

  virtual Tridiagonal tridiagonal() const = 0;
  // One more vector and one product. f is not 0.
  virtual void extend() = 0;
  // Drops these Ritz values by implicit QR steps, in place.
  virtual void restart(ConstSpan shifts) = 0;
  // Vc
  virtual Vector combination(ConstSpan coefficients) const = 0;
  // V'x for an x that is `piece` from `first` on, and 0 elsewhere.
  virtual Vector coordinates_of_piece(Index first, ConstSpan piece) const = 0;

  // Ends the factorisation: V becomes Vc for each of these orthonormal c, and all else is freed.
  virtual void keep_only(const std::vector<ConstSpan>& coefficients) = 0;
  // Removes from x its parts along V.
  virtual void project_out(Span x) const = 0;
};

// Takes the first step. V is stored in the type `storage`; all arithmetic is in double.
std::unique_ptr<Krylov> start_krylov(const SymmetricOperator& matrix, Vector start, Precision storage);

// The bytes for each entry of a vector that a step takes beside V.
Index krylov_step_bytes(Precision storage, bool takes_floats);

}  // namespace lossland
