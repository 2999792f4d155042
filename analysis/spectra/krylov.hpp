#pragma once

#include <memory>

#include "analysis/spectra/lanczos.hpp"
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
  // Removes from x its parts along Vc, for some orthonormal c.
  virtual void project_out(Span x, const std::vector<ConstSpan>& coefficients) const = 0;
};

// Takes the first step. V is stored in the type `storage`; all arithmetic is in double.
std::unique_ptr<Krylov> start_krylov(const SymmetricOperator& matrix, Vector start, Precision storage);

// The most columns of V that keep within `memory` bytes.
Index krylov_capacity(Index size, Precision storage, Index memory);

}  // namespace lossland
