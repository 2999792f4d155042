#pragma once

#include <cstdint>
#include <span>

#include "landscapes/backends/cpu/reals.hpp"

// Products with a block of consecutive rows of a random matrix M, in the precision of `out` or `y`.
//   lift:     out = origin + M x, where an empty origin is zero, and any other has the type of `out`
//   adjoint:  sums += M' y
// `out` and `y` may be shorter than the block; its other rows are left out.
namespace lossland::cpu {

inline constexpr Index kMaxWays = 16;

// M = H G Pi, for `ways` Fastfood blocks whose rows are interleaved. They share Pi, so it moves whole
// vectors instead of gathering lanes, and H needs no shuffles.
struct FastfoodTile {
  // Pi: the entry of x that each row of a block takes.
  std::span<const std::uint32_t> picks;
  // G: `ways` numbers for each pick.
  std::span<const float> gaussians;
  Index ways = 1;
};

void lift(const FastfoodTile& tile, ConstSpan x, Reals origin, Reals out);
void adjoint(const FastfoodTile& tile, Reals y, Span sums);

// M column by column. `rows` is a multiple of kByteRowMultiple.
struct ByteMatrix {
  std::span<const std::int8_t> entries;
  Index rows = 0;
};
inline constexpr Index kByteRowMultiple = 64;

void lift(const ByteMatrix& matrix, ConstSpan x, Reals origin, Reals out);
void adjoint(const ByteMatrix& matrix, Reals y, Span sums);

}  // namespace lossland::cpu
