#pragma once

#include <memory>

#include "landscapes/landscape.hpp"
#include "landscapes/wrappers/manifold.hpp"

namespace lossland {

// A landscape on a manifold as an ordinary one: z -> f(exp_x(Bz)), with B an orthonormal basis of the
// tangent space at the centre x. Normal directions do not exist in it. Lines through origin() are
// geodesics, and the gradient and Hessian there are the Riemannian ones. Elsewhere they are the exact
// derivatives of the map above, so a solver may move freely; take a new chart where it ends.
//
// In Euclidean space landscape() is f itself and origin() is x, so callers need not tell the cases apart.
class Chart {
 public:
  // `centre` lies on the manifold. A null manifold is Euclidean space. Refuses a function that tells
  // equivalent() points apart.
  Chart(LandscapePtr landscape, ManifoldPtr manifold, Vector centre);

  const LandscapePtr& landscape() const { return landscape_; }
  const Vector& origin() const { return origin_; }

  // A point of landscape() as a point of f.
  Vector point(const Vector& z) const;
  // A direction of landscape() as a tangent vector at the centre, and any vector's tangent part back.
  Vector vector(const Vector& direction) const;
  Vector coordinates(const Vector& vector) const;

  struct Map;

 private:
  // Null in Euclidean space.
  std::shared_ptr<const Map> map_;
  LandscapePtr landscape_;
  Vector origin_;
};

}  // namespace lossland
