#include "analysis/spectra/krylov.hpp"

#include <Spectra/LinAlg/UpperHessenbergQR.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/spectra/basis.hpp"

namespace lossland {
namespace {

constexpr int kMostPasses = 4;

template <class Stored>
class StoredKrylov final : public Krylov {
 public:
  StoredKrylov(const SymmetricOperator& matrix, Vector start)
      : matrix_(matrix), basis_(matrix.size()), residual_(std::move(start)) {
    step(norm(residual_));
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
    scale(residual_, rotation(size - 1, kept - 1));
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

  void project_out(Span x, const std::vector<ConstSpan>& coefficients) const override {
    const Vector coordinates = basis_.coordinates(x);
    Vector part(basis_.size());
    for (const ConstSpan c : coefficients) add_scaled(part, dot(c, coordinates), c);
    basis_.add_combinations(x, -1, part);
  }

 private:
  // f / length becomes the next column, and what is new in its product the next f.
  void step(double length) {
    basis_.append(residual_, length);
    latest_.swap(residual_);
    residual_.resize(latest_.size());
    matrix_.multiply(latest_, residual_);
    Vector known(basis_.size());
    known.back() = dot(latest_, residual_);
    if (t_.size() > 0) known[t_.size() - 1] = length;
    basis_.add_combinations(residual_, -1, known);
    t_.diagonal.push_back(known.back());
    t_.off_diagonal.push_back(orthogonalize());
  }

  // Removes from f what rounding has left along V, and returns |f|. A pass that removes most of f leaves
  // rounding of its own, and needs another (Daniel, Gragg, Kaufman and Stewart 1976).
  double orthogonalize() {
    double length = norm(residual_);
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const Vector along = basis_.coordinates(residual_);
      const double noise = std::numeric_limits<Stored>::epsilon() * length;
      if (std::ranges::all_of(along, [&](double part) { return std::abs(part) <= noise; })) break;
      basis_.add_combinations(residual_, -1, along);
      t_.diagonal.back() += along.back();
      length = norm(residual_);
      if (norm(along) <= length / 2) break;
    }
    return length;
  }

  const SymmetricOperator& matrix_;
  Basis<Stored> basis_;
  Tridiagonal t_;
  Vector residual_;
  // The last column in double. It is needed only within a step, but fresh memory for each would be slow.
  mutable Vector latest_;
};

}  // namespace

std::unique_ptr<Krylov> start_krylov(const SymmetricOperator& matrix, Vector start, Precision storage) {
  if (storage == Precision::float32) return std::make_unique<StoredKrylov<float>>(matrix, std::move(start));
  return std::make_unique<StoredKrylov<double>>(matrix, std::move(start));
}

Index krylov_capacity(Index size, Precision storage, Index memory) {
  // Beside the basis lie f, and at most three more vectors of doubles in the search for repeats.
  constexpr Index kBeside = 4 * sizeof(double);
  return (memory / size - kBeside) / (storage == Precision::float32 ? 4 : 8);
}

}  // namespace lossland
