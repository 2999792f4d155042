#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "analysis/runner.hpp"
#include "landscapes/core/dense.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/float_products.hpp"
#include "landscapes/landscape.hpp"

// What the matrix-free solvers share.
namespace lossland {

// The loss or a derivative is infinite or NaN where an analysis needs it.
class NotFinite : public InputError {
 public:
  using InputError::InputError;
};

// Counts the products of a matrix, shows them as progress and throws NotFinite. For one thread at a time.
class Counted final : public SymmetricOperator, public FloatProducts {
 public:
  Counted(const SymmetricOperator& matrix, std::string name, Runner& runner)
      : matrix_(matrix), name_(std::move(name)), runner_(runner) {}

  Index size() const override { return matrix_.size(); }
  void multiply(ConstSpan vectors, Span products) const override;
  bool takes_floats() const override { return float_products_of(matrix_) != nullptr; }
  void multiply_floats(std::span<const float> vector, std::span<float> product) const override;

  Index products() const { return products_; }
  // How many products there will be in all, for the time left.
  void expect(double products) { expected_ = products; }

 private:
  void show_progress() const;
  void count(Index products, bool finite) const;

  const SymmetricOperator& matrix_;
  std::string name_;
  Runner& runner_;
  double expected_ = 0;
  mutable Index products_ = 0;
};

// One or more vectors, end to end.
Vector product(const SymmetricOperator& matrix, ConstSpan vectors);

// Takes size() products.
DenseMatrix dense_matrix(const SymmetricOperator& matrix);

// More vectors in one call are no faster, and would only make progress coarser.
inline constexpr Index kMaxBlock = 16;

// How many items to multiply at once, if each needs `vectors_each` vectors of `size` entries. At least 1.
Index block_size(Index size, Index vectors_each, Index memory);

// Uniform on the sphere.
Vector random_unit_vector(Index size, std::uint64_t seed, std::string_view purpose, Index number = 0);

// Its inner products with `count` others, without its ever being whole in memory. `products` gives those of
// the piece that starts at `first`, and may be called concurrently.
Vector products_with_random_unit_vector(Index size, Index count,
                                        const std::function<Vector(Index first, ConstSpan piece)>& products,
                                        std::uint64_t seed, std::string_view purpose, Index number);

// Entries of -1 and +1: of all probes with independent entries, these estimate a trace best.
void fill_signs(Span probe, std::uint64_t seed, std::string_view purpose, Index number);

// Returns the length that it had. A zero vector stays zero.
double normalize(Span vector);

// Of an eigenvector and its negative, chooses the one whose largest entry is positive.
void fix_sign(Span vector);

// Removes the part along a vector of length 1.
inline void project_out(Span vector, ConstSpan unit) { add_scaled(vector, -dot(vector, unit), unit); }

}  // namespace lossland
