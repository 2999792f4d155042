#pragma once

#include <optional>

#include "landscapes/cpu/contraction_plan.hpp"

// 3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): y = A'[(G w G') * (B'x B)]A on 6x6
// patches of x, which takes 36 multiplications for 16 results instead of 144.
namespace lossland::cpu {

inline constexpr Index kPatch = 6, kPatchEntries = kPatch * kPatch, kPatchResults = 4;

struct WinogradSteps {
  WinogradStep samples;
  // Between the filters and their transforms: before `samples`, or after it for a gradient. Its first
  // tensor is `coefficients`; that buffer and the transforms' are still to be filled in.
  ContractStep filters;
  Array coefficients;
};

// Nothing unless the step is such a convolution, or a transpose of one, and this way is cheaper.
std::optional<WinogradSteps> as_winograd(const graph::Contraction& loops, const ContractStep& step,
                                         const std::vector<Buffer>& buffers);

// A Winograd step for one size of tile. A unit is one patch of `width` samples. A chunk of units is
// transformed, multiplied and transformed back while it is in cache.
struct WinogradPlan {
  enum ChunkRegion { kFilters, kSource, kTarget, kChunkRegions };

  struct Unit {
    // Within a channel, or -1 outside the image.
    std::array<std::array<Index, kPatch>, kPatch> offsets;
    // Of the results: how many rows are inside, and the columns within a row. Those past the edge fall on the
    // edge, whose own result must therefore be stored last.
    int rows = 0;
    std::array<Index, kPatchResults> columns_backwards;
  };
  // Over (channel, y, x, sample).
  struct Image : Access {
    std::vector<Unit> units;
    // A transformed chunk is (36, channels, chunk_units * width), this far apart along the 36.
    Index pitch = 0;
  };

  bool gradient = false, accumulate = false;
  Image source, target;
  Indices target_channels;
  Address filters;

  Index width = 0, units = 0, chunk_units = 0;

  ContractionPlan full_chunk, last_chunk;

  struct Finish {
    Op op;
    Address start;
    Indices channels;
    bool follows_target;
  };
  std::vector<Finish> finishes;
  std::optional<MapPlan> finishing_pass;
  double multiplications = 0;
};

WinogradPlan plan_winograd(const WinogradStep& step, const TileLayout& layout, const Simd& simd);

void run(const WinogradPlan& plan, const Memory<float>& memory, bool parallel);
void run(const WinogradPlan& plan, const Memory<double>& memory, bool parallel);

}  // namespace lossland::cpu
