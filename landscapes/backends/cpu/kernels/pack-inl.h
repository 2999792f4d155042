// Copies between an operand of a contraction and a packed matrix, whose lines are kWidth apart.
#if defined(LOSSLAND_CPU_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_PACK_INL_H
#undef LOSSLAND_CPU_PACK_INL_H
#else
#define LOSSLAND_CPU_PACK_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/lanes-inl.h"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// Calls move(tag, offset in memory, offset in the packed matrix) for `count` lines of a packed matrix.
// A few lines at a time, so that runs which share a cache line meet while it is there.
template <Index kWidth, class T, class Move>
HWY_INLINE void for_runs(std::span<const Run> runs, const Index* lines, Index count, Move move) {
  constexpr Index kTogether = 8;
  for (Index first = 0; first < count; first += kTogether) {
    const Index end = std::min(count, first + kTogether);
    for (const Run run : runs) {
      for_lanes<T>(run.length, [=](auto d, Index i) HWY_ATTR {
        for (Index line = first; line < end; ++line)
          move(d, lines[line] + run.offset + i, line * kWidth + run.lane + i);
      });
    }
  }
}

template <Index kWidth, class T>
HWY_NOINLINE void pack(const T* from, std::span<const Run> runs, const Index* lines, Index count, T* packed) {
  for_runs<kWidth, T>(runs, lines, count, [=](auto d, Index in_memory, Index in_pack) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, from + in_memory), d, packed + in_pack);
  });
}

template <Index kWidth, class T>
HWY_NOINLINE void unpack(const T* packed, std::span<const Run> runs, const Index* lines, Index count,
                         bool add, T* to) {
  for_runs<kWidth, T>(runs, lines, count, [=](auto d, Index in_memory, Index in_pack) HWY_ATTR {
    const auto value = hn::LoadU(d, packed + in_pack);
    hn::StoreU(add ? hn::Add(value, hn::LoadU(d, to + in_memory)) : value, d, to + in_memory);
  });
}

#if HWY_TARGET != HWY_SCALAR
template <Index kWidth, class D, class T>
HWY_INLINE void transpose_squares(D d, const T* from, const Run* runs, T* to) {
  // Four consecutive numbers from every fourth run, side by side.
  const auto fours_from = [=](int run) HWY_ATTR {
    return join_fours(
        d, [=](auto part, int i) HWY_ATTR { return hn::LoadU(part, from + runs[run + 4 * i].offset); });
  };
  const auto r0 = fours_from(0), r1 = fours_from(1), r2 = fours_from(2), r3 = fours_from(3);
  const auto even_low = hn::InterleaveLower(d, r0, r2), even_high = hn::InterleaveUpper(d, r0, r2);
  const auto odd_low = hn::InterleaveLower(d, r1, r3), odd_high = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + kWidth);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * kWidth);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * kWidth);
}
#endif

// Packs single lanes whose lines are consecutive in memory, by transposing squares of 4. Returns how many
// lines that covered.
template <Index kWidth, class T>
HWY_NOINLINE HWY_FLATTEN Index pack_transposed([[maybe_unused]] const T* from,
                                               [[maybe_unused]] std::span<const Run> runs,
                                               [[maybe_unused]] const Index* lines,
                                               [[maybe_unused]] Index count, [[maybe_unused]] T* packed) {
  Index line = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (runs.back().lane + runs.back().length != std::ssize(runs)) return 0;
    for (; line + 4 <= count; line += 4) {
      const Index* const at = lines + line;
      if (at[1] != at[0] + 1 || at[2] != at[0] + 2 || at[3] != at[0] + 3) break;
      const T* const start = from + at[0];
      T* const to = packed + line * kWidth;
      for_lanes<T>(std::ssize(runs), [=](auto d, Index lane) HWY_ATTR {
        if constexpr (hn::MaxLanes(d) >= 4) {
          transpose_squares<kWidth>(d, start, &runs[lane], to + lane);
        } else {
          LOSSLAND_EACH(i, 4) to[i * kWidth + lane] = start[runs[lane].offset + i];
        }
      });
    }
  }
#endif
  return line;
}

// Packs `count` lines of kVectors whole vectors.
template <int kVectors, class T>
HWY_NOINLINE void pack_vectors(const T* start, const Index* vectors, const Index* lines, Index count,
                               T* packed) {
  const hn::ScalableTag<T> d;
  const T* from[kVectors];
  LOSSLAND_EACH(j, kVectors) from[j] = start + vectors[j];
  for (Index k = 0; k < count; ++k) {
    const Index line = lines[k];
    LOSSLAND_EACH(j, kVectors)
    hn::Store(hn::LoadU(d, from[j] + line), d, packed + (k * kVectors + j) * kLanes<T>);
  }
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
