// The kernel of convolutions and of products that are too small for the library. It finds each operand's
// entries as it loads them, so no patches are written out.
#include <algorithm>

#include "landscapes/backends/gpu/kernels/writer.hpp"

namespace lossland::gpu {
namespace {

// A thread's results lie in runs of up to four, which it reads from shared memory with one instruction.
constexpr const char* kFunctions = R"(
FUNCTION U place_in_tile(U thread, int i, int per_thread, int per_group) {
  const int run = per_thread < 4 ? per_thread : 4;
  return i / run * (per_group / per_thread * run) + thread * run + i % run;
}
)";

// A thread loads several rows for one term, so the rows' part of each position is found once, before the
// loop.
constexpr const char* kTiled = R"(
  SHARED T left[$DEPTH][$GROUP_ROWS + $PADDING];
  SHARED T right[$DEPTH][$GROUP_COLUMNS + $PADDING];
  const U thread = LOCAL_ID, group = GROUP_ID;
  const U first_row = group % $ROW_TILES * $GROUP_ROWS;
  const U first_column = group / $ROW_TILES % $COLUMN_TILES * $GROUP_COLUMNS;
  const U split = group / ($ROW_TILES * $COLUMN_TILES) % $SPLITS;
  const U batch = group / ($ROW_TILES * $COLUMN_TILES * $SPLITS);
  const U down = thread / ($GROUP_COLUMNS / $THREAD_COLUMNS), across = thread % ($GROUP_COLUMNS / $THREAD_COLUMNS);
  const U near = thread % $DEPTH, far = thread / $DEPTH;

  T sums[$THREAD_ROWS * $THREAD_COLUMNS];
#pragma unroll
  for (int i = 0; i < $THREAD_ROWS * $THREAD_COLUMNS; ++i) sums[i] = 0;

#pragma unroll 1
  for (U done = 0; done < $SPLIT_TERMS; done += $DEPTH) {
    const U first_term = split * $SPLIT_TERMS + done;
#pragma unroll
    for (int i = 0; i < $GROUP_ROWS; i += $DEPTH) {
      const U level = $LEFT_ADJACENT ? near : far, place = i + ($LEFT_ADJACENT ? far : near);
      const U term = first_term + level, row = first_row + place;
      left[level][place] = term < $TERMS && row < $ROWS ? $LEFT : (T)0;
    }
#pragma unroll
    for (int i = 0; i < $GROUP_COLUMNS; i += $DEPTH) {
      const U level = $RIGHT_ADJACENT ? near : far, place = i + ($RIGHT_ADJACENT ? far : near);
      const U term = first_term + level, column = first_column + place;
      right[level][place] = term < $TERMS && column < $COLUMNS ? $RIGHT : (T)0;
    }
    BARRIER;
#pragma unroll 4
    for (int level = 0; level < $DEPTH; ++level) {
#pragma unroll
      for (int i = 0; i < $THREAD_ROWS; ++i) {
        const T x = left[level][place_in_tile(down, i, $THREAD_ROWS, $GROUP_ROWS)];
#pragma unroll
        for (int j = 0; j < $THREAD_COLUMNS; ++j) {
          const T y = right[level][place_in_tile(across, j, $THREAD_COLUMNS, $GROUP_COLUMNS)];
          sums[i * $THREAD_COLUMNS + j] = fma(x, y, sums[i * $THREAD_COLUMNS + j]);
        }
      }
    }
    BARRIER;
  }

#pragma unroll
  for (int i = 0; i < $THREAD_ROWS * $THREAD_COLUMNS; ++i) {
    const U row = first_row + place_in_tile(down, i / $THREAD_COLUMNS, $THREAD_ROWS, $GROUP_ROWS);
    const U column = first_column + place_in_tile(across, i % $THREAD_COLUMNS, $THREAD_COLUMNS, $GROUP_COLUMNS);
    if (row < $ROWS && column < $COLUMNS) {
      const T total = sums[i];
      $FINISH
      $OUT = value;
    }
  }
)";
static_assert(kTileDepth * kTileDepth == kGroup);

}  // namespace

KernelCall generate(const TiledProduct& product, Precision precision) {
  KernelWriter writer(precision);
  for (const int side : {0, 1}) {
    const std::string name = side == 0 ? "ROW" : "COLUMN", operand = side == 0 ? "LEFT" : "RIGHT";
    writer.set(name + "S", product.sides[side]);
    writer.set(name + "_TILES", product.tiles(side));
    writer.set("GROUP_" + name + "S", product.shape.group[side]);
    writer.set("THREAD_" + name + "S", product.shape.thread[side]);
    writer.set(operand, writer.element(product.operands[side]));
    writer.set(operand + "_ADJACENT", product.terms_adjacent[side]);
  }
  writer.set("DEPTH", kTileDepth);
  writer.set("PADDING", kTilePadding);
  writer.set("TERMS", product.terms);
  writer.set("SPLIT_TERMS", product.split_terms);
  writer.set("SPLITS", product.splits());
  writer.set("FINISH", writer.statements(product.finish));
  writer.set("OUT", writer.element(product.out));
  writer.reach(std::max({product.sides[0], product.sides[1], product.terms}));
  return writer.finish(kFunctions, kTiled,
                       product.tiles(0) * product.tiles(1) * product.splits() * product.batch);
}

}  // namespace lossland::gpu
