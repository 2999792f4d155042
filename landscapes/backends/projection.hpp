#pragma once

#include "landscapes/backends/vector.hpp"

namespace lossland {

enum class ProjectionKind {
  // Stacked blocks H G Pi H B: Hadamard, Gaussian diagonal, permutation, Hadamard, signs. It takes O(rows)
  // memory and O(rows log columns) time.
  fastfood,
  // Independent normal entries, rounded to a byte each.
  dense,
  // About sqrt(rows) normal entries in each column.
  sparse,
  // The matrix is Fastfood's. A subspace adds a scale for each layer.
  structure_aware,
};

inline constexpr Index kProjectionCacheBytes = Index{1} << 30;

struct ProjectionOptions {
  ProjectionKind kind = ProjectionKind::fastfood;
  // rows >= columns >= 1
  Index rows = 1;
  Index columns = 1;
  std::uint64_t seed = 0;
  // A dense or sparse matrix keeps so much of its entries, and draws the others again for each product.
  Index cache_bytes = kProjectionCacheBytes;
};

// A random matrix P, known by its products. Its squared column norms average 1 over seeds. It depends on the
// seed and the sizes alone, and is the same on every backend.
//
// One more column leaves the others as they were (for Fastfood, unless it passes a power of two), so that
// one seed's subspaces of neighbouring dimensions are nested. It may be called concurrently.
class Projection {
 public:
  virtual ~Projection() = default;
  // origin + P z, computed in this precision. An empty origin is zero.
  virtual Vector lift(ConstSpan z, const Vector& origin, Precision precision) const = 0;
  // P'g, computed in the precision of g.
  virtual Doubles adjoint(const Vector& g) const = 0;
};

// What a matrix keeps for each column, beyond O(rows).
Index projection_column_bytes(ProjectionKind kind, Index rows);

}  // namespace lossland
