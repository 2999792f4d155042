#pragma once

#include <algorithm>
#include <cmath>

#include "landscapes/core/dense.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/vectors.hpp"

namespace lossland::testing {

inline DenseMatrix gaussian_matrix(Index rows, Index columns, std::uint64_t seed) {
  DenseMatrix matrix(rows, columns);
  Random(seed, "test matrix").fill_normal(matrix.entries());
  return matrix;
}

// Its spectrum tends to the semicircle.
inline DenseMatrix gaussian_symmetric(Index size, std::uint64_t seed) {
  DenseMatrix matrix = gaussian_matrix(size, size, seed);
  add_scaled(matrix.entries(), 1, transposed(matrix).entries());
  return matrix;
}

inline double largest_difference(ConstSpan a, ConstSpan b) {
  double largest = a.size() == b.size() ? 0 : HUGE_VAL;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    largest = std::isnan(a[i] - b[i]) ? HUGE_VAL : std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

// A matrix that computes in plain doubles. Its products are rounded to the precision of its space.
class PlainOperator : public SymmetricOperator {
 public:
  explicit PlainOperator(Space space) : space_(space) {}

  Space space() const override { return space_; }
  std::vector<Vector> multiply(Vectors vectors) const override {
    std::vector<Vector> products;
    for (const Vector& vector : vectors) products.push_back(space_.upload(times(vector.to_doubles())));
    calls += std::ssize(vectors);
    return products;
  }
  virtual Doubles times(Doubles x) const = 0;

  // Vectors multiplied so far.
  mutable Index calls = 0;

 private:
  Space space_;
};

class Dense final : public PlainOperator {
 public:
  explicit Dense(DenseMatrix matrix)
      : PlainOperator({&host_backend(), matrix.rows()}), matrix_(std::move(matrix)) {}

  Doubles times(Doubles x) const override {
    const DenseMatrix row = DenseMatrix(1, size(), x) * matrix_;
    return {row.entries().begin(), row.entries().end()};
  }

 private:
  DenseMatrix matrix_;
};

// The given eigenvalues, with eigenvectors that a reflection has turned off the axes.
class WithSpectrum final : public PlainOperator {
 public:
  explicit WithSpectrum(Doubles eigenvalues, Precision precision = Precision::float64)
      : PlainOperator({&host_backend(), std::ssize(eigenvalues), precision}),
        eigenvalues_(std::move(eigenvalues)),
        mirror_(eigenvalues_.size()) {
    Random(0, "mirror").fill_normal(mirror_);
    scale(mirror_, 1 / norm(mirror_));
  }

  Doubles times(Doubles x) const override {
    add_scaled(x, -2 * dot(x, mirror_), mirror_);
    double* entry = x.data();
    for (const double eigenvalue : eigenvalues_) *entry++ *= eigenvalue;
    add_scaled(x, -2 * dot(x, mirror_), mirror_);
    return x;
  }

 private:
  Doubles eigenvalues_;
  Doubles mirror_;
};

// `count` values spread evenly over [low, high], then `more`.
inline Doubles spread(Index count, double low, double high, const Doubles& more = {}) {
  Doubles values;
  for (Index i = 0; i < count; ++i)
    values.push_back(std::lerp(low, high, (static_cast<double>(i) + 0.5) / static_cast<double>(count)));
  values.insert(values.end(), more.begin(), more.end());
  return values;
}

}  // namespace lossland::testing
