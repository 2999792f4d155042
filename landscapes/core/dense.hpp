#pragma once

#include <vector>

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

// Small dense matrices. Eigen does the work, in dense.cpp alone, because it is slow to compile.
namespace lossland {

// Row-major.
class DenseMatrix {
 public:
  DenseMatrix() = default;
  // Zeros.
  DenseMatrix(Index rows, Index columns) : rows_(rows), columns_(columns), entries_(rows * columns) {}
  DenseMatrix(Index rows, Index columns, ConstSpan entries);
  static DenseMatrix identity(Index size);

  Index rows() const { return rows_; }
  Index columns() const { return columns_; }
  double& operator()(Index row, Index column) { return entries_[row * columns_ + column]; }
  double operator()(Index row, Index column) const { return entries_[row * columns_ + column]; }
  Span entries() { return entries_; }
  ConstSpan entries() const { return entries_; }
  Span row(Index row) { return entries().subspan(row * columns_, columns_); }
  ConstSpan row(Index row) const { return entries().subspan(row * columns_, columns_); }

 private:
  Index rows_ = 0;
  Index columns_ = 0;
  Doubles entries_;
};

DenseMatrix operator*(const DenseMatrix& a, const DenseMatrix& b);
DenseMatrix transposed(const DenseMatrix& a);

// Every entry is NaN if the matrix is not finite.
struct Eigensystem {
  // Ascending.
  Doubles values;
  // Row i is the unit eigenvector of values[i].
  DenseMatrix vectors;
};

// Of (A + A') / 2.
Eigensystem symmetric_eigensystem(const DenseMatrix& a);
Doubles symmetric_eigenvalues(const DenseMatrix& a);
// Uses the first diagonal.size() - 1 entries of `off_diagonal`.
Eigensystem tridiagonal_eigensystem(ConstSpan diagonal, ConstSpan off_diagonal);

// A = QR for A with at least as many rows as columns. Q has A's shape and orthonormal columns whatever
// A's rank; R is square and upper triangular, with no negative entry on its diagonal.
struct Qr {
  DenseMatrix q;
  DenseMatrix r;
};
Qr thin_qr(const DenseMatrix& a);

}  // namespace lossland
