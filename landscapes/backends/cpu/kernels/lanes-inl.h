// What all kernels share: the vector length, unrolling, and ranges that do not fill whole vectors.
#if defined(LOSSLAND_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_LANES_INL_H
#undef LOSSLAND_CPU_LANES_INL_H
#else
#define LOSSLAND_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/core/shape.hpp"

// Fully unrolled, so that arrays of vectors live in registers.
#undef LOSSLAND_EACH
#define LOSSLAND_EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); ++i)

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// Also takes the line from other cores' caches. For our x86 targets, compilers make __builtin_prefetch a
// plain read.
HWY_INLINE void fetch_for_writing(const void* line) {
#if HWY_ARCH_X86_64
  asm("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr Index kLanes = hn::MaxLanes(hn::ScalableTag<T>());

// Covers [0, count) with calls body(tag, start): whole vectors, then four lanes, then single ones.
template <class T, class Body>
HWY_INLINE void for_lanes(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(hn::ScalableTag<T>(), i);
  if constexpr (4 < kLanes<T>) {
    for (; i + 4 <= count; i += 4) body(hn::CappedTag<T, 4>(), i);
  }
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

// A vector whose lanes from 4 i on are four(tag, i).
template <int kFirst = 0, class D, class Four>
HWY_INLINE hn::Vec<D> join_fours(D d, Four four) {
  if constexpr (hn::MaxLanes(d) <= 4) {
    return four(d, kFirst);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return hn::Combine(d, join_fours<kFirst + hn::MaxLanes(half) / 4>(half, four),
                       join_fours<kFirst>(half, four));
#endif
  }
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
