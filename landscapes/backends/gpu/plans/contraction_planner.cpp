// A contraction goes to the library if it is a large matrix product, to the tiled kernel if its operands are
// reused enough, and otherwise to a thread for each result.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "landscapes/backends/gpu/plans/planner.hpp"

namespace lossland::gpu {
namespace {

// The tensors of the axes. Each epilogue's operand follows them, and then each derived loop.
constexpr std::size_t kLeft = 0, kRight = 1, kOut = 2, kPacked = 3, kFirstEpilogue = 4;

constexpr Index kFar = std::numeric_limits<Index>::max();

// Each is also tried transposed.
constexpr std::array<TileShape, 7> kTileShapes = {{{{128, 128}, {8, 8}},
                                                   {{64, 64}, {4, 4}},
                                                   {{32, 128}, {4, 4}},
                                                   {{16, 256}, {4, 4}},
                                                   {{32, 32}, {2, 2}},
                                                   {{16, 64}, {2, 2}},
                                                   {{16, 16}, {1, 1}}}};

// The cheapest, counting the padding and each thread's reads of shared memory.
TileShape choose_shape(std::array<Index, 2> sides, Index batch, Precision precision) {
  // Every OpenCL device has this much.
  constexpr Index kSharedBytes = 32 << 10;
  TileShape best = kTileShapes.back();
  Index least = kFar;
  for (const auto& [group, thread] : kTileShapes) {
    for (const TileShape& shape :
         {TileShape{group, thread}, {{group[1], group[0]}, {thread[1], thread[0]}}}) {
      const Index groups = batch * ceil_div(sides[0], shape.group[0]) * ceil_div(sides[1], shape.group[1]);
      const Index shared =
          (group[0] + group[1] + 2 * kTilePadding) * kTileDepth * bytes_per_number(precision);
      const Index cost = groups * (thread[0] * thread[1] + 2 * (thread[0] + thread[1]));
      const bool leaves_idle = thread[0] > 4 && groups * kGroup < kEnoughThreads;
      if (shared > kSharedBytes || leaves_idle || cost >= least) continue;
      least = cost;
      best = shape;
    }
  }
  return best;
}

// Gives the axes of these counters, outermost first, the strides of a dense tensor. Returns its size.
Index pack(Axes& axes, const std::vector<Counter>& counters) {
  for (Axis& axis : axes) axis.strides[kPacked] = 0;
  Index size = 1;
  for (auto counter = counters.rbegin(); counter != counters.rend(); ++counter) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (axis->counter == *counter) axis->strides[kPacked] = std::exchange(size, size * axis->extent);
    }
  }
  return size;
}

// The axes of these counters as the results of a loop, in the order in which a tensor lies.
Axes as_results(const Axes& axes, const std::vector<Counter>& counters, std::size_t tensor) {
  Axes results;
  for (const Axis& axis : axes) {
    if (std::ranges::count(counters, axis.counter) > 0)
      results.push_back({axis.extent, kResult, axis.strides});
  }
  std::ranges::stable_sort(results, std::greater(), [&](const Axis& axis) { return axis.strides[tensor]; });
  return results;
}

// A tensor as a batch of matrices whose rows and columns these counters run over, if it lies like one.
std::optional<Matrices> as_matrices(const Axes& axes, std::size_t tensor, Counter rows, Counter columns) {
  std::array<Index, kCounters> strides{};
  for (const Digit& digit : digits_of(axes, tensor)) {
    if (digit.extent != range_of(axes, digit.counter) || digit.stride < 0) return std::nullopt;
    strides[digit.counter] = digit.stride;
  }
  for (const bool transposed : {false, true}) {
    const Counter inner = transposed ? columns : rows, outer = transposed ? rows : columns;
    const Index length = range_of(axes, inner),
                leading = range_of(axes, outer) == 1 ? length : strides[outer];
    if ((length == 1 || strides[inner] == 1) && leading >= length &&
        leading <= std::numeric_limits<int>::max())
      return Matrices{.leading = leading, .batch_stride = strides[kBatch], .transposed = transposed};
  }
  return std::nullopt;
}

}  // namespace

class ContractionPlanner {
 public:
  ContractionPlanner(Planner& planner, const ContractStep& step) : planner_(planner), step_(step) {
    read_axes();
    derive_loops();
    std::erase_if(axes_, [](const Axis& axis) { return axis.extent == 1; });
    arrange();
  }

