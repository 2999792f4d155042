#include "analysis/solvers/krylov.hpp"

#include <Spectra/LinAlg/UpperHessenbergQR.h>

#include <algorithm>
#include <cmath>

namespace lossland {

Krylov::Krylov(const SymmetricOperator& matrix, Vector start) : matrix_(matrix), residual_(std::move(start)) {
  step(norm(residual_));
}

void Krylov::restart(ConstSpan shifts) {
  const Index size = t_.size(), kept = size - std::ssize(shifts);
  if (kept == size) return;
  Eigen::MatrixXd t = Eigen::MatrixXd::Zero(size, size), rotation = Eigen::MatrixXd::Identity(size, size);
  t.diagonal() = Eigen::VectorXd::Map(t_.diagonal.data(), size);
  t.diagonal(1) = t.diagonal(-1) = Eigen::VectorXd::Map(t_.off_diagonal.data(), size - 1);
  Spectra::TridiagQR<double> qr(size);
  for (const double shift : shifts) {
    qr.compute(t, shift);
    qr.apply_YQ(rotation);
    qr.matrix_QtHQ(t);
  }
  // With Q the rotation, the first columns of VQ stay, and the next one joins f.
  const ConstSpan columns(rotation.data(), size * size);
  add_combination(residual_, moved(Doubles(size), t(kept, kept - 1), columns.subspan(kept * size, size)),
                  basis_, rotation(size - 1, kept - 1));
  recombine(DenseMatrix(kept, size, columns.first(kept * size)));
  t_ = {};
  for (Index i = 0; i < kept; ++i) {
    t_.diagonal.push_back(t(i, i));
    t_.off_diagonal.push_back(i + 1 < kept ? t(i + 1, i) : orthogonalize());
  }
}

std::vector<Vector> Krylov::take_combinations(const DenseMatrix& rows) {
  residual_ = {};
  recombine(rows);
  return std::move(basis_);
}

void Krylov::recombine(const DenseMatrix& rows) {
  std::vector<View> columns;
  for (Vector& column : basis_) columns.push_back(column.edit());
  if (rows.rows() > 0)
    basis_.front().backend().combine(std::span(columns).first(rows.rows()), rows.entries(), columns);
  basis_.resize(rows.rows());
}

// f / length becomes the next column, and what is new in its product becomes the next f.
void Krylov::step(double length) {
  divide(residual_, length);
  const Vector& column = basis_.emplace_back(std::move(residual_));
  residual_ = column.space().adopt(matrix_ * column);
  const double along = dot(column, residual_);
  Doubles known(basis_.size());
  known.back() = -along;
  if (t_.size() > 0) known[t_.size() - 1] = -length;
  add_combination(residual_, known, basis_);
  t_.diagonal.push_back(along);
  t_.off_diagonal.push_back(orthogonalize());
}

// Removes from f what rounding has left along V, and returns |f|. A pass that removes most of f leaves
// rounding of its own, and needs another (Daniel, Gragg, Kaufman and Stewart 1976).
double Krylov::orthogonalize() {
  constexpr int kMostPasses = 4;
  double length = norm(residual_);
  for (int pass = 0; pass < kMostPasses; ++pass) {
    Doubles along = dots(residual_, basis_);
    const double noise = epsilon_of(residual_.precision()) * length;
    // A column whose factor is 0 is not read again.
    for (double& part : along) part = std::abs(part) <= noise ? 0 : -part;
    const double removed = norm(along);
    if (removed == 0) break;
    t_.diagonal.back() -= along.back();
    add_combination(residual_, along, basis_);
    if (removed <= length / 4) return length * std::sqrt(1 - std::pow(removed / length, 2));
    length = norm(residual_);
    if (removed <= length / 2) break;
  }
  return length;
}

}  // namespace lossland
