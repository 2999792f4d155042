#pragma once

#include <optional>

#include "landscapes/backends/cpu/plans/map_plan.hpp"
#include "landscapes/backends/cpu/plans/packing.hpp"

namespace lossland::cpu {

// The shape of the register tiles on the SIMD target in use.
struct Simd {
  Index lanes;
  // Vectors in a row of a broadcast tile.
  Index tile_vectors;
  // The tile that multiplies panels, and whether Winograd's inner product makes it faster on this processor.
  Index panel_rows, panel_vectors;
  bool pairs;

  Index tile_columns() const { return lanes * tile_vectors; }
  Index panel_columns() const { return lanes * panel_vectors; }
};

Simd simd_for(Precision precision);

inline constexpr Index kTileRows = 6;
// A task takes at most this many rows, and this many terms at a time, so that its part of A stays in the
// second-level cache and one tile of B in the first.
inline constexpr Index kBlockRows = 192, kBlockDepth = 256;
// The same where a term is a vector.
inline constexpr Index kVectorBlockDepth = 128;
inline constexpr Index kPanelBlockRows = 256;
// The terms of a single row that stay in registers.
inline constexpr int kRowTerms = 9;

// c[batch, row, column] (+)= sum over depth of a[batch, row, depth] * b[batch, depth, column].
enum class Method {
  broadcast,   // vectors run along the columns, and a is a scalar
  panels,      // the same, on copies of a and b that are made for the tiles
  row,         // the same, for a single row, with vectors as wide as the columns allow
  lanewise,    // vectors run along the batch
  dot,         // vectors run along the depth, and their lanes are added at the end
  ragged_dot,  // the same, for a single row, with vectors as wide as the terms allow
};

// A kernel can apply an epilogue whose operand lies like the result, or, except in a gate, is constant along
// the kernel's vectors.
inline bool kernel_can_apply(const Epilogue& epilogue, bool follows_result, bool is_constant) {
  return follows_result || (is_constant && epilogue.op != Op::gate);
}

// The tensors of a contraction: a, b, c, then the operand of each epilogue.
inline constexpr int kA = 0, kB = 1, kC = 2, kTensors = 3 + kMaxEpilogues;

// For each index of one role, its offset in each tensor that the role moves.
struct Offsets {
  Index size = 0;
  std::array<Indices, kTensors> in;
};

// A part of a contraction that is a plain box. Different pieces write different results.
struct Piece {
  Method method = Method::broadcast;
  std::array<Address, kTensors> starts;
  Offsets batches, rows, depth;
  // Only the size, for the methods that have runs instead.
  Offsets columns;
  // With a single row, the columns or the terms: as whole vectors, as vectors of four lanes, and alone.
  std::array<Offsets, 3> vectors;
  Index block_rows = 0, block_depth = 0;
  Runs b_runs, c_runs;
  Packing a_packing, b_packing;
  // Whether panels are multiplied by Winograd's inner product.
  bool pairs = false;
  // Operands that would fall on few cache sets, or that do not lie in whole vectors, are copied.
  bool pack_a = false, pack_b = false;
  // Whether, after that, rows and terms are evenly spaced.
  bool even = false;
  // For each epilogue, whether its operand lies like c; if not, it is constant along the columns.
  std::array<bool, kMaxEpilogues> epilogue_follows_c{};
};

struct Task {
  Index piece;
  Index first_batch, end_batch;
  Index row_block;
  Index first_column, end_column;
};

// A contraction step for one size of tile.
struct ContractionPlan {
  std::vector<Piece> pieces;
  std::vector<Task> tasks;
  // Where each group of tasks starts, and the last ends. A group touches the same memory, so one thread runs
  // it.
  Indices groups;
  bool accumulate = false;
  // Either the kernel applies the epilogues, or a pass after it does.
  std::vector<Op> epilogues;
  std::optional<MapPlan> epilogue_pass;
  double multiplications = 0;
};

ContractionPlan plan_contraction(const ContractStep& step, const TileLayout& layout, Simd simd);

// Appends the packings that read the blend's buffer. Returns false if some piece reads it in another way.
bool find_packings(ContractionPlan& plan, const Blend& blend, std::vector<Packing*>& packings);

// The plan's tasks, in strips so narrow that `threads` can share them evenly; nothing if they already can.
// Each result is summed as before.
std::vector<Task> finer_tasks(const ContractionPlan& plan, Index threads);

void run(const ContractionPlan& plan, const Memory<float>& memory, bool parallel);
void run(const ContractionPlan& plan, const Memory<double>& memory, bool parallel);

// One task of a piece that multiplies panels, and the one that this thread is likely to run next, if any.
void run_panels(const ContractionPlan& plan, const Task& task, const Task* following,
                const Memory<float>& memory);
void run_panels(const ContractionPlan& plan, const Task& task, const Task* following,
                const Memory<double>& memory);

}  // namespace lossland::cpu
