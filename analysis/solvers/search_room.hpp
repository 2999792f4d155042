#pragma once

#include <algorithm>

#include "landscapes/backends/vector.hpp"

namespace lossland {

// How the bytes of a search for eigenpairs divide between its basis and the rest.
class SearchRoom {
 public:
  // `space` is where the solver keeps its vectors.
  SearchRoom(const Space& space, Index top, Index bottom)
      : size_(space.size), pairs_(top + bottom), column_(space.bytes()) {
    // A step takes f, and in float64 perhaps its float32 operand and product. Only two pairs at one end can
    // hide a repeat, and the search for it takes three vectors beside the pairs.
    beside_ = (space.precision == Precision::float32 ? 1 : 2) + (top > 1 || bottom > 1 ? pairs_ + 2 : 0);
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
    return (columns + static_cast<double>(beside_)) * column_ + 5 * columns * columns * sizeof(double);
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

  Index size_, pairs_, beside_;
  double column_;
};

}  // namespace lossland
