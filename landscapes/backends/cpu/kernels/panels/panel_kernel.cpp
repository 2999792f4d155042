// Large products. A block of a waits in the second-level cache as panels, and b passes through the first, a
// tile's width at a time.
#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/panels/panel_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/panels/panel_pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// At most so many lines of the stream, or one line that is in cache.
template <class T>
HWY_INLINE Lines<T> lines_of(Stream& stream, Index most) {
  const Stream::Range range = stream.take(most * Stream::kLine);
  const Index* const lines = kMultiples<Stream::kLine / sizeof(T)>.data();
  if (range.empty()) return {reinterpret_cast<const T*>(&stream), lines, lines};
  return {reinterpret_cast<const T*>(range.data()), lines, lines + (range.size() - 1) / Stream::kLine};
}

// The products of rows [row, row + kRows) of a with the columns of b, three terms at a time.
template <bool kPairs, int kRows, int kVectors, class T, class V>
HWY_INLINE void sum_terms(const Panel<T>& a, Index row, const Panel<T>* b, Index depth, Lines<T> ahead,
                          V (&sums)[kRows][kVectors]) {
  const hn::DFromV<V> d;
  constexpr Index kLine = kLanes<T>, kPanel = sizeof(Panel<T>) / sizeof(T);
  LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kVectors) {
    sums[i][j] =
        kPairs ? hn::Add(hn::Set(d, a.correction[row + i]), hn::Load(d, b[j].correction)) : hn::Zero(d);
  }
  const T *left = a.lines[0] + row, *right = b->lines[0];
  for (const T* const end = right + depth * kLine; right < end; left += 3 * kLine, right += 3 * kLine) {
    ahead.fetch_one();
    V b0[kVectors], b1[kVectors];
    if constexpr (kPairs) {
      LOSSLAND_EACH(j, kVectors) {
        b0[j] = hn::Load(d, right + j * kPanel);
        b1[j] = hn::Load(d, right + j * kPanel + kLine);
      }
      LOSSLAND_EACH(i, kRows) {
        const V a0 = hn::Set(d, left[i]), a1 = hn::Set(d, left[kLine + i]);
        LOSSLAND_EACH(j, kVectors)
        sums[i][j] = hn::MulAdd(hn::Add(a0, b1[j]), hn::Add(a1, b0[j]), sums[i][j]);
      }
    }
    LOSSLAND_EACH(term, 3) {
      if (kPairs && term < 2) continue;
      LOSSLAND_EACH(j, kVectors) b0[j] = hn::Load(d, right + j * kPanel + term * kLine);
      LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kVectors) {
        sums[i][j] = hn::MulAdd(hn::Set(d, left[term * kLine + i]), b0[j], sums[i][j]);
      }
    }
  }
}

// A block of a times a tile's width of b.
template <class T>
struct Strip {
  const Panel<T>* a;
  Panel<T>* b;
  Index rows;
  bool pairs;
  // Of a, measured once some tile needs them.
  TermSquares<T>& squares;
  // The columns of c, and their offsets if they are whole vectors.
  std::span<const Run> runs;
  const Index* vectors;
  // Otherwise their offsets in fours, if they lie so.
  const Index* fours = nullptr;
};

// A tile that lacks some rows, or whose columns are not whole vectors in memory.
template <int kVectors, class T>
HWY_NOINLINE HWY_FLATTEN void store_ragged(const Product<T>& p, const Strip<T>& strip, Index row,
                                           const T* tile) {
  const hn::ScalableTag<T> d;
  const Index height = std::min<Index>(kPanelRows<T>, strip.rows - row);
  if (kLanes < T >> 4 && strip.fours != nullptr) {
    const hn::CappedTag<T, 4> four;
    constexpr int kFours = kVectors * kLanes<T> / 4;
    // The next tile's results, which would otherwise keep its stores waiting.
    for (Index i = row + kPanelRows<T>; i < std::min(row + 2 * kPanelRows<T>, strip.rows); i += 4)
      LOSSLAND_EACH(j, kFours) fetch_for_writing(p.c.row(0, i) + strip.fours[j]);
    const bool accumulate = p.accumulate;
    for (Index i = 0; i < height; ++i, tile += 4 * kFours) {
      T* const line = p.c.row(0, row + i);
      LOSSLAND_EACH(j, kFours) {
        const auto sums = hn::Load(four, tile + 4 * j);
        hn::StoreU(accumulate ? hn::Add(sums, hn::LoadU(four, line + strip.fours[j])) : sums, four,
                   line + strip.fours[j]);
      }
    }
    return;
  }
  if (strip.vectors == nullptr) {
    return unpack<kVectors * kLanes<T>>(tile, strip.runs, p.c.rows + row, height, p.accumulate,
                                        p.c.start + p.c.batches[0]);
  }
  Index columns[kVectors];
  std::copy_n(strip.vectors, kVectors, columns);
  for (Index i = 0; i < height; ++i) {
    hn::Vec<decltype(d)> sums[1][kVectors];
    LOSSLAND_EACH(j, kVectors) sums[0][j] = hn::Load(d, tile + (i * kVectors + j) * kLanes<T>);
    store_with_epilogue(sums, p.epilogues, 0, row + i, {p.c.row(0, row + i)}, columns);
  }
}

