// The register tiles of a contraction. Every operand is addressed through tables of offsets.
#if defined(LOSSLAND_CPU_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_TILES_INL_H
#undef LOSSLAND_CPU_TILES_INL_H
#else
#define LOSSLAND_CPU_TILES_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// A tile with fewer sums leaves no time to fetch from the stream.
inline constexpr int kStreamingSums = 10;

struct Part {
  Index first_batch, end_batch, first_row, end_row, first_column, end_column;
};

// A table of offsets. Even ones are counted from the first, since adding is faster than looking them up.
template <bool kEven>
class Distances {
 public:
  Distances(const Index* offsets, Index count)
      : offsets_(offsets), step_(kEven && count > 1 ? offsets[1] - offsets[0] : 0) {}
  explicit Distances(Index step) requires(kEven) : offsets_(nullptr), step_(step) {}

  Index operator[](Index i) const { return kEven ? i * step_ : offsets_[i]; }

 private:
  const Index* offsets_;
  Index step_;
};

// The lines of the stream that a tile of kSums fetches, if any. Its loop fetches one with each term, since
// the processor would drop most of a burst.
template <int kSums>
HWY_INLINE const std::byte* lines_ahead(Stream& stream, Index depth) {
  return kSums >= kStreamingSums && stream.has_more() ? stream.take(depth * Stream::kLine).data() : nullptr;
}

template <Method kMethod, bool kEven, int kRows, int kColumns, class T, class V>
HWY_INLINE void add_terms(const T* const (&a)[kRows], const T* const (&b)[kColumns], Distances<kEven> in_a,
                          Distances<kEven> in_b, Index depth, const std::byte* ahead,
                          V (&sums)[kRows][kColumns]) {
  const hn::DFromV<V> d;
  const auto add_term = [&](Index k, V(&into)[kRows][kColumns]) HWY_ATTR {
    V right[kColumns];
    LOSSLAND_EACH(j, kColumns) right[j] = hn::LoadU(d, b[j] + in_b[k]);
    LOSSLAND_EACH(i, kRows) {
      const V left = kMethod == Method::broadcast ? hn::Set(d, a[i][in_a[k]]) : hn::LoadU(d, a[i] + in_a[k]);
      LOSSLAND_EACH(j, kColumns) into[i][j] = hn::MulAdd(left, right[j], into[i][j]);
    }
  };
  Index k = 0;
  if constexpr (kRows * kColumns <= 4) {
    // So few sums would each wait for their last term, so long ones are split in three.
    if (depth >= 16) {
      V more[2][kRows][kColumns];
      LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) more[0][i][j] = more[1][i][j] = hn::Zero(d);
      for (; k + 3 <= depth; k += 3) {
        add_term(k, sums);
        add_term(k + 1, more[0]);
        add_term(k + 2, more[1]);
      }
      LOSSLAND_EACH(i, kRows)
      LOSSLAND_EACH(j, kColumns) sums[i][j] = hn::Add(sums[i][j], hn::Add(more[0][i][j], more[1][i][j]));
    }
  }
  if (kRows * kColumns >= kStreamingSums && ahead != nullptr) {
    for (; k != depth; ++k) {
      __builtin_prefetch(ahead + k * Stream::kLine, 0, 2);
      add_term(k, sums);
    }
  } else {
    for (; k != depth; ++k) add_term(k, sums);
  }
}

// Stores the sum of each kSpread neighbouring lanes. Each round adds neighbours and halves the number of
// vectors, which takes far fewer shuffles than adding up each vector for itself.
template <Index kSpread, int kCount, class V, class T>
HWY_INLINE void add_lanes(const V (&vectors)[kCount], T* totals) {
  const hn::DFromV<V> d;
  if constexpr (kSpread == 1) {
    LOSSLAND_EACH(i, kCount) hn::Store(vectors[i], d, totals + i * kLanes<T>);
  } else {
#if HWY_TARGET != HWY_SCALAR
    constexpr int kHalf = (kCount + 1) / 2;
    V halves[kHalf];
    LOSSLAND_EACH(i, kHalf) {
      const V low = vectors[2 * i], high = vectors[std::min(2 * i + 1, kCount - 1)];
      halves[i] = hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
    add_lanes<kSpread / 2>(halves, totals);
#endif
  }
}

template <int kRows, int kColumns, class T>
HWY_INLINE void store_totals(const T* totals, bool accumulate, T* const (&rows)[kRows],
                             const Index (&columns)[kColumns]) {
  const auto store = [&](auto d) HWY_ATTR {
    constexpr int kStep = hn::MaxLanes(d);
    LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns / kStep) {
      T* const to = rows[i] + columns[j * kStep];
      const auto total = hn::LoadU(d, totals + i * kColumns + j * kStep);
      hn::StoreU(accumulate ? hn::Add(total, hn::LoadU(d, to)) : total, d, to);
    }
  };
  if constexpr (kColumns == 4) {
    if (columns[1] == columns[0] + 1 && columns[2] == columns[0] + 2 && columns[3] == columns[0] + 3)
      return store(hn::CappedTag<T, 4>());
  }
  store(hn::CappedTag<T, 1>());
}

