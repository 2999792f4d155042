#pragma once

#include <cstdint>
#include <memory>

#include "landscapes/core/reals.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// A random matrix P with `rows` >= `columns` >= 1, known by its products. Its squared column norms average 1
// over seeds. It depends on the seed and the sizes alone; `precision` only chooses the arithmetic.
//
// One more column leaves the others as they were (for Fastfood, unless it passes a power of two), so that
// one seed's subspaces of neighbouring dimensions are nested. May be called concurrently.
class Projection {
 public:
  virtual ~Projection() = default;
  // out = origin + P z. An empty origin is zero.
  virtual void lift(ConstSpan z, ConstSpan origin, Reals out, Precision precision) const = 0;
  // out = P' g.
  virtual void adjoint(ConstReals g, Span out, Precision precision) const = 0;
};

// Stacked blocks H G Pi H B: Hadamard, Gaussian diagonal, permutation, Hadamard, signs. Takes O(rows) memory
// and O(rows log columns) time.
std::unique_ptr<Projection> make_fastfood(Index rows, Index columns, std::uint64_t seed);

// These two keep up to `cache_bytes` of their entries, and draw the others again for each product.
inline constexpr Index kProjectionCacheBytes = Index{1} << 30;

// Independent normal entries, rounded to a byte each.
std::unique_ptr<Projection> make_dense_projection(Index rows, Index columns, std::uint64_t seed,
                                                  Index cache_bytes = kProjectionCacheBytes);
// About sqrt(rows) normal entries in each column.
std::unique_ptr<Projection> make_sparse_projection(Index rows, Index columns, std::uint64_t seed,
                                                   Index cache_bytes = kProjectionCacheBytes);

// What one column of each takes.
Index dense_column_bytes(Index rows);
Index sparse_column_bytes(Index rows);

}  // namespace lossland
