#include "analysis/solvers/krylov.hpp"

#include <Spectra/LinAlg/UpperHessenbergQR.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/solvers/basis.hpp"
#include "analysis/spectra/operators.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/reals.hpp"

namespace lossland {
namespace {

constexpr int kMostPasses = 4;

// f is a vector of `Real`: float only where the matrix takes and gives floats.
template <class Stored, class Real>
class StoredKrylov final : public Krylov {
 public:
  StoredKrylov(const SymmetricOperator& matrix, Vector start) : matrix_(matrix), basis_(matrix.size()) {
    if constexpr (kInFloats) {
      normalize(start);
      residual_.assign(start.begin(), start.end());
      start = Vector();
    } else {
      residual_ = std::move(start);
    }
    step(length_of_residual());
  }

  Tridiagonal tridiagonal() const override { return t_; }

  void extend() override { step(t_.off_diagonal.back()); }

  void restart(ConstSpan shifts) override {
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
    parallel_ranges(matrix_.size(), Index{1} << 16,
                    [&, factor = rotation(size - 1, kept - 1)](Index i, Index end) {
                      for (; i < end; ++i) residual_[i] = static_cast<Real>(factor * residual_[i]);
                    });
    basis_.add_combinations(residual_, t(kept, kept - 1), columns.subspan(kept * size, size));
    basis_.recombine(DenseMatrix(kept, size, columns.first(kept * size)));
    t_ = {};
    for (Index i = 0; i < kept; ++i) {
      t_.diagonal.push_back(t(i, i));
      t_.off_diagonal.push_back(i + 1 < kept ? t(i + 1, i) : orthogonalize());
    }
  }

  Vector combination(ConstSpan coefficients) const override {
    latest_ = Vector();
    Vector result(matrix_.size());
    basis_.add_combinations(result, 1, coefficients);
    return result;
  }

  Vector coordinates_of_piece(Index first, ConstSpan piece) const override {
    return basis_.coordinates_of_piece(first, piece);
  }

  void keep_only(const std::vector<ConstSpan>& coefficients) override {
    DenseMatrix rows(std::ssize(coefficients), basis_.size());
    for (Index i = 0; i < rows.rows(); ++i) std::ranges::copy(coefficients[i], rows.row(i).begin());
    basis_.recombine(rows);
    basis_.shrink();
    residual_ = std::vector<Real>();
    latest_ = Vector();
  }

  void project_out(Span x) const override { basis_.add_combinations(x, -1, basis_.coordinates(x)); }

 private:
  static constexpr bool kInFloats = std::is_same_v<Real, float>;

  double length_of_residual() const {
    if constexpr (kInFloats) {
      return std::sqrt(dot(std::span(residual_), std::span(residual_)));
    } else {
      return norm(residual_);
    }
  }

  // Makes f the product of the last column, and returns its part along that.
  double multiply() {
    if constexpr (kInFloats) {
      const std::span<const float> column = basis_.column(basis_.size() - 1);
      float_products_of(matrix_)->multiply_floats(column, residual_);
      return dot(column, std::span<const float>(residual_));
    } else {
      latest_.swap(residual_);
      residual_.resize(latest_.size());
      matrix_.multiply(latest_, residual_);
      return dot(latest_, residual_);
    }
  }

  // f / length becomes the next column, and what is new in its product the next f.
  void step(double length) {
    basis_.append(residual_, length);
    Vector known(basis_.size());
    known.back() = multiply();
    if (t_.size() > 0) known[t_.size() - 1] = length;
    basis_.add_combinations(residual_, -1, known);
    t_.diagonal.push_back(known.back());
    t_.off_diagonal.push_back(orthogonalize());
  }

  // Removes from f what rounding has left along V, and returns |f|. A pass that removes most of f leaves
  // rounding of its own, and needs another (Daniel, Gragg, Kaufman and Stewart 1976).
  double orthogonalize() {
    double length = length_of_residual();
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const Vector along = basis_.coordinates(residual_);
      const double noise = std::numeric_limits<Stored>::epsilon() * length;
      if (std::ranges::all_of(along, [&](double part) { return std::abs(part) <= noise; })) break;
      basis_.add_combinations(residual_, -1, along);
      t_.diagonal.back() += along.back();
      length = length_of_residual();
      if (norm(along) <= length / 2) break;
    }
    return length;
  }

  const SymmetricOperator& matrix_;
  Basis<Stored> basis_;
  Tridiagonal t_;
  std::vector<Real> residual_;
  // The last column in double. It is needed only within a step, but fresh memory for each would be slow.
  mutable Vector latest_;
};

}  // namespace

std::unique_ptr<Krylov> start_krylov(const SymmetricOperator& matrix, Vector start, Precision storage) {
  if (storage == Precision::float64)
    return std::make_unique<StoredKrylov<double, double>>(matrix, std::move(start));
  if (float_products_of(matrix) == nullptr)
    return std::make_unique<StoredKrylov<float, double>>(matrix, std::move(start));
  return std::make_unique<StoredKrylov<float, float>>(matrix, std::move(start));
}

Index krylov_step_bytes(Precision storage, bool takes_floats) {
  return storage == Precision::float32 && takes_floats ? sizeof(float) : 2 * sizeof(double);
}

}  // namespace lossland
