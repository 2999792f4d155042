#include "landscapes/backends/cpu/plans/contraction_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "landscapes/backends/cpu/plans/boxes.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kTaskColumns = 512, kTaskMultiplications = Index{1} << 20;
// The vector-by-vector methods stream this many columns of b from the second-level cache.
constexpr Index kVectorTaskColumns = 64;
// Each task copies its block of a, which so many columns repay.
constexpr Index kPanelTaskColumns = 1024;

// From this many terms on, a tile repays the work before and after its loop over panels.
constexpr Index kLongDepth = 96;

// The size of the fewest equal parts of at most `limit`.
Index even_share(Index total, Index limit) {
  return total == 0 ? 1 : ceil_div(total, ceil_div(total, limit));
}

Offsets offsets_in(const Loops& loops, std::initializer_list<int> tensors, Index epilogues = 0) {
  Offsets offsets{size_of(loops)};
  for (const int tensor : tensors) offsets.in[tensor] = offsets_of(loops, tensor);
  for (int tensor = 3; tensor < 3 + epilogues; ++tensor) offsets.in[tensor] = offsets_of(loops, tensor);
  return offsets;
}

bool is_even(const Indices& offsets) {
  const auto uneven = [&](Index before, Index after) { return after - before != offsets[1] - offsets[0]; };
  return std::adjacent_find(offsets.begin(), offsets.end(), uneven) == offsets.end();
}

bool has_whole_vectors(const Loops& loops, std::initializer_list<int> tensors, Index lanes) {
  return !loops.empty() && loops.back().extent % lanes == 0 &&
         std::all_of(tensors.begin(), tensors.end(),
                     [&](int tensor) { return loops.back().strides[tensor] == 1; });
}

// Makes the columns the side along which c is most nearly contiguous.
void orient(Box& box) {
  const auto finest = [](const Loops& loops) {
    return loops.empty() ? std::numeric_limits<Index>::max() : std::abs(loops.back().strides[kC]);
  };
  const bool neither = finest(box.batches) < std::min(finest(box.rows), finest(box.columns));
  if (neither ? size_of(box.rows) > size_of(box.columns) : finest(box.rows) < finest(box.columns))
    box.swap_operands();
}

// As measured: copying an operand costs about as much as using it twenty times.
bool repays_panels(const Box& box, const Simd& simd) {
  constexpr Index kLeastUses = 20, kWide = 128, kCachedNumbers = Index{1} << 17;
  const Index rows = size_of(box.rows), columns = size_of(box.columns), depth = size_of(box.depth);
  if (simd.lanes < 4 || box.is_compact || depth < kLongDepth ||
      rows * columns < kLeastUses * (rows + columns))
    return false;
  const Loop& finest = box.columns.back();
  if (finest.strides[kB] != 1 || finest.extent < simd.lanes) return true;
  // With whole vectors in b, a product that is thin, or small and plain, is faster where it lies.
  return std::min(rows, columns) >= kWide && (simd.pairs || rows * depth >= kCachedNumbers);
}

// A single row uses each number of b once, so copying b into whole vectors would cost more than it saves.
std::optional<Method> method_for_one_row(const Box& box, const Simd& simd) {
  const Index columns = size_of(box.columns), depth = size_of(box.depth);
  if (!box.rows.empty() || box.batches.empty() || depth == 0) return std::nullopt;
  if (has_whole_vectors(box.columns, {kB, kC}, simd.lanes))
    return depth <= kRowTerms ? std::optional(Method::row) : std::nullopt;
  if (columns >= depth || has_whole_vectors(box.columns, {kB, kC}, 4)) return Method::row;
  return columns > 4 && has_whole_vectors(box.depth, {kA, kB}, simd.lanes) ? Method::dot : Method::ragged_dot;
}

