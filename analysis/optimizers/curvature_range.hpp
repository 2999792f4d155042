#pragma once

#include "landscapes/landscape.hpp"
#include "landscapes/wrappers/manifold.hpp"

namespace lossland {

// The ends of the Riemannian Hessian's spectrum, from at most 100 products.
// Each estimate lies within the true range; both are 0 where the Hessian is not finite.
struct CurvatureRange {
  double lowest = 0;
  double highest = 0;

  double norm() const { return highest > -lowest ? highest : -lowest; }
};

inline constexpr Index kRangeMemory = Index{16} << 20;

// `memory` is that of EigenOptions.
CurvatureRange curvature_range(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                               const Vector& point, Index memory = kRangeMemory);

}  // namespace lossland