  void plan() {
    constexpr Index kLeastSide = 4, kLeastTile = 128, kLongBatch = 8;
    const Tuning& tuning = planner_.device_.tuning();
    const Index rows = range(kRow), columns = range(kColumn), terms = range(kTerm);
    const Index results = rows * columns * range(kBatch), shortest = std::min({rows, columns, terms});
    const double work = static_cast<double>(results) * static_cast<double>(terms);
    const bool fits_library =
        std::max({rows, columns, terms, range(kBatch)}) <= std::numeric_limits<int>::max();
    if (derived_.empty() && fits_library && work >= static_cast<double>(tuning.library_work) &&
        shortest >= tuning.library_side && results >= 16 * tuning.library_side * tuning.library_side)
      return plan_library();
    // Where both operands are per-sample, tiles would read one number of each cache line.
    const bool interleaved = std::ranges::any_of(axes_, [](const Axis& axis) {
      return axis.counter == kBatch && axis.strides[kOut] == 1 && axis.extent >= kLongBatch;
    });
    const bool tiles_pay = shortest >= kLeastSide && rows * columns >= kLeastTile && !interleaved;
    tiles_pay&& work >= static_cast<double>(tuning.own_kernel_work) ? plan_tiles() : plan_loop();
  }

 private:
  struct Derived {
    std::size_t owner, tensor;
    DerivedLoop loop;
  };

  Index range(Counter counter) const { return range_of(axes_, counter); }

  void read_axes() {
    Shape extents = step_.extents;
    if (step_.per_sample) extents.push_back(planner_.layout_.samples());
    for (const Index extent : extents) axes_.push_back({extent, kResult, {}});
    std::vector<scheduling::Operand> operands(step_.tensors.begin(), step_.tensors.end());
    operands.push_back(step_.tensors[kOut]);
    for (const scheduling::Epilogue& epilogue : step_.epilogues) operands.push_back(epilogue.operand);
    for (const scheduling::Operand& operand : operands) {
      const scheduling::Access access = planner_.layout_.access(operand, step_.per_sample);
      starts_.push_back(planner_.locate(access.start));
      for (std::size_t i = 0; i < axes_.size(); ++i) axes_[i].strides.push_back(access.strides[i]);
    }
  }

  // Of a window's three loops, one moves the result and one runs over the terms. The third follows from them.
  void derive_loops() {
    for (const graph::Window& window : step_.windows) {
      const auto moves_result = [&](Index axis) { return step_.tensors[kOut].map.strides[axis] != 0; };
      const bool makes_image = moves_result(window.image);
      Axis& follower = axes_[makes_image ? window.position : window.image];
      const Axis& summed = axes_[moves_result(window.tap) ? window.position : window.tap];
      const std::size_t owner = follower.strides[kRight] != 0 || summed.strides[kLeft] != 0 ? kRight : kLeft;
      derived_.push_back({owner,
                          follower.strides.size(),
                          {{},
                           makes_image ? window.padding : -window.padding,
                           makes_image ? window.stride : 1,
                           std::exchange(follower.extent, 1),
                           follower.strides[owner]}});
      for (Axis& axis : axes_) axis.strides.push_back(0);
      axes_[makes_image ? window.image : window.position].strides.back() = makes_image ? 1 : window.stride;
      axes_[window.tap].strides.back() = makes_image ? -window.dilation : window.dilation;
    }
  }

  // About how far one step of the axis moves an operand, and 0 if the operand does not depend on it.
  Index distance(const Axis& axis, std::size_t operand) const {
    Index sum = std::abs(axis.strides[operand]);
    for (const auto& [owner, tensor, loop] : derived_) {
      if (owner == operand) sum += std::abs(axis.strides[tensor]) * std::max<Index>(std::abs(loop.stride), 1);
    }
    return sum;
  }

  // Whether the innermost term lies closer in the operand than the innermost step of another counter.
  bool terms_adjacent(const Axes& axes, std::size_t operand, Counter other) const {
    std::array<Index, kCounters> innermost{};
    for (const Axis& axis : axes) innermost[axis.counter] = distance(axis, operand);
    return innermost[kTerm] != 0 && (innermost[other] == 0 || innermost[kTerm] < innermost[other]);
  }

