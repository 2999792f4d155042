#include <algorithm>
#include <limits>

#include "landscapes/backends/gpu/plans/product_plans.hpp"
#include "landscapes/backends/gpu/plans/timing_model.hpp"

namespace lossland::gpu {
namespace {

// The library's matrices are column-major, so its rows are our columns. These are the counters of its left
// operand, its right operand and its result.
constexpr std::array<std::array<Counter, 2>, 3> kCountersOfMatrices = {
    {{kColumn, kTerm}, {kTerm, kRow}, {kColumn, kRow}}};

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

std::size_t tensor_of_matrix(const Contraction& product, int i) {
  return i == 2 ? kOut : product.sides[1 - i];
}

// Nothing if the library cannot take the tensor as it lies.
std::optional<Matrices> in_place(const Contraction& product, int i) {
  const auto [rows, columns] = kCountersOfMatrices[i];
  const std::optional<Matrices> matrices =
      as_matrices(product.axes, tensor_of_matrix(product, i), rows, columns);
  return matrices && i == 2 && matrices->transposed ? std::nullopt : matrices;
}

// Columns that lie in long runs, such as the samples of each token, need no packing as a batch of matrices.
void batch_outer_columns(Contraction& product, const Tuning& tuning) {
  Axes axes = product.axes;
  const auto innermost = std::ranges::find(axes.rbegin(), axes.rend(), kColumn, &Axis::counter);
  if (product.range(kBatch) > 1 || innermost == axes.rend() || innermost->extent < 4 * tuning.library_side ||
      as_matrices(axes, kOut, kColumn, kRow))
    return;
  for (Axis& axis : axes)
    axis.counter = axis.counter == kColumn && &axis != &*innermost ? kBatch : axis.counter;
  if (as_matrices(axes, kOut, kColumn, kRow) && as_matrices(axes, product.sides[1], kColumn, kTerm))
    product.axes = std::move(axes);
}

}  // namespace

void offer_library(const Contraction& product, const Planner& planner, const Offer& offer) {
  const Tuning& tuning = planner.device().tuning();
  const Index rows = product.range(kRow), columns = product.range(kColumn), terms = product.range(kTerm);
  if (!product.derived.empty() || product.work() < static_cast<double>(tuning.library_work) ||
      std::min({rows, columns, terms}) < tuning.library_side ||
      std::max({rows, columns, terms, product.range(kBatch)}) > std::numeric_limits<int>::max() ||
      product.results() < 16 * tuning.library_side * tuning.library_side)
    return;
  Contraction laid = product;
  batch_outer_columns(laid, tuning);
  double cycles = cycles_in_library(product.work(), planner);
  for (int i = 0; i < 3; ++i) {
    if (in_place(laid, i) && (i < 2 || !product.has_finish())) continue;
    const auto [one, other] = kCountersOfMatrices[i];
    const double numbers = static_cast<double>(product.range(kBatch) * product.range(one)) *
                           static_cast<double>(product.range(other));
    cycles += cycles_to_move(2 * numbers, planner);
  }
  offer(LibraryPlan{}, cycles);
}

// An operand that does not lie like a batch of matrices is copied into one, and so is the result.
void append_launches(const LibraryPlan& /*plan*/, Contraction& product, Planner& planner) {
  batch_outer_columns(product, planner.device().tuning());
  LibraryProduct call{{planner.precision(), product.range(kColumn), product.range(kRow), product.range(kTerm),
                       product.range(kBatch)}};
  std::optional<Location> packed_result;
  for (int i = 0; i < 3; ++i) {
    const auto [rows, columns] = kCountersOfMatrices[i];
    const std::size_t tensor = tensor_of_matrix(product, i);
    Location start = product.starts[tensor];
    std::optional<Matrices> matrices = in_place(product, i);
    if (!matrices) {
      const Counter side = rows == kTerm ? columns : rows;
      std::vector<Counter> order = {columns, rows};
      if (tensor != kOut)
        order = product.terms_adjacent(product.axes, tensor, side) ? std::vector{side, kTerm}
                                                                   : std::vector{kTerm, side};
      if (std::ranges::count(digits_of(product.axes, tensor), kBatch, &Digit::counter) > 0)
        order.insert(order.begin(), kBatch);
      const Index size = product.pack(order);
      start = planner.reserve(size);
      matrices = as_matrices(product.axes, kPacked, rows, columns);
      if (tensor == kOut) {
        packed_result = start;
      } else {
        const Axes over = product.as_results(order, kPacked);
        planner.append({.results = size,
                        .finish = {{.source = product.tensor(over, tensor)}},
                        .out = {start, digits_of(over, kPacked)}});
      }
    }
    call.product.matrices[i] = matrices.value();
    call.product.matrices[i].offset = start.offset;
    call.banks[i] = start.bank;
  }
  call.product.accumulate = product.accumulate && !packed_result;
  planner.append_launch(call);
  if (packed_result) return planner.append(product.unpacking(*packed_result, 1), false);
  if (!product.has_finish()) return;
  const Axes over = product.as_results({kBatch, kRow, kColumn}, kOut);
  product.accumulate = false;
  Code finish = product.finish(over);
  finish.front() = {.source = product.tensor(over, kOut)};
  planner.append(
      {.results = product.results(), .finish = std::move(finish), .out = product.destination(over)});
}

}  // namespace lossland::gpu
