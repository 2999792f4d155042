#pragma once

#include <optional>

#include "landscapes/backends/cpu/plans/map_code.hpp"
#include "landscapes/backends/cpu/plans/memory.hpp"

namespace lossland::cpu {

// A map step runs on chunks of at most this many elements, so that temporaries stay in the first-level cache.
// One chain alone takes longer ones.
inline constexpr Index kMapChunk = 1024, kChainChunk = 16384;

// How a map step goes through one tensor. A chunk is rows of vectors.
struct Walk {
  Address start;
  // Between the vectors of a row, between rows, and along each loop over chunks.
  Index step = 0, row_step = 0;
  Indices strides;
  // Set for a tensor whose loops do not divide like the others'. The fields above then count elements of this
  // access, which are copied one by one.
  std::optional<Access> irregular;
};

// The elements of a map step that fill vectors of one width.
struct MapPart {
  Index width = 1;
  // The loops over chunks. Two of them divide `length` vectors and `rows` rows among the chunks.
  Shape chunks;
  Index length_axis = 0, length = 1, chunk_length = 1;
  Index row_axis = 0, rows = 1, chunk_rows = 1;
  // Ranges of this many chunks write to different places, and so may run side by side.
  Index grain = 0;
  // Each result, then each load.
  std::vector<Walk> walks;
  MapCode code;
};

// A map step for one size of tile.
struct MapPlan {
  std::vector<MapPart> parts;
};

// Divides the loops wherever a simplified map's strides change, as long as the divisions nest.
Shape common_loops(const std::vector<StridedMap>& maps);

MapPlan plan_map(const MapStep& step, const TileLayout& layout, Index lanes);

void run(const MapPlan& plan, const Memory<float>& memory, bool parallel);
void run(const MapPlan& plan, const Memory<double>& memory, bool parallel);

}  // namespace lossland::cpu