  // Results run in the order of the output, with its innermost axis among the columns. Terms run in the order
  // of the larger operand.
  void arrange() {
    std::array<double, 2> sizes = {1, 1};
    for (const Axis& axis : axes_) {
      for (const std::size_t side : {kLeft, kRight})
        sizes[side] *= distance(axis, side) != 0 ? static_cast<double>(axis.extent) : 1;
    }
    larger_ = sizes[kRight] > sizes[kLeft] ? kRight : kLeft;
    std::ranges::stable_sort(axes_, std::greater(), [&](const Axis& axis) {
      return axis.strides[kOut] != 0 ? axis.strides[kOut] : distance(axis, larger_);
    });
    const auto is_batch = [&](const Axis& axis) {
      return distance(axis, kLeft) != 0 && distance(axis, kRight) != 0;
    };
    for (const Axis& axis : axes_) {
      if (axis.strides[kOut] != 0 && !is_batch(axis))
        sides_ = distance(axis, kLeft) != 0 ? std::array{kRight, kLeft} : std::array{kLeft, kRight};
    }
    for (Axis& axis : axes_) {
      axis.counter = axis.strides[kOut] == 0          ? kTerm
                     : is_batch(axis)                 ? kBatch
                     : distance(axis, sides_[0]) != 0 ? kRow
                                                      : kColumn;
    }
  }

  Tensor tensor(const Axes& axes, std::size_t which) const {
    Tensor made{starts_[which], digits_of(axes, which)};
    for (const Derived& derived : derived_) {
      if (derived.owner == which)
        made.derived.emplace_back(derived.loop).digits = digits_of(axes, derived.tensor);
    }
    return made;
  }

  // What is done to a total before it is stored.
  Code finish(const Axes& axes) const {
    Code code = {{Op::input}};
    const auto apply = [&](Op op, std::size_t operand) {
      const int total = static_cast<int>(code.size()) - 1;
      if (op != Op::relu) code.push_back({.source = tensor(axes, operand)});
      code.push_back(op == Op::relu ? Operation{op, {total, -1, -1}} : Operation{op, {total + 1, total, -1}});
    };
    if (step_.accumulate) apply(Op::add, kOut);
    for (std::size_t i = 0; i < step_.epilogues.size(); ++i) apply(step_.epilogues[i].op, kFirstEpilogue + i);
    return code;
  }

  void plan_loop() {
    Axes axes = axes_;
    for (Axis& axis : axes) axis.counter = axis.counter == kTerm ? kTerm : kResult;
    planner_.append(
        {.results = range_of(axes, kResult),
         .terms = range(kTerm),
         .terms_adjacent = terms_adjacent(axes, larger_, kResult),
         .term = {{.source = tensor(axes, kLeft)}, {.source = tensor(axes, kRight)}, {Op::mul, {0, 1, -1}}},
         .finish = finish(axes),
         .out = tensor(axes, kOut)});
  }

  // Adds up `count` packed copies of the result, and finishes it.
  void unpack(Location copies, Index count) {
    const Axes axes = as_results(axes_, {kBatch, kRow, kColumn}, kOut);
    const Index results = range_of(axes, kResult);
    Tensor source{copies, digits_of(axes, kPacked)};
    source.digits.push_back({kTerm, 1, count, results, true});
    planner_.append({.results = results,
                     .terms = count,
                     .term = {{.source = source}},
                     .finish = finish(axes),
                     .out = tensor(axes, kOut)},
                    false);
  }

  void plan_tiles() {
    constexpr Index kLeastSplitTerms = 256;
    const std::array sides = {range(kRow), range(kColumn)};
    const Index terms = range(kTerm);
    TiledProduct product{
        .sides = sides,
        .terms = terms,
        .batch = range(kBatch),
        .shape = choose_shape(sides, range(kBatch), planner_.precision_),
        .operands = {tensor(axes_, sides_[0]), tensor(axes_, sides_[1])},
        .terms_adjacent = {terms_adjacent(axes_, sides_[0], kRow), terms_adjacent(axes_, sides_[1], kColumn)},
        .finish = finish(axes_),
        .out = tensor(axes_, kOut)};
    const Index threads = product.tiles(0) * product.tiles(1) * product.batch * kGroup;
    const Index wanted = std::max<Index>(std::min(2 * kEnoughThreads / threads, terms / kLeastSplitTerms), 1);
    product.split_terms = round_up(ceil_div(terms, wanted), kTileDepth);
    const Index splits = product.splits();
    if (splits == 1) return planner_.launches_.push_back(std::move(product));

    const Index results = pack(axes_, {kBatch, kRow, kColumn});
    const Location partial = planner_.reserve(splits * results);
    product.finish = {{Op::input}};
    product.out = {partial, digits_of(axes_, kPacked)};
    product.out.digits.push_back({kSplit, 1, splits, results, true});
    planner_.launches_.emplace_back(std::move(product));
    unpack(partial, splits);
  }