// A part that is a whole number of tiles. To the compiler a store may change any table, so what the loops
// need is read before them.
template <Method kMethod, bool kEven, int kRows, int kColumns, class T>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Product<T>& p, const Part& part) {
  const hn::ScalableTag<T> d;
  const Index depth = p.depth, first_row = part.first_row, height = part.end_row - first_row;
  const Distances<kEven> a_rows(p.a.rows + first_row, height), c_rows(p.c.rows + first_row, height),
      in_a(p.a_depth, depth), in_b(p.b_depth, depth);
  const Index a_first = kEven ? p.a.rows[first_row] + p.a_depth[0] : 0, b_first = kEven ? p.b_depth[0] : 0,
              c_first = kEven ? p.c.rows[first_row] : 0;
  Stream& stream = *p.stream;
  for (Index batch = part.first_batch; batch < part.end_batch; ++batch) {
    const T* const a = p.a.start + p.a.batches[batch] + a_first;
    T* const c = p.c.start + p.c.batches[batch] + c_first;
    for (Index column = part.first_column; column < part.end_column; column += kColumns) {
      const T* right[kColumns];
      Index columns[kColumns];
      LOSSLAND_EACH(j, kColumns) {
        right[j] = p.b.start + p.b.batches[batch] + b_first + p.b_columns[column + j];
        columns[j] = p.c_columns[column + j];
      }
      for (Index row = 0; row < height; row += kRows) {
        hn::Vec<decltype(d)> sums[kRows][kColumns];
        if (kMethod != Method::dot && p.epilogues.bias) {
          LOSSLAND_EACH(i, kRows) {
            const auto bias = hn::Set(d, *p.epilogues.bias.row(batch, first_row + row + i));
            LOSSLAND_EACH(j, kColumns) sums[i][j] = bias;
          }
        } else {
          LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) sums[i][j] = hn::Zero(d);
        }
        const T* left[kRows];
        LOSSLAND_EACH(i, kRows) left[i] = a + a_rows[row + i];
        // By the time the sums are ready, their places will be in cache.
        if (kMethod == Method::broadcast && kRows > 1 && depth >= 32) {
          LOSSLAND_EACH(i, kRows) fetch_for_writing(c + c_rows[row + i] + columns[0]);
        }
        add_terms<kMethod>(left, right, in_a, in_b, depth, lines_ahead<kRows * kColumns>(stream, depth),
                           sums);
        T* rows[kRows];
        LOSSLAND_EACH(i, kRows) rows[i] = c + c_rows[row + i];
        if constexpr (kMethod == Method::dot) {
          hn::Vec<decltype(d)> all[kRows * kColumns];
          LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) all[i * kColumns + j] = sums[i][j];
          HWY_ALIGN T totals[kRows * kColumns + kLanes<T>];
          add_lanes<kLanes<T>>(all, totals);
          store_totals(totals, p.accumulate, rows, columns);
        } else {
          store_with_epilogue(sums, p.epilogues, batch, first_row + row, rows, columns);
        }
      }
    }
  }
}

template <Method kMethod>
inline constexpr int kMostRows = kMethod == Method::broadcast ? kTileRows : 4;
template <Method kMethod>
inline constexpr int kMostColumns = kMethod == Method::broadcast ? kTileVectors : std::max(kTileVectors, 3);

// Small tiles take little of the time, so they have no second version.
template <Method kMethod, bool kEven, class T, int kRows, int kColumns>
inline constexpr auto kTileKernel =
    &multiply_tiles<kMethod, kEven && kRows >= 3 && kColumns >= 2, kRows, kColumns, T>;

template <Method kMethod, bool kEven, class T, int... kShape>
constexpr auto tile_table(std::integer_sequence<int, kShape...> /*shapes*/) {
  return std::array{
      kTileKernel<kMethod, kEven, T, kShape % kMostRows<kMethod> + 1, kShape / kMostRows<kMethod> + 1>...};
}

// Divides [first, end) into the fewest tiles of at most kMost, of nearly equal size: a very small one would
// wait on its sums. Calls body(size, first, end) for the tiles of each size.
template <Index kMost, class Body>
HWY_INLINE void for_tile_sizes(Index first, Index end, Body body) {
  const Index tiles = (end - first + kMost - 1) / kMost, missing = tiles * kMost - (end - first);
  Index size = kMost;
  while ((kMost - size + 1) * tiles <= missing) --size;
  const Index middle = end - (missing - (kMost - size) * tiles) * (size - 1);
  body(size, first, middle);
  if (middle < end) body(size - 1, middle, end);
}

template <Method kMethod, class T>
HWY_INLINE void multiply(const Product<T>& p, Part part) {
  constexpr int kRows = kMostRows<kMethod>, kColumns = kMostColumns<kMethod>;
  constexpr std::make_integer_sequence<int, kRows * kColumns> kShapes;
  static constexpr std::array kTiles = {tile_table<kMethod, false, T>(kShapes),
                                        tile_table<kMethod, true, T>(kShapes)};
  // A single row with many terms has registers to spare for more columns.
  if constexpr (kMethod == Method::broadcast) {
    constexpr int kRowVectors = 8;
    const Index wide_end = part.end_column - (part.end_column - part.first_column) % kRowVectors;
    if (part.end_row == 1 && wide_end > part.first_column) {
      multiply_tiles<kMethod, false, 1, kRowVectors>(
          p, {part.first_batch, part.end_batch, 0, 1, part.first_column, wide_end});
      if (wide_end == part.end_column) return;
      part.first_column = wide_end;
    }
  }
  for_tile_sizes<kColumns>(
      part.first_column, part.end_column, [&](Index width, Index first_column, Index end_column) {
        for_tile_sizes<kRows>(
            part.first_row, part.end_row, [&](Index height, Index first_row, Index end_row) {
              kTiles[p.even ? 1 : 0][(width - 1) * kRows + height - 1](
                  p, {part.first_batch, part.end_batch, first_row, end_row, first_column, end_column});
            });
      });
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