Method cheapest_method(const Box& box, const Simd& simd) {
  if (has_whole_vectors(box.batches, {kA, kB, kC}, simd.lanes)) return Method::lanewise;
  if (const std::optional<Method> method = method_for_one_row(box, simd)) return *method;
  if (repays_panels(box, simd)) return Method::panels;
  if (!has_whole_vectors(box.depth, {kA, kB}, simd.lanes) || size_of(box.depth) == 0)
    return Method::broadcast;
  if (box.is_compact)
    return size_of(box.columns) >= simd.tile_columns() / 2 ? Method::broadcast : Method::dot;
  // Rough cycles for one result, at two vector multiply-adds a cycle.
  const auto depth = static_cast<double>(size_of(box.depth)),
             columns = static_cast<double>(size_of(box.columns));
  const double multiplying = depth / static_cast<double>(2 * simd.lanes);
  const double dot = 1.2 * multiplying + 4;
  const double padding = static_cast<double>(round_up(size_of(box.columns), simd.lanes)) / columns;
  const double transposing = depth / static_cast<double>(std::min(size_of(box.rows), kBlockRows));
  const bool c_contiguous = !box.columns.empty() && box.columns.back().strides[kC] == 1;
  return dot < multiplying * padding + transposing + (c_contiguous ? 0 : 2) ? Method::dot : Method::broadcast;
}

void plan_broadcast(const Box& box, const Simd& simd, Piece& piece) {
  piece.columns.size = size_of(box.columns);
  piece.b_runs = Runs(offsets_of(box.columns, kB), simd.tile_columns(), simd.lanes);
  piece.c_runs = Runs(offsets_of(box.columns, kC), simd.tile_columns(), simd.lanes);
  piece.block_depth = even_share(piece.depth.size, kBlockDepth);
  // Copying pays when the copy is used often and the original would fall on few cache sets.
  const bool compact =
      box.is_compact || (box.depth.size() == 1 && box.depth[0].strides[kB] <= simd.tile_columns());
  piece.pack_b = (piece.rows.size >= 48 && !compact) || !piece.b_runs.whole || !piece.c_runs.whole;
}

// Covers the loops with the widest vectors that are whole in these tensors.
std::array<Offsets, 3> vectors_of(Loops lines, std::initializer_list<int> tensors, const Simd& simd) {
  const Index length = has_whole_vectors(lines, tensors, 1) ? std::exchange(lines.back().extent, 1) : 1;
  const std::array<Index, 3> widths = {simd.lanes, std::min<Index>(simd.lanes, 4), 1};
  std::array<Offsets, 3> vectors;
  for (Index first = 0, kind = 0; kind < std::ssize(widths); ++kind) {
    const Index width = widths[kind], count = (length - first) / width;
    Loops loops = lines;
    loops.push_back({count, {width, width, width}});
    vectors[kind] = offsets_in(loops, tensors);
    for (Indices& offsets : vectors[kind].in)
      for (Index& offset : offsets) offset += first;
    first += count * width;
  }
  return vectors;
}

void plan_one_row(const Box& box, const Simd& simd, Piece& piece) {
  if (piece.method == Method::row) {
    piece.columns.size = size_of(box.columns);
    piece.block_depth = even_share(piece.depth.size, kRowTerms);
    piece.vectors = vectors_of(box.columns, {kB, kC}, simd);
  } else {
    piece.columns = offsets_in(box.columns, {kB, kC});
    piece.depth.in = {};
    piece.block_depth = piece.depth.size;
    piece.vectors = vectors_of(box.depth, {kA, kB}, simd);
  }
}

// Makes an odd number of large parts even, so that two threads can share them.
Index even_parts(Index total, Index limit) {
  const Index parts = ceil_div(total, limit);
  return parts == 1 ? 1 : round_up(parts, 2);
}

void plan_panels(const Box& box, const Simd& simd, Piece& piece) {
  piece.columns.size = size_of(box.columns);
  piece.block_rows =
      round_up(ceil_div(piece.rows.size, even_parts(piece.rows.size, kPanelBlockRows)), simd.lanes);
  piece.block_depth = round_up(even_share(piece.depth.size, kPanelDepth), 12);
  piece.a_packing = {piece.rows.in[kA], piece.depth.in[kA], piece.block_depth, simd.lanes};
  piece.b_packing = {offsets_of(box.columns, kB), piece.depth.in[kB], piece.block_depth, simd.lanes};
  piece.c_runs = Runs(offsets_of(box.columns, kC), simd.panel_columns(), simd.lanes);
  piece.pairs = simd.pairs && piece.depth.size >= kLongDepth;
}

