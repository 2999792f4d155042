#include "analysis/solvers/operators.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace lossland {
namespace {

// Each piece of a random vector has a stream of its own, so that it can be drawn alone.
constexpr Index kEntriesPerStream = Index{1} << 18;

void fill_piece(View piece, Index first, RandomKey key, Distribution distribution) {
  key.number = key.number * (kMaxElements / kEntriesPerStream) + first / kEntriesPerStream;
  piece.storage->backend.fill_random(piece, key, distribution);
}

Vector random_vector(const Space& space, const RandomKey& key, Distribution distribution) {
  Vector result = space.allocate();
  for (Index first = 0; first < space.size; first += kEntriesPerStream)
    fill_piece(result.edit().part(first, std::min(kEntriesPerStream, space.size - first)), first, key,
               distribution);
  return result;
}

}  // namespace

std::vector<Vector> Counted::multiply(Vectors vectors) const {
  const auto done = static_cast<double>(products_);
  runner_.step(name_, done, expected_ > 0 ? std::max(expected_, done + 1) : 0);
  std::vector<Vector> products = matrix_.multiply(vectors);
  products_ += std::ssize(vectors);
  if (!std::ranges::all_of(products, [](const Vector& product) { return all_finite(product); })) {
    throw NotFinite(
        "the curvature is infinite or NaN at this point: the loss overflows or has no second derivative "
        "here. Try another point, or --precision float64");
  }
  return products;
}

DenseMatrix dense_matrix(const SymmetricOperator& matrix) {
  const Index size = matrix.size();
  DenseMatrix result(size, size);
  for (Index row = 0; row < size;) {
    std::vector<Vector> axes;
    for (Index i = row; i < std::min(size, row + kMaxBlock); ++i)
      axes.push_back(axis_vector(matrix.space(), i));
    for (const Vector& product : matrix.multiply(axes))
      std::ranges::copy(product.to_doubles(), result.row(row++).begin());
  }
  return result;
}

Index block_size(const Space& space, double vectors_each, double memory) {
  return static_cast<Index>(std::clamp<double>(memory / space.bytes(vectors_each), 1, kMaxBlock));
}

Vector axis_vector(const Space& space, Index place) {
  Vector axis = space.zeros();
  space.backend->write(axis.edit().part(place, 1), ConstSpan(std::array{1.0}));
  return axis;
}

Vector random_unit_vector(const Space& space, const RandomKey& key) {
  Vector result = random_vector(space, key, Distribution::normal);
  normalize(result);
  return result;
}

Doubles dots_with_random_unit_vector(const RandomKey& key, Vectors others) {
  const Space space = others.front().space();
  // The products, then the random vector's own squared length.
  Doubles sums(others.size() + 1);
  for (Index first = 0; first < space.size; first += kEntriesPerStream) {
    Vector piece = space.resized(std::min(kEntriesPerStream, space.size - first)).allocate();
    fill_piece(piece.edit(), first, key, Distribution::normal);
    std::vector<Vector> parts;
    for (const Vector& other : others) parts.push_back(other.part(first, piece.size()));
    parts.push_back(piece);
    add_scaled(sums, 1, dots(piece, parts));
  }
  scale(sums, 1 / std::sqrt(sums.back()));
  sums.pop_back();
  return sums;
}

Vector random_signs(const Space& space, const RandomKey& key) {
  return random_vector(space, key, Distribution::signs);
}

void fix_sign(Vector& vector) {
  if (vector.backend().largest(vector.view()) < 0) scale(vector, -1);
}

Doubles project_out(Vector& vector, Vectors basis) {
  const Doubles parts = dots(vector, basis);
  if (!basis.empty()) add_combination(vector, moved(Doubles(parts.size()), -1, parts), basis);
  return parts;
}

}  // namespace lossland
