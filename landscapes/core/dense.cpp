#include "landscapes/core/dense.hpp"

#include <Eigen/Eigenvalues>
#include <algorithm>
#include <limits>
#include <stdexcept>

namespace lossland {
namespace {

using Solver = Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Eigen is column-major, so it sees the transpose.
Eigen::Map<const Eigen::MatrixXd> transpose_of(const DenseMatrix& a) {
  return {a.entries().data(), a.columns(), a.rows()};
}

DenseMatrix from_transpose(const Eigen::MatrixXd& transpose) {
  return {transpose.cols(), transpose.rows(), ConstSpan(transpose.data(), transpose.size())};
}

Eigensystem undefined_eigensystem(Index size) {
  return {Doubles(size, kNan), DenseMatrix(size, size, Doubles(size * size, kNan))};
}

Eigensystem eigensystem_of(const Solver& solver, bool with_vectors) {
  if (solver.info() != Eigen::Success) throw std::runtime_error("the dense eigensolver did not converge");
  return {Doubles(solver.eigenvalues().begin(), solver.eigenvalues().end()),
          with_vectors ? from_transpose(solver.eigenvectors()) : DenseMatrix()};
}

Eigensystem solve_symmetric(const DenseMatrix& a, bool with_vectors) {
  if (a.rows() != a.columns()) throw std::invalid_argument("a symmetric matrix must be square");
  if (a.rows() == 0 || !all_finite(a.entries())) return undefined_eigensystem(a.rows());
  const Eigen::MatrixXd symmetric = transpose_of(a) / 2 + transpose_of(a).transpose() / 2;
  return eigensystem_of(Solver(symmetric, with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly),
                        with_vectors);
}

}  // namespace

DenseMatrix::DenseMatrix(Index rows, Index columns, ConstSpan entries)
    : rows_(rows), columns_(columns), entries_(entries.begin(), entries.end()) {
  if (std::ssize(entries) != rows * columns) throw std::invalid_argument("entries do not fill the matrix");
}

DenseMatrix DenseMatrix::identity(Index size) {
  DenseMatrix result(size, size);
  for (Index i = 0; i < size; ++i) result(i, i) = 1;
  return result;
}

DenseMatrix operator*(const DenseMatrix& a, const DenseMatrix& b) {
  if (a.columns() != b.rows()) throw std::invalid_argument("the matrices cannot be multiplied");
  return from_transpose(transpose_of(b) * transpose_of(a));
}

DenseMatrix transposed(const DenseMatrix& a) { return from_transpose(transpose_of(a).transpose()); }

Eigensystem symmetric_eigensystem(const DenseMatrix& a) { return solve_symmetric(a, true); }

Doubles symmetric_eigenvalues(const DenseMatrix& a) { return solve_symmetric(a, false).values; }

Eigensystem tridiagonal_eigensystem(ConstSpan diagonal, ConstSpan off_diagonal) {
  const Index size = std::ssize(diagonal);
  if (size == 0 || !all_finite(diagonal) || !all_finite(off_diagonal.first(size - 1))) {
    return undefined_eigensystem(size);
  }
  Eigen::VectorXd main = Eigen::VectorXd::Map(diagonal.data(), size);
  Eigen::VectorXd side = Eigen::VectorXd::Map(off_diagonal.data(), size - 1);
  // Eigen's test for a negligible entry assumes a matrix of unit scale.
  const double largest = std::max(main.lpNorm<Eigen::Infinity>(), side.lpNorm<Eigen::Infinity>());
  const double unit = largest > 0 ? largest : 1;
  main /= unit;
  side /= unit;
  Eigensystem result = eigensystem_of(Solver().computeFromTridiagonal(main, side), true);
  scale(result.values, unit);
  return result;
}

// Eigen's reflections one at a time: its blocked QR doubles this file's compile time, to no gain here.
Qr thin_qr(const DenseMatrix& a) {
  const Index rows = a.rows(), columns = a.columns();
  if (rows < columns) throw std::invalid_argument("a thin QR needs at least as many rows as columns");
  Eigen::MatrixXd packed = transpose_of(a).transpose();
  Eigen::MatrixXd q = Eigen::MatrixXd::Identity(rows, columns);
  Doubles taus(columns), workspace(columns);
  const auto reflect = [&](Eigen::MatrixXd& matrix, Index k, Index first_column) {
    matrix.bottomRightCorner(rows - k, columns - first_column)
        .applyHouseholderOnTheLeft(packed.col(k).tail(rows - k - 1), taus[k], workspace.data());
  };
  for (Index k = 0; k < columns; ++k) {
    double diagonal = 0;
    packed.col(k).tail(rows - k).makeHouseholderInPlace(taus[k], diagonal);
    packed(k, k) = diagonal;
    reflect(packed, k, k + 1);
  }
  for (Index k = columns - 1; k >= 0; --k) reflect(q, k, k);

  Qr result{DenseMatrix(rows, columns), DenseMatrix(columns, columns)};
  for (Index k = 0; k < columns; ++k) {
    const double sign = packed(k, k) < 0 ? -1 : 1;
    for (Index i = 0; i < rows; ++i) result.q(i, k) = sign * q(i, k);
    for (Index j = k; j < columns; ++j) result.r(k, j) = sign * packed(k, j);
  }
  return result;
}

}  // namespace lossland
