// The products of a chunk with filters that are transformed a block at a time, just before their use.
#if defined(LOSSLAND_CPU_WINOGRAD_RAW_FILTERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_WINOGRAD_RAW_FILTERS_INL_H
#undef LOSSLAND_CPU_WINOGRAD_RAW_FILTERS_INL_H
#else
#define LOSSLAND_CPU_WINOGRAD_RAW_FILTERS_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/panels/panel_pack-inl.h"
#include "landscapes/backends/cpu/kernels/winograd/transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// The transforms of so many target and source channels, which stay in the second-level cache.
template <class T>
struct FilterBlock {
  static constexpr Index kRows = 32, kPacked = 2, kDepth = kPacked * WinogradPlan::RawFilters::kChannels;

  // With a spare row, so that the entries fall on different cache sets.
  HWY_ALIGN T entries[kPatch * kPatch][kDepth + 1][kRows];
};

// G g
template <class V>
HWY_INLINE void transform_taps(const V (&taps)[3], V (&entries)[kPatch]) {
  const auto entry = [&]<int kEntry>() HWY_ATTR {
    constexpr double kWeights[] = {filter_coefficient(kEntry, 0, 3), filter_coefficient(kEntry, 1, 3),
                                   filter_coefficient(kEntry, 2, 3)};
    constexpr int kFirst = kWeights[0] == 0 ? 2 : 0;
    V sum = hn::Mul(taps[kFirst], math::constant(taps[0], kWeights[kFirst]));
    if constexpr (kWeights[1] != 0) sum = plus(plus(sum, kWeights[1], taps[1]), kWeights[2], taps[2]);
    entries[kEntry] = sum;
  };
  [&]<int... kEntry>(std::integer_sequence<int, kEntry...>) HWY_ATTR {
    (entry.template operator()<kEntry>(), ...);
  }
  (std::make_integer_sequence<int, kPatch>());
}

// The filters of a panel become the block's from (`term`, `row`) on.
template <class T>
HWY_NOINLINE HWY_FLATTEN void transform_filters(const Panel<T>& panel, Index count, FilterBlock<T>& block,
                                                Index term, Index row) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  for (Index filter = 0; filter < count; ++filter) {
    V columns[3][kPatch];
    LOSSLAND_EACH(x, 3) {
      const auto* const taps = &panel.lines[9 * filter + x];
      transform_taps<V>({hn::Load(d, taps[0]), hn::Load(d, taps[3]), hn::Load(d, taps[6])}, columns[x]);
    }
    LOSSLAND_EACH(i, kPatch) {
      V entries[kPatch];
      transform_taps<V>({columns[0][i], columns[1][i], columns[2][i]}, entries);
      LOSSLAND_EACH(j, kPatch) hn::Store(entries[j], d, &block.entries[i * kPatch + j][term + filter][row]);
    }
  }
}

// One entry of a block: target[row, vector] (+)= sum over k of filters[k, row] source[k, vector]
template <class T>
struct BlockProduct {
  const T *filters, *source;
  T* target;
  Index rows, depth, chunk_row;
  bool accumulate;
};