template <int kVectors, class T>
HWY_NOINLINE HWY_FLATTEN void multiply_strip(const Product<T>& p, const Strip<T>& strip, Lookahead<T>& soon,
                                             Lookahead<T>& later) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  constexpr int kRows = kPanelRows<T>;
  const Index depth = p.depth, rounds = ceil_div(depth, 3);
  const T root_depth = std::sqrt(static_cast<T>(depth));
  // Pairing ends once more than a third of the tiles have been multiplied twice.
  int credit = 3;
  for (Index row = 0; row < strip.rows; row += kRows) {
    const Lines<T> ahead = !soon.empty()    ? soon.take(rounds)
                           : !later.empty() ? later.take(rounds)
                                            : lines_of<T>(*p.stream, rounds);
    const Panel<T>& a = strip.a[row / kLanes<T>];
    const Index lane = row % kLanes<T>;
    V sums[kRows][kVectors];
    bool is_summed = false;
    if (kCanPair && strip.pairs && credit > 0) {
      sum_terms<true>(a, lane, strip.b, depth, ahead, sums);
      is_summed = accept_pairs(a, lane, strip.b, root_depth, sums);
      // Trying again makes the result the same as if the squares had been known from the start.
      if (HWY_UNLIKELY(!is_summed && !strip.squares.is_known())) {
        strip.squares.measure({strip.a, strip.a + ceil_div(strip.rows, kLanes<T>)}, depth);
        LOSSLAND_EACH(j, kVectors) strip.squares.mark_safe(strip.b[j]);
        row -= kRows;
        continue;
      }
      credit += is_summed ? 1 : -2;
    }
    if (!is_summed) sum_terms<false>(a, lane, strip.b, depth, ahead, sums);
    if (kCanPair && strip.pairs) {
      LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kVectors) {
        sums[i][j] =
            hn::Mul(sums[i][j], hn::Mul(hn::Set(d, a.scale[lane + i]), hn::Load(d, strip.b[j].scale)));
      }
    }
    if (p.epilogues.bias) {
      LOSSLAND_EACH(i, kRows) {
        const V bias = hn::Set(d, *p.epilogues.bias.row(0, std::min(row + i, strip.rows - 1)));
        LOSSLAND_EACH(j, kVectors) sums[i][j] = hn::Add(sums[i][j], bias);
      }
    }
    if (strip.vectors != nullptr && row + kRows <= strip.rows) {
      T* rows[kRows];
      Index columns[kVectors];
      LOSSLAND_EACH(i, kRows) rows[i] = p.c.row(0, row + i);
      LOSSLAND_EACH(j, kVectors) columns[j] = strip.vectors[j];
      store_with_epilogue(sums, p.epilogues, 0, row, rows, columns);
    } else {
      HWY_ALIGN T tile[kRows][kVectors][kLanes<T>];
      LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kVectors) hn::Store(sums[i][j], d, tile[i][j]);
      store_ragged<kVectors>(p, strip, row, tile[0][0]);
    }
  }
}

template <class T, int... kLess>
constexpr auto strip_table(std::integer_sequence<int, kLess...> /*widths*/) {
  return std::array{&multiply_strip<kLess + 1, T>...};
}

// One block of terms, for one batch of a task.
template <class T>
struct PanelBlock {
  PanelBlock(const ContractionPlan& plan, const Task& of, const Memory<T>& memory, Index batch, Index term)
      : piece(plan.pieces[of.piece]),
        task(of),
        first_row(task.row_block * piece.block_rows),
        rows(std::min(piece.block_rows, piece.rows.size - first_row)),
        p(product_at(plan, piece, memory, batch, first_row, term)),
        a(piece.a_packing, memory, p.a.start + p.a.batches[0], {p.a_depth, p.a_depth + p.depth},
          term / piece.block_depth),
        b(piece.b_packing, memory, p.b.start + p.b.batches[0], {p.b_depth, p.b_depth + p.depth}, a.block) {}

  Index first_panel() const { return first_row / kLanes<T>; }
  Index end_panel() const { return ceil_div(first_row + rows, kLanes<T>); }
  // The panels of b in the strip that starts at this column.
  Index vectors_at(Index column) const {
    return std::min<Index>(kPanelVectors, ceil_div(task.end_column - column, kLanes<T>));
  }

