#include "analysis/paths/curve.hpp"

#include <algorithm>
#include <cmath>

namespace lossland {

Curve Curve::straight(CurveKind kind, const Vector& start, const Vector& end, Index bends) {
  const Curve line{kind, {start, end}};
  Curve curve{kind, {start}};
  for (Index bend = 1; bend <= bends; ++bend)
    curve.points.push_back(line.at(static_cast<double>(bend) / static_cast<double>(bends + 1)));
  curve.points.push_back(end);
  return curve;
}

Doubles Curve::shares(double t) const {
  const Index pieces = bends() + 1;
  Doubles shares(pieces + 1);
  if (kind == CurveKind::chain) {
    for (Index k = 0; k <= pieces; ++k)
      shares[k] = std::max(0.0, 1 - std::abs(t * static_cast<double>(pieces) - static_cast<double>(k)));
    return shares;
  }
  // The Bernstein polynomials, each degree from the one before.
  shares[0] = 1;
  for (Index degree = 1; degree <= pieces; ++degree)
    for (Index k = degree; k >= 0; --k) shares[k] = (1 - t) * shares[k] + (k > 0 ? t * shares[k - 1] : 0);
  return shares;
}

}  // namespace lossland
