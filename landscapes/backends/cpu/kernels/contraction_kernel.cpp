#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/peak.hpp"
#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"
#include "landscapes/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/contraction_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/pack-inl.h"
#include "landscapes/backends/cpu/kernels/row-inl.h"
#include "landscapes/backends/cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE void pack_tile(const Runs& runs, Index tile, Index width, const T* from, const Index* lines,
                          Index count, T* packed) {
  constexpr Index kWidth = kLanes<T> * kTileVectors;
  if (runs.whole && width == kWidth)
    return pack_vectors<kTileVectors>(from, &runs.heads[tile * kTileVectors], lines, count, packed);
  if (width % kLanes<T> != 0) std::fill_n(packed, count * kWidth, T{0});
  const Index done = pack_transposed<kWidth>(from, runs.of(tile), lines, count, packed);
  pack<kWidth>(from, runs.of(tile), lines + done, count - done, packed + done * kWidth);
}

// Columns [first, end) of one batch by the broadcast method, through copies of b and, if need be, of c.
template <class T>
HWY_INLINE void multiply_packed(const Piece& piece, Product<T>& p, Index rows, Index first, Index end) {
  constexpr Index kWidth = kLanes<T> * kTileVectors;
  HWY_ALIGN T packed_b[kBlockDepth * kWidth], packed_c[kBlockRows * kWidth];
  const T* const b = p.b.start + p.b.batches[0];
  const Index* const b_depth = p.b_depth;
  p.b = {packed_b, kMultiples<0>.data()};
  p.b_depth = kMultiples<kWidth>.data();
  p.b_columns = kMultiples<kLanes<T>>.data();
  for (Index tile = first / kWidth; tile * kWidth < end; ++tile) {
    const Index width = std::min(kWidth, end - tile * kWidth), vectors = ceil_div(width, kLanes<T>);
    pack_tile(piece.b_runs, tile, width, b, b_depth, p.depth, packed_b);
    p.c_columns = whole_vectors<T>(piece.c_runs, tile);
    if (p.c_columns != nullptr) {
      multiply<Method::broadcast>(p, {0, 1, 0, rows, 0, vectors});
      continue;
    }
    Product<T> aside = p;
    aside.c = {packed_c, kMultiples<0>.data(), kMultiples<kWidth>.data()};
    aside.c_columns = kMultiples<kLanes<T>>.data();
    aside.epilogues = {};
    multiply<Method::broadcast>(aside, {0, 1, 0, rows, 0, vectors});
    unpack<kWidth>(packed_c, piece.c_runs.of(tile), p.c.rows, rows, p.accumulate, p.c.start + p.c.batches[0]);
  }
}

// By the broadcast method, where b and c lie. Tiles of two heights take turns on parts that stay in cache.
template <class T>
HWY_INLINE void multiply_in_place(const Piece& piece, Product<T>& p, Part all) {
  constexpr Index kCachedVectors = 8192 / (kLanes<T> * sizeof(T));
  p.b_columns = piece.b_runs.heads.data();
  p.c_columns = piece.c_runs.heads.data();
  all.first_column /= kLanes<T>;
  all.end_column /= kLanes<T>;
  if (all.end_row <= kTileRows) return multiply<Method::broadcast>(p, all);
  const Index columns = std::max<Index>(1, kCachedVectors / kTileVectors / (p.depth + 1)) * kTileVectors;
  const Index batches = std::max<Index>(1, columns / (all.end_column - all.first_column));
  for (Index batch = 0; batch < all.end_batch; batch += batches) {
    for (Index column = all.first_column; column < all.end_column; column += columns) {
      multiply<Method::broadcast>(p, {batch, std::min(all.end_batch, batch + batches), 0, all.end_row, column,
                                      std::min(all.end_column, column + columns)});
    }
  }
}

// Columns [first, end) by the other methods: b streams past as many rows of a as the first-level cache holds.
template <Method kMethod, class T>
void multiply_vectors(const Piece& piece, Product<T>& p, Part part) {
  constexpr Index kRoom = std::max<Index>(16384 / (kLanes<T> * sizeof(T)), 4 * kVectorBlockDepth);
  HWY_ALIGN T packed_a[kRoom * kLanes<T>];
  Index packed_rows[kBlockRows];
  const Matrices<const T> a = p.a;
  const Index* const a_depth = p.a_depth;
  const Index rows = part.end_row, most = kRoom / 4 / std::max<Index>(p.depth, 1) * 4;
  const Index together = round_up(ceil_div(rows, ceil_div(rows, most)), 4);
  p.b_columns = piece.columns.in[kB].data();
  p.c_columns = piece.columns.in[kC].data();
  for (; part.first_row < rows; part.first_row += together) {
    part.end_row = std::min(rows, part.first_row + together);
    for (Index row = part.first_row; piece.pack_a && row < part.end_row; ++row) {
      packed_rows[row] = (row - part.first_row) * p.depth * kLanes<T>;
      pack_vectors<1>(a.row(0, row), kMultiples<0>.data(), a_depth, p.depth, packed_a + packed_rows[row]);
      p.a = {packed_a, kMultiples<0>.data(), packed_rows};
      p.a_depth = kMultiples<kLanes<T>>.data();
    }
    multiply<kMethod>(p, part);
  }
}

