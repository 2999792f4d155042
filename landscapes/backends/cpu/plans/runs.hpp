#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// Consecutive lanes of a packed tile that are consecutive in memory too.
struct Run {
  Index offset;
  std::int32_t lane, length;
};

// The runs of each tile of lanes.
struct Runs {
  Runs() = default;
  // Runs never cross a multiple of `lanes`, so each is at most one vector.
  Runs(const Indices& offsets, Index tile, Index lanes);

  std::span<const Run> of(Index tile) const { return {&runs[starts[tile]], runs.data() + starts[tile + 1]}; }
  // The offsets at which the runs of tiles [first, end) begin.
  std::span<const Index> heads_of(Index first, Index end) const {
    return {heads.data() + starts[first], heads.data() + starts[std::min(end, std::ssize(starts) - 1)]};
  }

  std::vector<Run> runs;
  Indices starts{0}, heads;
  // Whether every run is a whole vector.
  bool whole = false;
};

}  // namespace lossland::cpu
