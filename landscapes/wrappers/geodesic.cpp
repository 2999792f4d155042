#include "landscapes/wrappers/geodesic.hpp"

#include <algorithm>
#include <cmath>

namespace lossland {
namespace {

// A matrix with its rate of change, which is empty if it is zero. Arithmetic follows the product rule.
struct Dual {
  DenseMatrix value;
  DenseMatrix rate;

  bool moves() const { return rate.rows() > 0; }
};

void accumulate(DenseMatrix& total, DenseMatrix term) {
  if (total.rows() == 0) {
    total = std::move(term);
  } else if (term.rows() > 0) {
    add_scaled(total.entries(), 1, term.entries());
  }
}

Dual operator+(Dual a, Dual b) {
  accumulate(a.value, std::move(b.value));
  accumulate(a.rate, std::move(b.rate));
  return a;
}

Dual operator*(double factor, Dual a) {
  scale(a.value.entries(), factor);
  scale(a.rate.entries(), factor);
  return a;
}

Dual operator*(const Dual& a, const Dual& b) {
  Dual product{a.value * b.value};
  if (a.moves()) accumulate(product.rate, a.rate * b.value);
  if (b.moves()) accumulate(product.rate, a.value * b.rate);
  return product;
}

Dual transposed(const Dual& a) { return {transposed(a.value), transposed(a.rate)}; }

// Block `i` of two, as columns that pick it out.
Dual half(Index size, Index i) {
  DenseMatrix columns(2 * size, size);
  for (Index k = 0; k < size; ++k) columns(i * size + k, k) = 1;
  return {columns};
}

// `a` as block (i, j) of a square matrix of twice its size, and that block back.
Dual placed(const Dual& a, Index i, Index j) {
  return half(a.value.rows(), i) * a * transposed(half(a.value.rows(), j));
}
Dual block(const Dual& a, Index i, Index j) {
  return transposed(half(a.value.rows() / 2, i)) * a * half(a.value.rows() / 2, j);
}

// By scaling and squaring, for a matrix whose diagonal blocks have a norm of at most `bound`.
Dual exponential(const Dual& a, double bound) {
  constexpr int kTerms = 14;
  const int squarings = std::isfinite(bound) ? std::ilogb(bound) + 3 : 0;
  const Dual identity{DenseMatrix::identity(a.value.rows())};
  Dual result = identity;
  for (int k = kTerms; k > 0; --k) result = identity + std::ldexp(1.0 / k, -squarings) * (a * result);
  for (int k = 0; k < squarings; ++k) result = result * result;
  return result;
}

// The gradient by `a`, given that by exponential(a).
Dual exponential_pull_back(const Dual& a, const Dual& gradient, double bound) {
  const Dual diagonal = transposed(a);
  return block(exponential(placed(diagonal, 0, 0) + placed(gradient, 0, 1) + placed(diagonal, 1, 1), bound),
               0, 1);
}

Dual shaped_like(const DenseMatrix& frame, const Moving& vector) {
  const auto matrix = [&](const Doubles& entries) {
    return entries.empty() ? DenseMatrix() : DenseMatrix(frame.rows(), frame.columns(), entries);
  };
  return {matrix(vector.value), matrix(vector.rate)};
}

Moving flattened(const Dual& a) {
  const ConstSpan value = a.value.entries();
  const ConstSpan rate = a.rate.entries();
  return {{value.begin(), value.end()}, {rate.begin(), rate.end()}};
}

// V is written as t U with |U| <= 1, which keeps the exponent's blocks of one size on a long geodesic.
struct Geodesic {
  Geodesic(const DenseMatrix& frame, const Moving& velocity)
      : p(frame.columns()),
        t(std::max(1.0, norm(velocity.value))),
        x{frame},
        u(1 / t * shaped_like(frame, velocity)),
        a(t * (transposed(x) * u)),
        exponent(placed(a, 0, 0) + placed(-t * (transposed(u) * u), 0, 1) +
                 placed(t * Dual{DenseMatrix::identity(p)}, 1, 0) + placed(a, 1, 1)),
        mixing(exponential(exponent, 2 * t) * half(p, 0)),
        rotation(exponential(-1 * a, t)) {}

  // Y = X weights(0) + U weights(1)
  Dual weights(Index i) const { return transposed(half(p, i)) * mixing * rotation; }

  Index p;
  double t;
  Dual x, u, a, exponent, mixing, rotation;
};

bool is_zero(ConstSpan vector) {
  return std::all_of(vector.begin(), vector.end(), [](double entry) { return entry == 0; });
}

}  // namespace

Moving geodesic_end(const DenseMatrix& frame, const Moving& velocity) {
  if (is_zero(velocity.value)) return {flattened({frame}).value, velocity.rate};
  const Geodesic path(frame, velocity);
  return flattened(path.x * path.weights(0) + path.u * path.weights(1));
}

Moving geodesic_pull_back(const DenseMatrix& frame, const Moving& velocity, const Moving& gradient) {
  const Dual g = shaped_like(frame, gradient);
  if (is_zero(velocity.value)) {
    // Y = X + V - X V'V / 2 + ..., so the Riemannian Hessian has the curvature term -V sym(X'G).
    const Dual normal = transposed(Dual{frame}) * g;
    return flattened(g + shaped_like(frame, velocity) * (-0.5 * (normal + transposed(normal))));
  }
  const Geodesic path(frame, velocity);
  const Index p = path.p;
  const double t = path.t;
  const Dual by_weights = half(p, 0) * (transposed(path.x) * g) + half(p, 1) * (transposed(path.u) * g);
  const Dual by_exponent = exponential_pull_back(
      path.exponent, by_weights * transposed(path.rotation) * transposed(half(p, 0)), 2 * t);
  const Dual by_a = block(by_exponent, 0, 0) + block(by_exponent, 1, 1) +
                    -1 * exponential_pull_back(-1 * path.a, transposed(path.mixing) * by_weights, t);
  const Dual by_gram = -1 * block(by_exponent, 0, 1);
  return flattened(g * (1 / t * transposed(path.weights(1))) + path.x * by_a +
                   path.u * (by_gram + transposed(by_gram)));
}

}  // namespace lossland
