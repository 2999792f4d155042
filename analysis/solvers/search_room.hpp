#pragma once

#include <algorithm>

#include "analysis/solvers/krylov.hpp"

namespace lossland {

// How the bytes of a search for eigenpairs divide between its basis and the rest.
class SearchRoom {
 public:
  SearchRoom(Index size, Index top, Index bottom, Precision storage, bool takes_floats)
      : size_(size),
        pairs_(top + bottom),
        column_(static_cast<double>(size) * (storage == Precision::float32 ? 4 : 8)) {
    // Only two pairs at one end can hide a repeat. The search for it takes three vectors beside the pairs.
    const bool seeks_repeats = top > 1 || bottom > 1;
    beside_ = static_cast<double>(size) * static_cast<double>(seeks_repeats
                                                                  ? (pairs_ + 3) * Index{sizeof(double)}
                                                                  : krylov_step_bytes(storage, takes_floats));
    // In the end each pair has a column and a vector, and one at a time a product.
    in_the_end_ =
        static_cast<double>(pairs_) * column_ + static_cast<double>(size * (pairs_ + 1)) * sizeof(double);
  }

  Index least_capacity() const { return pairs_ + 3; }
  Index ample_capacity() const {
    const double bytes = std::min(kAmpleBytes, kAmpleBytesPerPair * static_cast<double>(pairs_));
    return std::min({size_, std::max(kAmpleCapacity, 4 * pairs_),
                     std::max(2 * pairs_ + 3, static_cast<Index>(bytes / column_))});
  }
  // With T, its rotations and its eigenvectors.
  double bytes(Index capacity) const {
    const auto columns = static_cast<double>(capacity);
    return std::max(columns * column_ + beside_, in_the_end_) + 5 * columns * columns * sizeof(double);
  }
  Index capacity(Index memory) const {
    Index columns = ample_capacity();
    while (columns > least_capacity() && bytes(columns) > static_cast<double>(memory)) --columns;
    return columns;
  }

 private:
  // A larger basis saves few products, and takes its own time to orthogonalise against.
  static constexpr Index kAmpleCapacity = 160;
  static constexpr double kAmpleBytesPerPair = 384 * 0x1p20, kAmpleBytes = 3.5 * 0x1p30;

  Index size_, pairs_;
  double column_, beside_, in_the_end_;
};

}  // namespace lossland