Piece plan_piece(Box box, const Simd& simd, Index epilogues) {
  Piece piece{cheapest_method(box, simd), box.starts};
  if (piece.method == Method::lanewise || piece.method == Method::dot) {
    Loop& vectorized = piece.method == Method::dot ? box.depth.back() : box.batches.back();
    vectorized.extent /= simd.lanes;
    for (Index& stride : vectorized.strides) stride *= simd.lanes;
  }
  piece.batches = offsets_in(box.batches, {kA, kB, kC}, epilogues);
  piece.rows = offsets_in(box.rows, {kA, kC}, epilogues);
  piece.depth = offsets_in(box.depth, {kA, kB});
  piece.block_rows = std::min(round_up(even_share(piece.rows.size, kBlockRows), 12), piece.rows.size);
  if (piece.method == Method::broadcast) {
    plan_broadcast(box, simd, piece);
  } else if (piece.method == Method::row || piece.method == Method::ragged_dot) {
    plan_one_row(box, simd, piece);
  } else if (piece.method == Method::panels) {
    plan_panels(box, simd, piece);
  } else {
    piece.columns = offsets_in(box.columns, {kB, kC});
    piece.block_depth = even_share(piece.depth.size, kVectorBlockDepth);
    piece.pack_a = piece.method == Method::lanewise && piece.columns.size >= 12;
  }
  const auto even_terms = [&](int tensor) { return is_even(piece.depth.in[tensor]); };
  piece.even = piece.depth.size > 0 && box.rows.size() == 1 && (piece.pack_a || even_terms(kA)) &&
               (piece.pack_b || even_terms(kB));
  return piece;
}

// Whether the kernel can apply the epilogues in this box, and how it finds each operand.
bool plan_epilogues(const ContractStep& step, const Box& box, Piece& piece) {
  Loops across = box.columns;
  if (piece.method == Method::lanewise) across.push_back(box.batches.back());
  if (piece.method != Method::lanewise && piece.method != Method::row && !piece.c_runs.whole) return false;

  for (int i = 0; i < std::ssize(step.epilogues); ++i) {
    const auto all_columns = [&](auto test) { return std::all_of(across.begin(), across.end(), test); };
    piece.epilogue_follows_c[i] =
        all_columns([&](const Loop& loop) { return loop.strides[3 + i] == loop.strides[kC]; });
    const bool constant = all_columns([&](const Loop& loop) { return loop.strides[3 + i] == 0; });
    if (!kernel_can_apply(step.epilogues[i], piece.epilogue_follows_c[i], constant)) return false;
  }
  return true;
}

// Upper bounds on a task; 0 leaves the choice to the piece.
struct TaskSize {
  Index batches = 0, columns = 0;
};

void add_tasks(const Simd& simd, TaskSize size, ContractionPlan& plan) {
  const Piece& piece = plan.pieces.back();
  const bool broadcast = piece.method == Method::broadcast, panels = piece.method == Method::panels;
  const bool row = piece.method == Method::row || piece.method == Method::ragged_dot;
  const Index depth = std::max<Index>(piece.depth.size, 1) * (broadcast || panels || row ? 1 : simd.lanes);
  const Index per_column = piece.block_rows * depth;
  const Index most_columns = row                ? piece.columns.size
                             : size.columns > 0 ? size.columns
                             : broadcast        ? std::max(kTaskColumns, kTaskMultiplications / per_column)
                                                : kVectorTaskColumns;
  const Index columns =
      panels ? round_up(ceil_div(piece.columns.size, even_parts(piece.columns.size, kPanelTaskColumns)),
                        simd.panel_columns())
             : round_up(even_share(piece.columns.size, most_columns),
                        broadcast ? simd.tile_columns() : std::max<Index>(simd.tile_vectors, 3));
  const Index batches =
      size.batches > 0 ? size.batches : std::max<Index>(1, kTaskMultiplications / (per_column * columns));
  for (Index batch = 0; batch < piece.batches.size; batch += batches) {
    for (Index column = 0; column < piece.columns.size; column += columns) {
      for (Index block = 0; block < ceil_div(piece.rows.size, piece.block_rows); ++block) {
        plan.tasks.push_back({std::ssize(plan.pieces) - 1, batch,
                              std::min(piece.batches.size, batch + batches), block, column,
                              std::min(piece.columns.size, column + columns)});
      }
    }
  }
  plan.multiplications += static_cast<double>(piece.batches.size * piece.rows.size) *
                          static_cast<double>(piece.columns.size) *
                          static_cast<double>(piece.depth.size == 0 ? 0 : depth);
}