  // Columns that lie in long runs, such as the samples of each token, need no packing as a batch of matrices.
  void batch_outer_columns() {
    const Index long_run = 4 * planner_.device_.tuning().library_side;
    Axes axes = axes_;
    const auto innermost = std::ranges::find(axes.rbegin(), axes.rend(), kColumn, &Axis::counter);
    if (range(kBatch) > 1 || innermost == axes.rend() || innermost->extent < long_run ||
        as_matrices(axes_, kOut, kColumn, kRow))
      return;
    for (Axis& axis : axes)
      axis.counter = axis.counter == kColumn && &axis != &*innermost ? kBatch : axis.counter;
    if (as_matrices(axes, kOut, kColumn, kRow) && as_matrices(axes, sides_[1], kColumn, kTerm))
      axes_ = std::move(axes);
  }

  // The library's matrices are column-major, so its rows are our columns. An operand that does not lie like a
  // batch of matrices is copied into one, and so is the result.
  void plan_library() {
    batch_outer_columns();
    LibraryProduct call{{planner_.precision_, range(kColumn), range(kRow), range(kTerm), range(kBatch)}};
    const std::array<std::size_t, 3> tensors = {sides_[1], sides_[0], kOut};
    const std::array<std::array<Counter, 2>, 3> counters = {
        {{kColumn, kTerm}, {kTerm, kRow}, {kColumn, kRow}}};
    Index taken = 0;
    std::optional<Location> packed_result;
    for (int i = 0; i < 3; ++i) {
      const auto [rows, columns] = counters[i];
      const bool is_result = tensors[i] == kOut;
      Location start = starts_[tensors[i]];
      std::optional<Matrices> matrices = as_matrices(axes_, tensors[i], rows, columns);
      if (!matrices || (is_result && matrices->transposed)) {
        const Counter side = rows == kTerm ? columns : rows;
        std::vector<Counter> order = {columns, rows};
        if (!is_result)
          order =
              terms_adjacent(axes_, tensors[i], side) ? std::vector{side, kTerm} : std::vector{kTerm, side};
        if (std::ranges::count(digits_of(axes_, tensors[i]), kBatch, &Digit::counter) > 0)
          order.insert(order.begin(), kBatch);
        const Index size = pack(axes_, order);
        start = planner_.reserve(size, taken);
        taken = start.offset + size;
        matrices = as_matrices(axes_, kPacked, rows, columns);
        if (is_result) {
          packed_result = start;
        } else {
          const Axes axes = as_results(axes_, order, kPacked);
          planner_.append({.results = size,
                           .finish = {{.source = tensor(axes, tensors[i])}},
                           .out = {start, digits_of(axes, kPacked)}});
        }
      }
      call.product.matrices[i] = matrices.value();
      call.product.matrices[i].offset = start.offset;
      call.banks[i] = start.bank;
    }
    call.product.accumulate = step_.accumulate && !packed_result;
    planner_.launches_.emplace_back(call);
    if (packed_result) return unpack(*packed_result, 1);
    if (!step_.epilogues.empty()) planner_.add(step_.epilogue_pass);
  }

  Planner& planner_;
  const ContractStep& step_;
  Axes axes_;
  std::vector<Location> starts_;
  std::vector<Derived> derived_;
  std::size_t larger_ = kLeft;
  // The operands that move with the rows and with the columns.
  std::array<std::size_t, 2> sides_ = {kLeft, kRight};
};

void Planner::add(const ContractStep& step) { ContractionPlanner(*this, step).plan(); }

}  // namespace lossland::gpu