template <class T>
void run_task(const ContractionPlan& plan, const Task& task, const Memory<T>& memory) {
  const Piece& piece = plan.pieces[task.piece];
  const Index row = task.row_block * piece.block_rows,
              rows = std::min(piece.block_rows, piece.rows.size - row);
  const Index batches = piece.pack_a || piece.pack_b ? 1 : task.end_batch - task.first_batch;
  const Part part{0, batches, 0, rows, task.first_column, task.end_column};
  for (Index batch = task.first_batch; batch < task.end_batch; batch += batches) {
    // Once even without terms, to store the zeros.
    for (Index term = 0; term == 0 || term < piece.depth.size; term += piece.block_depth) {
      Product<T> p = product_at(plan, piece, memory, batch, row, term);
      if (piece.method == Method::dot) {
        multiply_vectors<Method::dot>(piece, p, part);
      } else if (piece.method == Method::lanewise) {
        multiply_vectors<Method::lanewise>(piece, p, part);
      } else if (piece.method == Method::row) {
        multiply_row(piece, p, batches);
      } else if (piece.method == Method::ragged_dot) {
        multiply_ragged_dot(piece, p, batches);
      } else if (piece.pack_b) {
        multiply_packed(piece, p, rows, task.first_column, task.end_column);
      } else {
        multiply_in_place(piece, p, part);
      }
    }
  }
}

void run_floats(const ContractionPlan& plan, const Task& task, const Memory<float>& memory) {
  run_task(plan, task, memory);
}

void run_doubles(const ContractionPlan& plan, const Task& task, const Memory<double>& memory) {
  run_task(plan, task, memory);
}

Simd target_simd(Precision precision) {
  const bool narrow = precision == Precision::float32;
  return {narrow ? kLanes<float> : kLanes<double>, kTileVectors,
          narrow ? kPanelRows<float> : kPanelRows<double>, kPanelVectors, kCanPair && has_separate_adders()};
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {
namespace {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);
HWY_EXPORT(target_simd);

// Below this, waking another thread costs more than it saves.
constexpr double kParallelMultiplications = 1e6;

template <class T, class Kernel>
void run_tasks(const ContractionPlan& plan, const Memory<T>& memory, bool parallel, Kernel kernel) {
  parallel = parallel && plan.multiplications >= kParallelMultiplications;
  const std::vector<Task> finer = parallel ? finer_tasks(plan, thread_count()) : std::vector<Task>();
  const std::span<const Task> tasks = finer.empty() ? plan.tasks : finer;
  const auto run_range = [&](Index first, Index end) {
    const auto has_panels = [&](Index i) {
      return i < std::ssize(tasks) && plan.pieces[tasks[i].piece].method == Method::panels;
    };
    for (Index i = first; i < end; ++i) {
      has_panels(i) ? run_panels(plan, tasks[i], has_panels(i + 1) ? &tasks[i + 1] : nullptr, memory)
                    : kernel(plan, tasks[i], memory);
    }
  };
  if (!finer.empty()) {
    parallel_ranges(std::ssize(tasks), 1, run_range);
  } else if (parallel) {
    parallel_for(std::ssize(plan.groups) - 1,
                 [&](Index group) { run_range(plan.groups[group], plan.groups[group + 1]); });
  } else {
    run_range(0, std::ssize(tasks));
  }
  if (plan.epilogue_pass) run(*plan.epilogue_pass, memory, parallel);
}

}  // namespace

Simd simd_for(Precision precision) { return HWY_DYNAMIC_DISPATCH(target_simd)(precision); }

void run(const ContractionPlan& plan, const Memory<float>& memory, bool parallel) {
  run_tasks(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_floats));
}

void run(const ContractionPlan& plan, const Memory<double>& memory, bool parallel) {
  run_tasks(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_doubles));
}

}  // namespace lossland::cpu
#endif
