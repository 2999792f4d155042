#pragma once

#include <functional>
#include <vector>

#include "analysis/runner.hpp"

namespace lossland {

// A sequence of points that need not fit in memory together. `point` may be called concurrently, and more
// than once for the same number.
struct Trajectory {
  Index size = 0;
  std::function<Vector(Index)> point;
};

struct PrincipalOptions {
  Index rank = 2;
  // Bytes of points held at a time; never more than a quarter of a long path. Does not change the result.
  Index memory = Index{1} << 28;
};

struct PrincipalAxes {
  // Orthonormal, by falling variance, signed so that the path's last point lies beyond its first. An axis
  // along which the path does not move is all zeros.
  std::vector<Vector> directions;
  // Each direction's share of the variance of the points about their mean.
  Doubles explained;
};

// The principal components of the path's points, which must be finite. A path of more than 512 points is
// represented by 512 evenly spaced ones.
PrincipalAxes principal_axes(const Trajectory& path, const PrincipalOptions& options, Runner& runner);

// Gram-Schmidt. A direction in the span of those before it becomes zero.
std::vector<Vector> orthonormalised(std::vector<Vector> directions);

struct Projected {
  // Of the nearest point of the plane, one per direction.
  Doubles coordinates;
  double distance = 0;
};

// Orthogonal projection onto origin + a d1 + b d2 + ... The directions need not be orthogonal; one that is
// zero, or lies in the span of those before it, gets coordinate 0.
class Projector {
 public:
  Projector(const Vector& origin, const std::vector<Vector>& directions);
  Projected project(const Vector& point) const;

 private:
  Vector origin_;
  // directions[k] = sum over j <= k of factors_[k][j] basis_[j]
  std::vector<Vector> basis_;
  std::vector<Doubles> factors_;
};

}  // namespace lossland
