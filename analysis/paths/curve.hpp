#pragma once

#include <vector>

#include "landscapes/backends/vector.hpp"

namespace lossland {

enum class CurveKind { bezier, chain };

// A path from the first of its points, at t = 0, to the last, at t = 1. Those between are its bends: the
// control points of a Bezier curve, or the corners of a chain of straight pieces.
struct Curve {
  CurveKind kind = CurveKind::bezier;
  std::vector<Vector> points;

  // The straight line, with evenly spaced bends.
  static Curve straight(CurveKind kind, const Vector& start, const Vector& end, Index bends);

  Index bends() const { return std::ssize(points) - 2; }
  // How much of each point there is in at(t).
  Doubles shares(double t) const;
  Vector at(double t) const { return combination(shares(t), points); }
};

}  // namespace lossland
