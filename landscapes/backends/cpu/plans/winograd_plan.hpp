#pragma once

#include "landscapes/backends/cpu/plans/winograd.hpp"

namespace lossland::cpu {

// The second result of a row is stored last, so that it replaces those that fell on it.
inline constexpr std::array<int, kMostResults> kStoringOrder = {3, 2, 0, 1};

// A Winograd step for one size of tile. A unit is one patch of `width` samples. A chunk of units is
// transformed, multiplied and transformed back while it is in cache.
struct WinogradPlan {
  enum ChunkRegion { kFilters, kSource, kTarget, kChunkRegions };

  struct Unit {
    // Within a channel, or -1 outside the image.
    std::array<std::array<Index, kPatch>, kPatch> offsets;
    // The results of a row in kStoringOrder, counted from its second. Those outside the image fall on that
    // one.
    std::array<Index, kMostResults> columns;
  };
  // Over (channel, y, x, sample).
  struct Image : Access {
    std::vector<Unit> units;
    // A transformed chunk is (entries, channels, chunk_columns), this far apart along the entries.
    Index pitch = 0;
  };
  struct Epilogue {
    Op op;
    Address start;
    Indices channels;
    bool follows_target;
  };

  // What is multiplied in a chunk.
  struct Products {
    // For each entry, the first columns of the vectors that some result needs.
    std::vector<Indices> vectors;
    ContractionPlan gradient;
    double multiplications = 0;
  };
  struct Chunk {
    Index first_unit, units;
    // Its place in `products`.
    Index products;
  };

  // Filters that are packed into panels and transformed there. The lanes are the target's channels, and the
  // terms are the taps of each source channel.
  struct RawFilters {
    static constexpr Index kTaps = 9, kChannels = kPanelDepth / kTaps;

    Packing packing;
    Indices terms;
  };

  Patches patches;
  bool gradient = false, accumulate = false;
  Image source, target;
  Indices target_channels;
  Address filters;
  std::optional<RawFilters> raw;

  Index width = 0, chunk_columns = 0;
  std::vector<Chunk> chunks;
  std::vector<Products> products;

  std::vector<Epilogue> epilogues;
  std::optional<MapPlan> epilogue_pass;
  double multiplications = 0;

  // A chunk's target comes first. One thread writes each of its entries over the source's entry before, which
  // is in cache and no longer needed.
  Index source_start(bool parallel) const {
    return (gradient || parallel || raw ? patches.entries() : 1) * target.pitch;
  }
  Index chunk_size(bool parallel) const { return source_start(parallel) + patches.entries() * source.pitch; }
  Index filters_size() const { return patches.entries() * patches.in * patches.out; }
};

WinogradPlan plan_winograd(const WinogradStep& step, const TileLayout& layout, const Simd& simd);

void run(const WinogradPlan& plan, const Memory<float>& memory, bool parallel);
void run(const WinogradPlan& plan, const Memory<double>& memory, bool parallel);

}  // namespace lossland::cpu
