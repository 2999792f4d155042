#pragma once

#include <cstdint>
#include <memory>

#include "landscapes/landscape.hpp"

namespace lossland {

// The dimensions that a kind of subspace can have, and what it costs.
struct SubspaceLimits {
  // Structure-aware subspaces spend one dimension on each layer, and need one more to move at all.
  Index least = 1;
  // Above this, the entries of a dense or sparse matrix are drawn again for each product, which is slow.
  Index most_practical = 1;
  // What P keeps for each dimension, beyond O(D).
  Index bytes_per_dimension = 0;
};
SubspaceLimits subspace_limits(const Layout& layout, ProjectionKind kind);

// w(z) = origin + P z, for a random P (Li et al. 2018).
//
// A structure-aware one (Aghajanyan et al. 2020) ends z with a number s for each layer, and multiplies that
// layer's part of a Fastfood P z by 1 + s. May be called concurrently.
class Subspace {
 public:
  // Refuses a dimension below subspace_limits().least or above the layout's size.
  Subspace(const Layout& layout, Vector origin, ProjectionKind kind, Index dimension, std::uint64_t seed);

  Index dimension() const { return dimension_; }
  Index size() const { return origin_.size(); }
  bool is_affine() const { return pieces_.empty(); }

  // w(z)
  Vector lift(ConstSpan z, Precision precision) const;
  // J v and J'g, with J the Jacobian of w at z.
  Vector push(ConstSpan z, ConstSpan v, Precision precision) const;
  Doubles pull(ConstSpan z, const Vector& g) const;

 private:
  // A tensor, and the place of its layer's scale in z.
  struct Piece {
    Index offset, size, scale;
  };

  // Multiplies each layer's part of a vector by 1 + its scale in z.
  Vector with_scales(Vector vector, ConstSpan z) const;

  Vector origin_;
  Index dimension_;
  Index columns_;
  std::vector<Piece> pieces_;
  std::unique_ptr<Projection> projection_;
};

// The loss of `whole` at w(z), as a function of z. Its one tensor is named "z".
LandscapePtr make_subspace_landscape(LandscapePtr whole, std::shared_ptr<const Subspace> subspace);

}  // namespace lossland
