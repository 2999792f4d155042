#include "analysis/slices/trajectory.hpp"

#include <algorithm>
#include <numeric>

#include "analysis/solvers/operators.hpp"
#include "landscapes/core/dense.hpp"

namespace lossland {
namespace {

constexpr Index kMaxPoints = 512;
// A Gram matrix holds squares, so it resolves no smaller share of the variance.
constexpr double kLeastShare = 1e-13;

// Removes from `vector` its parts along `basis` (orthonormal or zero), and returns them.
Doubles orthogonalise(Vector& vector, Vectors basis) {
  const Doubles parts = project_out(vector, basis);
  // The second pass removes what rounding left of the first.
  return moved(parts, 1, project_out(vector, basis));
}

// The lower triangle of the inner products, row by row. Each block of rows is held while the points before
// it stream past. The blocks are no units of work, because their size follows the memory.
Doubles inner_products(const Trajectory& path, Index block, Runner& runner) {
  Doubles products(path.size * (path.size + 1) / 2);
  for (Index first = 0; first < path.size; first += block) {
    const Index end = std::min(path.size, first + block);
    std::vector<Vector> held;
    for (Index i = first; i < end; ++i) held.push_back(path.point(i));
    for (Index j = 0; j < end; ++j) {
      runner.step("principal axes", static_cast<double>(first * first + j * (end - first) * 2) / 2,
                  static_cast<double>(path.size * (path.size + block)) / 2);
      const Vector other = j < first ? path.point(j) : held[j - first];
      for (Index i = std::max(first, j); i < end; ++i)
        products[i * (i + 1) / 2 + j] = dot(held[i - first], other);
    }
  }
  return products;
}

// The inner products of the points less their mean.
DenseMatrix centred_gram(const Doubles& triangle, Index count) {
  DenseMatrix gram(count, count);
  Doubles means(count);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) {
      gram(i, j) = triangle[std::max(i, j) * (std::max(i, j) + 1) / 2 + std::min(i, j)];
      means[i] += gram(i, j) / static_cast<double>(count);
    }
  }
  const double mean = std::accumulate(means.begin(), means.end(), 0.0) / static_cast<double>(count);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) gram(i, j) += mean - means[i] - means[j];
  }
  return gram;
}

}  // namespace

PrincipalAxes principal_axes(const Trajectory& path, const PrincipalOptions& options, Runner& runner) {
  // Offsets from a point of the path keep the digits that a far origin would cancel.
  const Vector last = path.point(path.size - 1);
  const Index count = std::min(path.size, kMaxPoints);
  const Trajectory offsets{count, [&](Index i) {
                             Vector point = path.point(i * (path.size - 1) / std::max<Index>(count - 1, 1));
                             add_scaled(point, -1, last);
                             return point;
                           }};
  const Index fitting = options.memory / static_cast<Index>(last.space().bytes() + 1);
  const Index block = std::max<Index>(1, std::min(fitting, count / 4));
  const DenseMatrix gram = centred_gram(inner_products(offsets, block, runner), count);
  const Eigensystem system = symmetric_eigensystem(gram);
  double variance = 0;
  for (Index i = 0; i < count; ++i) variance += gram(i, i);

  PrincipalAxes axes{std::vector(options.rank, last.space().zeros()), Doubles(options.rank)};
  Index rank = 0;
  while (rank < std::min(options.rank, count) && system.values[count - 1 - rank] > kLeastShare * variance)
    ++rank;
  for (Index i = 0; i < count; ++i) {
    const Vector offset = offsets.point(i);
    for (Index k = 0; k < rank; ++k) add_scaled(axes.directions[k], system.vectors(count - 1 - k, i), offset);
  }
  for (Index k = 0; k < rank; ++k) {
    const ConstSpan along = system.vectors.row(count - 1 - k);
    orthogonalise(axes.directions[k], std::span(axes.directions).first(k));
    scale(axes.directions[k], (along.back() < along.front() ? -1 : 1) / norm(axes.directions[k]));
    axes.explained[k] = std::min(1.0, system.values[count - 1 - k] / variance);
  }
  return axes;
}

std::vector<Vector> orthonormalised(std::vector<Vector> directions) {
  for (std::size_t k = 0; k < directions.size(); ++k) {
    const double length = norm(directions[k]);
    orthogonalise(directions[k], std::span(directions).first(k));
    const double rest = norm(directions[k]);
    scale(directions[k],
          rest > (directions[k].precision() == Precision::float32 ? 1e-6 : 1e-10) * length ? 1 / rest : 0);
  }
  return directions;
}

Projector::Projector(const Vector& origin, const std::vector<Vector>& directions)
    : origin_(origin), basis_(orthonormalised(directions)) {
  for (std::size_t k = 0; k < directions.size(); ++k) {
    Doubles& factors = factors_.emplace_back();
    for (std::size_t j = 0; j <= k; ++j) factors.push_back(dot(directions[k], basis_[j]));
  }
}

Projected Projector::project(const Vector& point) const {
  Vector rest = moved(point, -1, origin_);
  Doubles coordinates = orthogonalise(rest, basis_);
  for (Index k = std::ssize(basis_) - 1; k >= 0; --k) {
    coordinates[k] = factors_[k][k] == 0 ? 0 : coordinates[k] / factors_[k][k];
    for (Index j = 0; j < k; ++j) coordinates[j] -= coordinates[k] * factors_[k][j];
  }
  return {std::move(coordinates), norm(rest)};
}

}  // namespace lossland
