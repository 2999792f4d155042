#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "landscapes/backends/vector.hpp"

namespace lossland {

// An orthonormal basis B of one tangent space, never formed as a matrix.
class TangentBasis {
 public:
  virtual ~TangentBasis() = default;
  // Bz
  virtual Doubles vector(ConstSpan coordinates) const = 0;
  // B'v
  virtual Doubles coordinates(ConstSpan vector) const = 0;
};

// A vector and its rate of change along some path. An empty `rate` is not asked for, and not computed.
struct Moving {
  Doubles value;
  Doubles rate;
};

// A set that a parameter vector is confined to, with the metric of the space around it. Points and tangent
// vectors have size() entries; a frame is an N x P matrix, row by row. It is immutable, and
// computes on the host in double.
class Manifold {
 public:
  virtual ~Manifold() = default;

  // As make_manifold() reads it.
  virtual std::string name() const = 0;
  virtual Index size() const = 0;
  // Of a tangent space.
  virtual Index dimension() const = 0;
  bool is_euclidean() const { return dimension() == size(); }

  virtual double distance(ConstSpan anywhere) const = 0;
  // Not finite where no point is nearest, such as at the centre of the sphere.
  virtual Doubles nearest(ConstSpan anywhere) const = 0;

  // Another vector that stands for the same point, as XQ does for X on a Grassmannian; empty if none does.
  virtual Doubles equivalent(ConstSpan /*point*/) const { return {}; }

  // Onto the tangent space. It turns a gradient into the Riemannian one, and transports a tangent vector of
  // a nearby point to this one.
  virtual void project(ConstSpan point, Span vector) const = 0;
  virtual std::unique_ptr<TangentBasis> basis(ConstSpan point) const = 0;

  // The exponential map: the end of the geodesic that leaves `point` with this velocity.
  Doubles exp(ConstSpan point, ConstSpan tangent) const;
  virtual Moving exp(ConstSpan point, const Moving& tangent) const = 0;
  // The gradient of f(exp(point, v)) by v, given that of f at exp(point, v). It is yet to be projected.
  // Its rate is a Hessian product; at v = 0, that of the Riemannian Hessian with its curvature term.
  virtual Moving pull_back(ConstSpan point, const Moving& tangent, const Moving& gradient) const = 0;
};
using ManifoldPtr = std::shared_ptr<const Manifold>;

// "euclidean" (or empty), "sphere" (of radius 1), "stiefel:NxP" or "grassmann:NxP", for vectors of `size`
// entries. Refuses other names and shapes that do not fit.
ManifoldPtr make_manifold(std::string_view name, Index size);

// Whether there is a manifold, other than Euclidean space.
inline bool is_curved(const ManifoldPtr& manifold) { return manifold && !manifold->is_euclidean(); }

// Manifold::project() and Manifold::exp() for parameter vectors. Where nothing is curved, they stay on their
// device.
void project(const ManifoldPtr& manifold, const Vector& point, Vector& vector);
void follow_geodesic(const ManifoldPtr& manifold, Vector& point, const Vector& tangent);

// `point` with its rounding errors removed. Refuses one further than 1e-6 away, and gives the distance.
Doubles require_on_manifold(const Manifold& manifold, ConstSpan point);

}  // namespace lossland
