#include "analysis/solvers/spectra_solver.hpp"

#include <Spectra/SymEigsSolver.h>

#include <algorithm>
#include <cmath>

namespace lossland {
namespace {

// Spectra limits only its restarts, whose cost varies, so it is stopped from within a product.
struct OutOfProducts {};

// Spectra's tolerance is relative to each eigenvalue, and its tests for breakdown are absolute. So it gets
// sign A / |A| + 2 I, whose eigenvalues lie between 1 and 3.
struct ScaledMatrix {
  using Scalar = double;
  static constexpr double kShift = 2;

  const SymmetricOperator& matrix;
  Space space;
  double unit;
  mutable Index products_left;

  Eigen::Index rows() const { return space.size; }
  Eigen::Index cols() const { return space.size; }
  void perform_op(const double* in, double* out) const {
    if (products_left-- == 0) throw OutOfProducts();
    const Array product = (matrix * space.upload(ConstSpan(in, space.size))).download();
    const auto shift = [&](auto values) {
      std::transform(values.begin(), values.end(), in, out,
                     [&](double ax, double x) { return ax / unit + kShift * x; });
    };
    std::visit(shift, product.numbers());
  }
};

// Spectra hands out only the pairs that have converged. Its factorisation has the others too.
struct OpenSolver : Spectra::SymEigsSolver<ScaledMatrix> {
  using SymEigsSolver::m_fac;
  using SymEigsSolver::SymEigsSolver;
};

Eigenpair rayleigh_pair(const SymmetricOperator& matrix, const Vector& unit) {
  const Vector product = matrix * unit;
  const double value = dot(unit, product) / dot(unit, unit);
  return {value, norm(moved(product, -value, unit)), unit};
}

}  // namespace

SpectraResult solve_with_spectra(const SymmetricOperator& matrix, const Vector& start,
                                 const SpectraOptions& options) {
  // Spectra's basis loses its orthogonality if the start is an eigenvector, as for a multiple of the
  // identity. A lone other eigenvalue would add 1 / sqrt(size) of its distance to the residual.
  const Eigenpair first = rayleigh_pair(matrix, start);
  const double negligible =
      std::max(options.tolerance / std::sqrt(start.size()), 8 * epsilon_of(start.precision()));
  if (first.residual <= negligible * std::max(options.norm, std::abs(first.value))) return {{first}, true};
  // Its first step takes two products.
  const Index products = options.max_products - 1;
  if (products < 2) return {{first}, false};

  // Spectra tests for convergence only when its basis is full, so the basis stays near its advised size.
  const Index basis =
      std::max(options.count + 1,
               std::min({options.capacity, std::max(2 * options.count + 1, kSpectraBasis), products / 2}));
  ScaledMatrix scaled{matrix, start.space(), options.sign * (options.norm > 0 ? options.norm : 1), products};
  OpenSolver solver(scaled, options.count, basis);
  solver.init(start.to_doubles().data());
  SpectraResult result;
  try {
    result.converged =
        solver.compute(Spectra::SortRule::LargestAlge, products, options.tolerance / 3) == options.count;
  } catch (const OutOfProducts&) {
    result.converged = false;
  }
  // An extension that was cut short leaves the columns before it intact.
  const Index size = solver.m_fac.subspace_dim();
  const Eigen::MatrixXd t = solver.m_fac.matrix_H().topLeftCorner(size, size);
  const Eigensystem ritz = symmetric_eigensystem({size, size, ConstSpan(t.data(), size * size)});
  for (Index i = std::max<Index>(0, size - options.count); i < size; ++i) {
    const Eigen::VectorXd vector =
        solver.m_fac.matrix_V().leftCols(size) * Eigen::VectorXd::Map(ritz.vectors.row(i).data(), size);
    result.pairs.push_back({.value = (ritz.values[i] - ScaledMatrix::kShift) * scaled.unit,
                            .vector = start.space().upload(ConstSpan(vector.data(), start.size()))});
  }
  return result;
}

}  // namespace lossland