template <int kVectors, class T>
HWY_NOINLINE HWY_FLATTEN void multiply_block_entry(const BlockProduct<T>& p, const Index* vectors,
                                                   Lookahead<T>& lookahead) {
  const hn::ScalableTag<T> d;
  constexpr int kRows = kPanelRows<T>;
  // With these, each tile fetches its share of the next block.
  constexpr Index kFetched = 24;
  static constexpr Index kNowhere = 0;
  const Index chunk_row = p.chunk_row, depth = p.depth;
  Index columns[kVectors];
  LOSSLAND_EACH(j, kVectors) columns[j] = vectors[j];
  for (Index row = 0; row < p.rows; row += kRows) {
    Lines<T> ahead = lookahead.empty() ? Lines<T>{p.source, &kNowhere, &kNowhere} : lookahead.take(kFetched);
    const Index height = p.rows - row;
    T* const target = p.target + row * chunk_row;
    hn::Vec<decltype(d)> sums[kRows][kVectors];
    LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kVectors) sums[i][j] = hn::Zero(d);
    const T *left = p.filters + row, *right = p.source;
    const auto add_term = [&]() HWY_ATTR {
      hn::Vec<decltype(d)> terms[kVectors];
      LOSSLAND_EACH(j, kVectors) terms[j] = hn::Load(d, right + columns[j]);
      LOSSLAND_EACH(i, kRows)
      LOSSLAND_EACH(j, kVectors) sums[i][j] = hn::MulAdd(hn::Set(d, left[i]), terms[j], sums[i][j]);
      left += FilterBlock<T>::kRows;
      right += chunk_row;
    };
    for (Index k = 1; k < depth; k += 2) {
      ahead.fetch_one();
      add_term();
      add_term();
    }
    if (depth % 2 == 1) add_term();
    LOSSLAND_EACH(i, kRows) {
      if (i >= height) break;
      LOSSLAND_EACH(j, kVectors) {
        T* const to = target + i * chunk_row + columns[j];
        hn::Store(p.accumulate ? hn::Add(sums[i][j], hn::Load(d, to)) : sums[i][j], d, to);
      }
    }
  }
}

template <class T, int... kLess>
constexpr auto block_entry_table(std::integer_sequence<int, kLess...> /*widths*/) {
  return std::array{&multiply_block_entry<kLess + 1, T>...};
}

// The target's channels from `first_row` on, as many as a block has.
template <class T>
void multiply_raw_filters(const WinogradPlan& plan, const WinogradPlan::RawFilters& raw,
                          const Memory<T>& memory, Index first_row, ChunkSpace<T> space) {
  using RawFilters = WinogradPlan::RawFilters;
  using Filters = FilterBlock<T>;
  static constexpr auto kByWidth = block_entry_table<T>(std::make_integer_sequence<int, kPanelVectors>());
  const Block room = Block::of<Filters>(1);
  Filters& block = *room.as<Filters>();
  Panel<T> panel;
  const Index in = plan.patches.in, rows = std::min(Filters::kRows, plan.patches.out - first_row);
  const Index first_panel = first_row / kLanes<T>, panels = ceil_div(rows, kLanes<T>);
  // Calls visit(factor, channel within the block) for each packing's worth of a block's source channels.
  const auto for_factors = [&](Index first, auto visit) HWY_ATTR {
    for (Index channel = first; channel < std::min(in, first + Filters::kDepth);
         channel += RawFilters::kChannels) {
      const Index count = std::min(RawFilters::kChannels, in - channel);
      visit(Factor<T>(raw.packing, memory, memory[plan.filters],
                      std::span(raw.terms).subspan(channel * RawFilters::kTaps, count * RawFilters::kTaps),
                      channel / RawFilters::kChannels),
            channel - first);
    }
  };
  for (Index first = 0; first < in; first += Filters::kDepth) {
    for_factors(first, [&](const Factor<T>& from, Index term) HWY_ATTR {
      for (Index i = 0; i < panels; ++i) {
        pack_panel(from, first_panel + i, panel);
        transform_filters(panel, std::ssize(from.terms) / RawFilters::kTaps, block, term, i * kLanes<T>);
      }
    });
    Lookahead<T> lookahead;
    for_factors(first + Filters::kDepth, [&](const Factor<T>& from, Index /*term*/) HWY_ATTR {
      from.fetch(first_panel, first_panel + panels, lookahead);
    });
    for (Index entry = 0; entry < plan.patches.entries(); ++entry) {
      const BlockProduct<T> product{block.entries[entry][0],
                                    space.source + entry * plan.source.pitch + first * plan.chunk_columns,
                                    space.target + entry * plan.target.pitch + first_row * plan.chunk_columns,
                                    rows,
                                    std::min(Filters::kDepth, in - first),
                                    plan.chunk_columns,
                                    first > 0};
      const Indices& vectors = plan.products.front().vectors[entry];
      for (Index i = 0; i < std::ssize(vectors); i += kPanelVectors)
        kByWidth[std::min<Index>(kPanelVectors, std::ssize(vectors) - i) - 1](product, &vectors[i],
                                                                              lookahead);
    }
  }
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
