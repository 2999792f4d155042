// Copies an operand of a large product into panels.
#if defined(LOSSLAND_CPU_PANEL_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_PANEL_PACK_INL_H
#undef LOSSLAND_CPU_PANEL_PACK_INL_H
#else
#define LOSSLAND_CPU_PANEL_PACK_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

#include "landscapes/backends/cpu/kernels/pack-inl.h"
#include "landscapes/backends/cpu/kernels/panels/lookahead.hpp"
#include "landscapes/backends/cpu/kernels/panels/pairs-inl.h"
#include "landscapes/backends/cpu/kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// Afterwards vector i holds the numbers i, i + kSize, ... of all the vectors end to end, which transposes a
// square. Each round takes the even and the odd lanes apart.
template <class V, int kSize>
HWY_INLINE void deinterleave([[maybe_unused]] V (&vectors)[kSize]) {
#if HWY_TARGET != HWY_SCALAR
  const hn::DFromV<V> d;
  constexpr int kRounds = std::countr_zero(unsigned{kSize});
  LOSSLAND_EACH(round, kRounds) {
    V before[kSize];
    LOSSLAND_EACH(i, kSize) before[i] = vectors[i];
    LOSSLAND_EACH(i, kSize / 2) {
      vectors[i] = hn::ConcatEven(d, before[2 * i + 1], before[2 * i]);
      vectors[kSize / 2 + i] = hn::ConcatOdd(d, before[2 * i + 1], before[2 * i]);
    }
  }
#endif
}

// A tile of four samples has all its tensors in runs of four, or of a multiple. If these runs are such and
// fill kCount fours, this lists the offset of each four.
template <std::size_t kCount>
HWY_INLINE bool find_fours(std::span<const Run> runs, std::array<Index, kCount>& offsets) {
  std::size_t count = 0;
  for (const Run& run : runs) {
    if (run.length % 4 != 0) return false;
    for (Index i = 0; i < run.length; i += 4) offsets[count++] = run.offset + i;
  }
  return count == kCount;
}

template <class D, class T>
HWY_INLINE hn::Vec<D> join_fours(D d, const T* from, const Index* offsets) {
  if constexpr (hn::MaxLanes(d) <= 4) {
    return hn::LoadU(d, from + *offsets);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> half;
    return hn::Combine(d, join_fours(half, from, offsets + hn::MaxLanes(half) / 4),
                       join_fours(half, from, offsets));
#endif
  }
}

// One batch of a or b, and one block of its terms.
template <class T>
struct Factor {
  const Packing& packing;
  const T* start;
  std::span<const Index> terms;
  Index block;

  std::span<const Index> square_offsets() const {
    const Index first = packing.block_starts[block];
    return std::span(packing.square_offsets).subspan(first, packing.block_starts[block + 1] - first);
  }

  // The memory of panels [first, end).
  void fetch(Index first, Index end, Lookahead<T>& lookahead) const {
    if (packing.transposes()) {
      lookahead.add(start, square_offsets(),
                    std::span(packing.lanes).subspan(first * kLanes<T>, (end - first) * kLanes<T>));
    } else if (const auto heads = packing.runs.heads_of(first, end); std::ssize(heads) <= 2 * (end - first)) {
      lookahead.add(start, heads, terms);
    }
  }
};

// Whether each lane has its terms in fours, and the next lane's follow them.
template <class T>
HWY_INLINE bool is_interleaved(const Index* lanes, std::span<const Index> terms) {
  bool interleaved = terms.size() % 4 == 0;
  LOSSLAND_EACH(i, kLanes<T>) interleaved = interleaved && lanes[i] == lanes[0] + 4 * i;
  for (std::size_t k = 0; interleaved && k < terms.size(); k += 4)
    interleaved =
        terms[k + 1] == terms[k] + 1 && terms[k + 2] == terms[k] + 2 && terms[k + 3] == terms[k] + 3;
  return interleaved;
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void pack_panel(const Factor<T>& from, Index number, Panel<T>& panel) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const Packing& packing = from.packing;
  const std::span<const Run> runs = packing.runs.of(number);
  const Index depth = std::ssize(from.terms);
  const Index *const lanes = &packing.lanes[number * kLanes<T>], *const terms = from.terms.data();
  const T* const start = from.start;
  if (std::array<Index, (kLanes<T> + 3) / 4> fours; runs.front().length == kLanes<T>) {
    pack_vectors<1>(start, lanes, terms, depth, panel.lines[0]);
  } else if (find_fours(runs, fours)) {
    for (Index k = 0; k < depth; ++k)
      hn::Store(join_fours(d, start + terms[k], fours.data()), d, panel.lines[k]);
  } else if (is_interleaved<T>(lanes, from.terms)) {
    for (Index k = 0; k < depth; k += 4) {
      V vectors[4];
      LOSSLAND_EACH(i, 4) vectors[i] = hn::LoadU(d, start + lanes[0] + terms[k] + i * kLanes<T>);
      deinterleave(vectors);
      LOSSLAND_EACH(i, 4) hn::Store(vectors[i], d, panel.lines[k + i]);
    }
  } else if (packing.transposes()) {
    const Square* square = &packing.squares[packing.block_starts[from.block]];
    for (const Index offset : from.square_offsets()) {
      V vectors[kLanes<T>];
      LOSSLAND_EACH(i, kLanes<T>) vectors[i] = hn::LoadU(d, start + offset + lanes[i]);
      deinterleave(vectors);
      LOSSLAND_EACH(i, kLanes<T>) hn::Store(vectors[i], d, panel.lines[square->lines[i]]);
      ++square;
    }
  } else {
    if (runs.back().lane + runs.back().length < kLanes<T>)
      std::fill_n(panel.lines[0], depth * kLanes<T>, T{0});
    pack<kLanes<T>>(start, runs, terms, depth, panel.lines[0]);
  }
  for (Index k = depth; k % 6 != 0; ++k) hn::Store(hn::Zero(d), d, panel.lines[k]);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
