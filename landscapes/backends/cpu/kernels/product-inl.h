// One block of a contraction, with its operands found in memory.
#if defined(LOSSLAND_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_PRODUCT_INL_H
#undef LOSSLAND_CPU_PRODUCT_INL_H
#else
#define LOSSLAND_CPU_PRODUCT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "landscapes/backends/cpu/kernels/epilogue-inl.h"
#include "landscapes/backends/cpu/kernels/stream.hpp"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

// The vectors in a row of a broadcast tile. Six rows of sums and their operands must fit in the registers.
inline constexpr int kTileVectors = kHas32Registers ? 4 : 2;

// The tile that multiplies panels. Its rows lie in one panel.
template <class T>
inline constexpr int kPanelRows = std::min<int>(kLanes<T>, kHas32Registers ? 8 : 4);
inline constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 ? 2 : kHas32Registers ? 4 : 3;

// Whether this target has the registers for Winograd's inner product.
inline constexpr bool kCanPair = HWY_TARGET <= HWY_AVX3;

// The offsets of a packed operand.
template <Index kStep>
inline constexpr auto kMultiples = [] {
  std::array<Index, kBlockDepth> multiples{};
  for (Index i = 0; i < kBlockDepth; ++i) multiples[i] = i * kStep;
  return multiples;
}();

// c[batch, rows, columns] = epilogues(a[batch, rows, depth] b[batch, depth, columns])
template <class T>
struct Product {
  Matrices<const T> a, b;
  Matrices<T> c;
  const Index *a_depth = nullptr, *b_depth = nullptr, *b_columns = nullptr, *c_columns = nullptr;
  Index depth = 0;
  // Whether the rows of a and c, and the terms, are evenly spaced.
  bool even = false;
  // If so, c is also the first addend of the epilogues.
  bool accumulate = false;
  Epilogues<T> epilogues;
  Stream* stream = &Stream::of_this_thread();
};

// One block of terms, with its tables starting at `batch` and `row`.
template <class T>
HWY_INLINE Product<T> product_at(const ContractionPlan& plan, const Piece& piece, const Memory<T>& memory,
                                 Index batch, Index row, Index term) {
  const auto operand = [&](int tensor) {
    return Matrices<const T>{memory[piece.starts[tensor]], &piece.batches.in[tensor][batch],
                             tensor == kB ? nullptr : &piece.rows.in[tensor][row]};
  };
  Product<T> p;
  p.a = operand(kA);
  p.b = operand(kB);
  p.c = {memory[piece.starts[kC]], operand(kC).batches, operand(kC).rows};
  p.a_depth = piece.depth.in[kA].data() + term;
  p.b_depth = piece.depth.in[kB].data() + term;
  p.depth = std::min(piece.block_depth, piece.depth.size - term);
  p.even = piece.even;
  p.accumulate = plan.accumulate || term > 0;
  if (p.accumulate) p.epilogues.append(Op::add, operand(kC), true);
  for (int i = 0; term + p.depth == piece.depth.size && i < std::ssize(plan.epilogues); ++i)
    p.epilogues.append(plan.epilogues[i], operand(3 + i), piece.epilogue_follows_c[i]);
  return p;
}

// The offsets of a tile's vectors, if each is whole in memory.
template <class T>
HWY_INLINE const Index* whole_vectors(const Runs& runs, Index tile) {
  const auto is_whole = [](const Run& run) { return run.length == kLanes<T>; };
  return runs.whole || std::ranges::all_of(runs.of(tile), is_whole) ? &runs.heads[runs.starts[tile]]
                                                                    : nullptr;
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