  // All that a strip reads and writes, apart from a.
  void fetch_strip(Index column, Lookahead<T>& lookahead) const {
    const Index panel = column / kLanes<T>, tile = panel / kPanelVectors;
    b.fetch(panel, panel + vectors_at(column), lookahead);
    if (!piece.c_runs.whole) return;
    const auto fetch = [&](const auto& matrices) {
      lookahead.add(matrices.start + matrices.batches[0], piece.c_runs.heads_of(tile, tile + 1),
                    {matrices.rows, matrices.rows + rows});
    };
    if (!p.accumulate) fetch(p.c);
    p.epilogues.for_each_with_columns(fetch);
  }

  const Piece& piece;
  const Task& task;
  Index first_row, rows;
  Product<T> p;
  Factor<T> a, b;
};

template <class T>
void multiply_block(const PanelBlock<T>& block, const PanelBlock<T>* next, Panel<T>* a) {
  constexpr Index kWidth = kPanelVectors * kLanes<T>;
  static constexpr auto kStrips = strip_table<T>(std::make_integer_sequence<int, kPanelVectors>());
  const Piece& piece = block.piece;
  const Task& task = block.task;
  const auto fill = [&](const Factor<T>& from, Index first, Index count, Panel<T>* panels) HWY_ATTR {
    for (Index i = 0; i < count; ++i) {
      pack_panel(from, first + i, panels[i]);
      if (kCanPair && piece.pairs) prepare_pairs(panels[i], block.p.depth);
    }
  };
  fill(block.a, block.first_panel(), block.end_panel() - block.first_panel(), a);
  Lookahead<T> later;
  if (next != nullptr) next->a.fetch(next->first_panel(), next->end_panel(), later);
  Panel<T> b[kPanelVectors];
  TermSquares<T> squares;
  for (Index column = task.first_column; column < task.end_column; column += kWidth) {
    const Index vectors = block.vectors_at(column), tile = column / kWidth;
    fill(block.b, column / kLanes<T>, vectors, b);
    for (Index j = 0; kCanPair && squares.is_known() && j < vectors; ++j) squares.mark_safe(b[j]);
    Lookahead<T> soon;
    if (column + kWidth < task.end_column) {
      block.fetch_strip(column + kWidth, soon);
    } else if (next != nullptr) {
      next->fetch_strip(next->task.first_column, soon);
    }
    Strip<T> strip{
        a, b, block.rows, piece.pairs, squares, piece.c_runs.of(tile), whole_vectors<T>(piece.c_runs, tile)};
    std::array<Index, (kWidth + 3) / 4> fours;
    if (strip.vectors == nullptr && find_fours(strip.runs, fours)) strip.fours = fours.data();
    kStrips[vectors - 1](block.p, strip, soon, later);
  }
}

template <class T>
void run_panel_task(const ContractionPlan& plan, const Task& task, const Task* following,
                    const Memory<T>& memory) {
  const Piece& piece = plan.pieces[task.piece];
  const Block a = Block::of<Panel<T>>(kPanelBlockRows / kLanes<T>);
  for (Index batch = task.first_batch; batch < task.end_batch; ++batch) {
    for (Index term = 0; term < piece.depth.size; term += piece.block_depth) {
      std::optional<PanelBlock<T>> next;
      if (term + piece.block_depth < piece.depth.size) {
        next.emplace(plan, task, memory, batch, term + piece.block_depth);
      } else if (batch + 1 < task.end_batch) {
        next.emplace(plan, task, memory, batch + 1, 0);
      } else if (following != nullptr) {
        next.emplace(plan, *following, memory, following->first_batch, 0);
      }
      multiply_block<T>({plan, task, memory, batch, term}, next ? &*next : nullptr, a.as<Panel<T>>());
    }
  }
}

void panels_of_floats(const ContractionPlan& plan, const Task& task, const Task* following,
                      const Memory<float>& memory) {
  run_panel_task(plan, task, following, memory);
}

void panels_of_doubles(const ContractionPlan& plan, const Task& task, const Task* following,
                       const Memory<double>& memory) {
  run_panel_task(plan, task, following, memory);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {

HWY_EXPORT(panels_of_floats);
HWY_EXPORT(panels_of_doubles);

void run_panels(const ContractionPlan& plan, const Task& task, const Task* following,
                const Memory<float>& memory) {
  HWY_DYNAMIC_DISPATCH(panels_of_floats)(plan, task, following, memory);
}

void run_panels(const ContractionPlan& plan, const Task& task, const Task* following,
                const Memory<double>& memory) {
  HWY_DYNAMIC_DISPATCH(panels_of_doubles)(plan, task, following, memory);
}

}  // namespace lossland::cpu
#endif
