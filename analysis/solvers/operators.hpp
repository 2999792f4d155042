#pragma once

#include <cstdint>
#include <string>

#include "analysis/runner.hpp"
#include "landscapes/core/dense.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/landscape.hpp"

// What the matrix-free solvers share.
namespace lossland {

// The loss or a derivative is infinite or NaN where an analysis needs it.
class NotFinite : public InputError {
 public:
  using InputError::InputError;
};

// Counts the products of a matrix, shows them as progress and throws NotFinite. For one thread at a time.
class Counted final : public SymmetricOperator {
 public:
  Counted(const SymmetricOperator& matrix, std::string name, Runner& runner)
      : matrix_(matrix), name_(std::move(name)), runner_(runner) {}

  Space space() const override { return matrix_.space(); }
  double error() const override { return matrix_.error(); }
  std::vector<Vector> multiply(Vectors vectors) const override;

  Index products() const { return products_; }
  // How many products there will be in all, for the time left.
  void expect(double products) { expected_ = products; }

 private:
  const SymmetricOperator& matrix_;
  std::string name_;
  Runner& runner_;
  double expected_ = 0;
  mutable Index products_ = 0;
};

// Where a solver keeps its vectors: in the matrix's space, or in float64 if float32 cannot reach the
// tolerance.
inline Space solver_space(const Space& space, double tolerance) {
  return tolerance >= 1e-5 ? space : space.in(Precision::float64);
}

// Takes size() products.
DenseMatrix dense_matrix(const SymmetricOperator& matrix);

// More vectors in one call are no faster, and would only make progress coarser.
inline constexpr Index kMaxBlock = 16;

// How many items to multiply at once, if each needs `vectors_each` vectors. At least 1.
Index block_size(const Space& space, double vectors_each, double memory);

// Has 1 at this place, and 0 elsewhere.
Vector axis_vector(const Space& space, Index place);

// Uniform on the sphere.
Vector random_unit_vector(const Space& space, const RandomKey& key);
// Its inner products with some others, without its ever being whole in memory.
Doubles dots_with_random_unit_vector(const RandomKey& key, Vectors others);
// Entries of -1 and +1: of all probes with independent entries, these estimate a trace best.
Vector random_signs(const Space& space, const RandomKey& key);

// Of an eigenvector and its negative, chooses the one whose largest entry is positive.
void fix_sign(Vector& vector);

// Removes the parts along orthonormal vectors, and returns them.
Doubles project_out(Vector& vector, Vectors basis);

}  // namespace lossland