// The boxes of a padded convolution work on the same cache lines, so they take turns on small parts: a few of
// its groups at a time, or, where each box is one tap of the filters' gradient, a few of their columns.
TaskSize shared_task_size(const std::vector<Box>& boxes) {
  constexpr Index kCachedElements = 8192, kTapColumns = 64;
  if (boxes.size() < 2) return {};
  Index largest = 1;
  bool alike = true;
  for (const Box& box : boxes) {
    const Index results = size_of(box.rows) * size_of(box.columns), depth = size_of(box.depth);
    largest = std::max(largest, results + (depth > results ? 2 * depth : 0));
    alike = alike && results == size_of(boxes[0].rows) * size_of(boxes[0].columns);
  }
  const bool grouped = size_of(boxes[0].batches) > 1, large = largest > kCachedElements;
  return {grouped ? std::max<Index>(1, kCachedElements / largest) : 0, alike && large ? kTapColumns : 0};
}

void group_tasks(TaskSize shared, ContractionPlan& plan) {
  const bool together = shared.batches > 0 || shared.columns > 0;
  const auto place = [](const Task& task) {
    return std::tuple(task.first_batch, task.row_block, task.first_column);
  };
  if (together) std::ranges::stable_sort(plan.tasks, {}, place);
  for (Index i = 0; i < std::ssize(plan.tasks); ++i) {
    if (i == 0 || !together || place(plan.tasks[i]) != place(plan.tasks[i - 1])) plan.groups.push_back(i);
  }
  plan.groups.push_back(std::ssize(plan.tasks));
}

}  // namespace

ContractionPlan plan_boxes(const std::vector<Box>& boxes, bool accumulate, const Simd& simd) {
  ContractionPlan plan{.accumulate = accumulate};
  for (const Box& box : boxes) {
    plan.pieces.push_back(plan_piece(box, simd, 0));
    add_tasks(simd, {}, plan);
  }
  group_tasks({}, plan);
  return plan;
}

ContractionPlan plan_contraction(const ContractStep& step, const TileLayout& layout, Simd simd) {
  simd.pairs = simd.pairs && !step.exact;
  ContractionPlan plan{.accumulate = step.accumulate};
  const Index epilogues = std::ssize(step.epilogues);
  bool kernel_epilogues = true;
  std::vector<Box> boxes = boxes_of(step, layout);
  const TaskSize shared = shared_task_size(boxes);
  for (Box& box : boxes) {
    if (step.accumulate && size_of(box.depth) == 0) continue;
    orient(box);
    plan.pieces.push_back(plan_piece(box, simd, epilogues));
    kernel_epilogues = kernel_epilogues && plan_epilogues(step, box, plan.pieces.back());
    add_tasks(simd, shared, plan);
  }
  group_tasks(shared, plan);
  if (kernel_epilogues) {
    for (const Epilogue& epilogue : step.epilogues) plan.epilogues.push_back(epilogue.op);
  } else if (epilogues > 0) {
    plan.epilogue_pass = plan_map(step.epilogue_pass, layout, simd.lanes);
  }
  return plan;
}

bool find_packings(ContractionPlan& plan, const Blend& blend, std::vector<Packing*>& packings) {
  for (Piece& piece : plan.pieces) {
    const bool in_a = blend.covers(piece.starts[kA]);
    if (piece.method != Method::panels || (!in_a && !blend.covers(piece.starts[kB]))) return false;
    packings.push_back(in_a ? &piece.a_packing : &piece.b_packing);
  }
  return true;
}

std::vector<Task> finer_tasks(const ContractionPlan& plan, Index threads) {
  // A multiple of every target's strip. Each task copies its block of a, which fewer would not repay.
  constexpr Index kColumns = 96;
  const Index count = std::ssize(plan.tasks);
  const auto has_panels = [](const Piece& piece) { return piece.method == Method::panels; };
  if (count >= 4 * threads || count % threads == 0 || !std::ranges::all_of(plan.pieces, has_panels))
    return {};
  const Index parts = count < threads ? ceil_div(threads, count) : 2;
  std::vector<Task> tasks;
  for (const Task& task : plan.tasks) {
    const Index width = round_up(ceil_div(task.end_column - task.first_column, parts), kColumns);
    for (Index first = task.first_column; first < task.end_column; first += width) {
      Task& part = tasks.emplace_back(task);
      part.first_column = first;
      part.end_column = std::min(task.end_column, first + width);
    }
  }
  return tasks;
}

}  // namespace lossland::cpu
