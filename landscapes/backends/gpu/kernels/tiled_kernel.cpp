// The kernel of products whose operands are used many times. It finds each operand's entries as it loads
// them, so neither a convolution's patches nor a matrix in another layout is written out.
#include <fmt/core.h>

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

// The next terms are on their way to registers while those in shared memory are multiplied.
constexpr const char* kTiled = R"(
  SHARED T left[2][$DEPTH][$GROUP_ROWS + $PADDING];
  SHARED T right[2][$DEPTH][$GROUP_COLUMNS + $PADDING];
  const U thread = LOCAL_ID, group = GROUP_ID;
  const U first_row = group % $ROW_TILES * $GROUP_ROWS;
  const U first_column = group / $ROW_TILES % $COLUMN_TILES * $GROUP_COLUMNS;
  const U split = group / ($ROW_TILES * $COLUMN_TILES) % $SPLITS;
  const U batch = group / ($ROW_TILES * $COLUMN_TILES * $SPLITS);
  const U down = thread / ($GROUP_COLUMNS / $THREAD_COLUMNS), across = thread % ($GROUP_COLUMNS / $THREAD_COLUMNS);
  const U end = split + 1 < $SPLITS ? (split + 1) * $SPLIT_TERMS : $TERMS;

  T sums[$THREAD_ROWS * $THREAD_COLUMNS], next_left[$LEFT_NUMBERS], next_right[$RIGHT_NUMBERS];
#pragma unroll
  for (int i = 0; i < $THREAD_ROWS * $THREAD_COLUMNS; ++i) sums[i] = 0;

  U first_term = split * $SPLIT_TERMS;
  $FETCH
#pragma unroll 1
  for (U turn = 0; first_term < end; turn ^= 1) {
    $SHARE
    BARRIER;
    first_term += $DEPTH;
    if (first_term < end) {
      $FETCH
    }
#pragma unroll
    for (int level = 0; level < $DEPTH; ++level) {
#pragma unroll
      for (int i = 0; i < $THREAD_ROWS; ++i) {
        const T x = left[turn][level][place_in_tile(down, i, $THREAD_ROWS, $GROUP_ROWS)];
#pragma unroll
        for (int j = 0; j < $THREAD_COLUMNS; ++j) {
          const T y = right[turn][level][place_in_tile(across, j, $THREAD_COLUMNS, $GROUP_COLUMNS)];
          sums[i * $THREAD_COLUMNS + j] = fma(x, y, sums[i * $THREAD_COLUMNS + j]);
        }
      }
    }
  }

#define FOR_EACH_RUN_OF_RESULTS                                                                             \
  _Pragma("unroll") for (int slot = 0; slot < $TOGETHER; slot += $RUN) {                                     \
    const int i = done + slot;                                                                               \
    const U row = first_row + place_in_tile(down, i / $THREAD_COLUMNS, $THREAD_ROWS, $GROUP_ROWS);           \
    const U column = first_column + place_in_tile(across, i % $THREAD_COLUMNS, $THREAD_COLUMNS, $GROUP_COLUMNS); \
    if (($ROWS % $GROUP_ROWS != 0 && row >= $ROWS) || ($COLUMNS % $GROUP_COLUMNS != 0 && column >= $COLUMNS)) continue;
#pragma unroll
  for (int done = 0; done < $THREAD_ROWS * $THREAD_COLUMNS; done += $TOGETHER) {
    T side[$SIDES][$TOGETHER];
    FOR_EACH_RUN_OF_RESULTS $FINISH }
    FOR_EACH_RUN_OF_RESULTS $STORE }
  }
)";

// The statements that take an operand's part of a tile to registers, and from there to shared memory.
struct Transport {
  std::string fetch, share;
  Index numbers;
};

Transport transport(KernelWriter& writer, const TiledProduct& product, int side) {
  const TileShape& shape = product.shape;
  const std::string_view name = side == 0 ? "left" : "right", counter = side == 0 ? "row" : "column";
  const Tensor& operand = product.operands[side];
  const Counter along = side == 0 ? kRow : kColumn;
  const bool is_adjacent = product.terms_adjacent[side];
  Run run{kRun, {is_adjacent ? kTerm : along}};
  if (spread_of(operand, run) != Spread::contiguous) run.length = 1;
  const Index all = shape.group[side] * shape.depth, each_turn = shape.threads() * run.length;
  const Index numbers = ceil_div(all, each_turn) * run.length;
  const std::string head = fmt::format(
      "\n#pragma unroll\nfor (int i = 0; i < {0}; i += {1}) {{\n"
      "const U entry = i * GROUP + thread * {1}, {2} = entry % {4}, {3} = entry / {4};\n"
      "if ({5} && entry >= {6}) continue;\n",
      numbers, run.length, is_adjacent ? "level" : "place", is_adjacent ? "place" : "level",
      is_adjacent ? shape.depth : shape.group[side], all % each_turn != 0, all);
  const std::string next = fmt::format("next_{}[i + j]", name);
  const std::string for_each_step = fmt::format("\n#pragma unroll\nfor (int j = 0; j < {}; ++j)", run.length);
  return {fmt::format("{0}const U term = first_term + level, {1} = first_{1} + place;\n"
                      "if (({2} || term < {3}) && ({4} || {1} < {5})) {6} else {{{7} {8} = 0; }}\n}}\n",
                      head, counter, product.terms % shape.depth == 0, product.terms,
                      product.sides[side] % shape.group[side] == 0, product.sides[side],
                      writer.evaluate({{.source = operand}}, run, next), for_each_step, next),
          fmt::format("{}{} {}[turn]{} = {};\n}}\n", head, for_each_step, name,
                      is_adjacent ? "[level + j][place]" : "[level][place + j]", next),
          numbers};
}

}  // namespace

KernelCall generate(const TiledProduct& product, Precision precision) {
  KernelWriter writer(precision);
  std::string fetch, share;
  for (const int side : {0, 1}) {
    const std::string name = side == 0 ? "ROW" : "COLUMN";
    writer.set(name + "S", product.sides[side]);
    writer.set(name + "_TILES", product.tiles(side));
    writer.set("GROUP_" + name + "S", product.shape.group[side]);
    writer.set("THREAD_" + name + "S", product.shape.thread[side]);
    const Transport operand = transport(writer, product, side);
    writer.set(side == 0 ? "LEFT_NUMBERS" : "RIGHT_NUMBERS", operand.numbers);
    fetch += operand.fetch;
    share += operand.share;
  }
  const Run run{product.shape.thread[1] % kRun == 0 && product.sides[1] % kRun == 0 ? kRun : 1, {kColumn}};
  writer.set("FETCH", fetch);
  writer.set("SHARE", share);
  writer.set("RUN", run.length);
  writer.set("DEPTH", product.shape.depth);
  writer.set("PADDING", TileShape::kPadding);
  writer.set("TERMS", product.terms);
  writer.set("SPLIT_TERMS", product.split_terms);
  writer.set("SPLITS", product.splits());
  writer.set("TOGETHER",
             finished_together(product.finish, product.shape.thread[0] * product.shape.thread[1]));
  writer.set_finish(product.finish, product.out, run, "sums[i + j]");
  writer.reach(std::max({product.sides[0], product.sides[1], product.terms}));
  return writer.finish(kFunctions, kTiled,
                       product.tiles(0) * product.tiles(1) * product.splits() * product.batch,
                       product.shape.threads());
}

}  // namespace lossland::gpu
