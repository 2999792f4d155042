#pragma once

#include <memory>
#include <vector>

#include "landscapes/core/dense.hpp"

namespace lossland {

// The columns of a tall matrix V, stored as float or double. All arithmetic is in double, on all threads, and
// does not depend on how many. Where several vectors lie end to end, they share one pass over V.
template <class Stored>
class Basis {
 public:
  explicit Basis(Index length) : length_(length) {}

  Index size() const { return size_; }

  // Appends x / divisor, and leaves in x what was stored.
  void append(Span x, double divisor = 1);
  // V'x for each x.
  Vector coordinates(ConstSpan vectors) const;
  // x += a Vc for each x and c. Columns whose coefficient is 0 are not read.
  void add_combinations(Span vectors, double a, ConstSpan coefficients) const;
  // Replaces the columns by Vc for each row c, in place. There are no more rows than columns.
  void recombine(const DenseMatrix& coefficients);
  // Frees the columns that recombine() has left over.
  void shrink() { columns_.resize(size_); }

  // For one x of floats, which is rounded after each call.
  void append(std::span<float> x, double divisor);
  Vector coordinates(std::span<const float> x) const;
  void add_combinations(std::span<float> x, double a, ConstSpan coefficients) const;

  std::span<const Stored> column(Index i) const {
    return {columns_[i].get(), static_cast<std::size_t>(length_)};
  }
  // V'x for an x that is `piece` from `first` on, and 0 elsewhere. On one thread.
  Vector coordinates_of_piece(Index first, ConstSpan piece) const;

 private:
  Stored* new_column();

  Index length_;
  Index size_ = 0;
  // Those past size_ wait to be used again.
  std::vector<std::unique_ptr<Stored[]>> columns_;
};

}  // namespace lossland
