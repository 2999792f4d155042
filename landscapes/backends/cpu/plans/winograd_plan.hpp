#pragma once

#include "landscapes/backends/cpu/plans/winograd.hpp"

namespace lossland::cpu {

// A Winograd step for one size of tile. A unit is one patch of `width` samples. A chunk of units is
// transformed, multiplied and transformed back while it is in cache.
struct WinogradPlan {
  enum ChunkRegion { kFilters, kSource, kTarget, kChunkRegions };

  struct Unit {
    // Within a channel, or -1 outside the image.
    std::array<std::array<Index, kPatch>, kPatch> offsets;
    // Of the results: how many rows there are, and the columns within a row. Those past the last fall on it,
    // so its own result must be stored last.
    int rows = 0;
    std::array<Index, kMostResults> columns_backwards;
  };
  // Over (channel, y, x, sample).
  struct Image : Access {
    std::vector<Unit> units;
    // A transformed chunk is (entries, channels, chunk_units * width), this far apart along the entries.
    Index pitch = 0;
  };
  struct Epilogue {
    Op op;
    Address start;
    Indices channels;
    bool follows_target;
  };

  Patches patches;
  bool gradient = false, accumulate = false;
  Image source, target;
  Indices target_channels;
  Address filters;

  Index width = 0, units = 0, chunk_units = 0;
  ContractionPlan full_chunk, last_chunk;

  std::vector<Epilogue> epilogues;
  std::optional<MapPlan> epilogue_pass;
  double multiplications = 0;

  Index chunks() const { return ceil_div(units, chunk_units); }
  Index chunk_size() const { return patches.entries() * (source.pitch + target.pitch); }
  Index filters_size() const { return patches.entries() * patches.in * patches.out; }
};

WinogradPlan plan_winograd(const WinogradStep& step, const TileLayout& layout, const Simd& simd);

void run(const WinogradPlan& plan, const Memory<float>& memory, bool parallel);
void run(const WinogradPlan& plan, const Memory<double>& memory, bool parallel);

}  // namespace lossland::cpu
