#pragma once

#include <array>

#include "landscapes/backends/cpu/plans/blend.hpp"
#include "landscapes/backends/cpu/plans/runs.hpp"

// A large product copies its operands into panels. A panel is one vector of rows or columns, called its
// lanes, with a line for each term of a block of terms.
namespace lossland::cpu {

// Two panels of b and one of a then fit in the first-level cache.
inline constexpr Index kPanelDepth = 240;
inline constexpr Index kMostLanes = 16;

// One vector of memory that is read in each lane and transposed.
struct Square {
  // The line that each of its numbers goes to. Those that are no term go to line kPanelDepth.
  std::array<std::uint8_t, kMostLanes> lines;
};

// How one operand gets into panels: along runs of lanes, or by squares where its terms lie together instead.
struct Packing {
  Packing() = default;
  // From the offsets of all lanes and terms.
  Packing(Indices lane_offsets, const Indices& terms, Index block_depth, Index width);

  bool transposes() const { return !squares.empty(); }

  // The last lane is repeated to fill its panel.
  Indices lanes;
  Runs runs;
  // With the offset of each square, and where each block's squares start.
  std::vector<Square> squares;
  Indices square_offsets, block_starts{0};
  // For fetching ahead: each panel's first lane, and from there, block by block, the vectors of its squares.
  Indices first_lanes, square_vectors;
  // If there is one, the operand itself is never written.
  std::optional<Blend> blend;
};

}  // namespace lossland::cpu
