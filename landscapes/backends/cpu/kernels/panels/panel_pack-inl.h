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

// An operand that lies in memory.
template <class T>
struct Stored {
  const T* start;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, Index offset) const {
    return hn::LoadU(d, start + offset);
  }
};

// One that is formed from a Blend as it is read.
template <class T>
struct Blended {
  std::array<const T*, 1 + Blend::kDirections> starts{};
  std::array<T, Blend::kDirections> coordinates{};

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, Index offset) const {
    auto sum = hn::LoadU(d, starts[0] + offset);
    LOSSLAND_EACH(i, Blend::kDirections)
    sum = hn::MulAdd(hn::Set(d, coordinates[i]), hn::LoadU(d, starts[1 + i] + offset), sum);
    return sum;
  }
};

// One batch of a or b, and one block of its terms.
template <class T>
struct Factor {
  Factor(const Packing& how, const Memory<T>& memory, const T* start, std::span<const Index> offsets,
         Index number)
      : packing(how), terms(offsets), block(number), source{{start}} {
    if (!packing.blend) return;
    const Blend& blend = *packing.blend;
    const Index offset = start - memory[blend.start];
    tensors += blend.rank;
    source.starts[0] = memory[blend.origin] + offset;
    // A line takes its direction a second time, with a coordinate of 0.
    for (int i = 0; i < Blend::kDirections; ++i) {
      source.starts[1 + i] = memory[blend.directions[std::min(i, blend.rank - 1)]] + offset;
      source.coordinates[i] = i < blend.rank ? *memory[blend.coordinates[i]] : 0;
    }
  }

  std::span<const Index> of_block(const Indices& list, Index per_square) const {
    const Index first = packing.block_starts[block], end = packing.block_starts[block + 1];
    return std::span(list).subspan(first * per_square, (end - first) * per_square);
  }

  // The memory of panels [first, end).
  void fetch(Index first, Index end, Lookahead<T>& lookahead) const {
    for (const T* start : std::span(source.starts).first(tensors)) {
      if (packing.transposes()) {
        lookahead.add(start, std::span(packing.first_lanes).subspan(first, end - first),
                      of_block(packing.square_vectors, kLanes<T>));
      } else if (const auto heads = packing.runs.heads_of(first, end);
                 std::ssize(heads) <= 2 * (end - first)) {
        lookahead.add(start, heads, terms);
      }
    }
  }

  const Packing& packing;
  std::span<const Index> terms;
  Index block;
  // Without a blend, only its first tensor counts.
  Blended<T> source;
  int tensors = 1;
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

template <class T, class Source>
HWY_NOINLINE HWY_FLATTEN void pack_lines(const Factor<T>& from, const Source source, Index number,
                                         Panel<T>& panel) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const Packing& packing = from.packing;
  const std::span<const Run> runs = packing.runs.of(number);
  const Index depth = std::ssize(from.terms);
  const Index *const lanes = &packing.lanes[number * kLanes<T>], *const terms = from.terms.data();
  if (std::array<Index, (kLanes<T> + 3) / 4> fours; runs.front().length == kLanes<T>) {
    const Index first = lanes[0];
    for (Index k = 0; k < depth; ++k) hn::Store(source.load(d, first + terms[k]), d, panel.lines[k]);
  } else if (find_fours(runs, fours)) {
    for (Index k = 0; k < depth; ++k) {
      const auto four = [&, term = terms[k]](auto part, int i)
                            HWY_ATTR { return source.load(part, term + fours[i]); };
      hn::Store(join_fours(d, four), d, panel.lines[k]);
    }
  } else if (is_interleaved<T>(lanes, from.terms)) {
    for (Index k = 0; k < depth; k += 4) {
      V vectors[4];
      LOSSLAND_EACH(i, 4) vectors[i] = source.load(d, lanes[0] + terms[k] + i * kLanes<T>);
      deinterleave(vectors);
      LOSSLAND_EACH(i, 4) hn::Store(vectors[i], d, panel.lines[k + i]);
    }
  } else if (packing.transposes()) {
    const Square* square = &packing.squares[packing.block_starts[from.block]];
    for (const Index offset : from.of_block(packing.square_offsets, 1)) {
      V vectors[kLanes<T>];
      LOSSLAND_EACH(i, kLanes<T>) vectors[i] = source.load(d, offset + lanes[i]);
      deinterleave(vectors);
      LOSSLAND_EACH(i, kLanes<T>) hn::Store(vectors[i], d, panel.lines[square->lines[i]]);
      ++square;
    }
  } else {
    T* const numbers = reinterpret_cast<T*>(panel.lines);
    if (runs.back().lane + runs.back().length < kLanes<T>) std::fill_n(numbers, depth * kLanes<T>, T{0});
    for_runs<kLanes<T>, T>(runs, terms, depth, [&](auto part, Index in_memory, Index in_panel) HWY_ATTR {
      hn::StoreU(source.load(part, in_memory), part, numbers + in_panel);
    });
  }
  for (Index k = depth; k % 6 != 0; ++k) hn::Store(hn::Zero(d), d, panel.lines[k]);
}

template <class T>
HWY_INLINE void pack_panel(const Factor<T>& from, Index number, Panel<T>& panel) {
  from.tensors > 1 ? pack_lines(from, from.source, number, panel)
                   : pack_lines(from, Stored<T>{from.source.starts[0]}, number, panel);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
