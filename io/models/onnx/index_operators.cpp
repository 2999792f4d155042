#include <algorithm>

#include "io/models/onnx/call.hpp"
#include "io/models/onnx/tracer.hpp"
#include "landscapes/networks/layers/resampling.hpp"

namespace lossland::io::onnx {
namespace {

using C = const Call&;

Index checked_index(Index index, Index extent) {
  if (index < -extent || index >= extent)
    refuse("the index {} lies outside an axis of {} entries", index, extent);
  return index < 0 ? index + extent : index;
}

bool is_model_input(Tensor x) {
  while (x.node().op == Op::reshape || x.node().op == Op::view) x = x.graph->tensor(x.node().operands[0]);
  return x.node().op == Op::input;
}

// Negative indices count from the end. Token ids do not: a negative one is a fault in the data.
Tensor from_start(C c, Tensor indices, Index extent) {
  if (c.tracer.source_of(indices) == Source::constants) {
    Indices fixed;
    for (const double index : c.tracer.numbers(indices, "an index"))
      fixed.push_back(checked_index(to_integer(index), extent));
    return c.constant(indices.shape(), fixed);
  }
  return is_model_input(indices) ? indices
                                 : indices + less(indices, c.number(0)) * static_cast<double>(extent);
}

bool is_one_run(const Indices& indices) {
  for (std::size_t i = 2; i < indices.size(); ++i)
    if (indices[i] - indices[i - 1] != indices[1] - indices[0]) return false;
  return true;
}

Tensor gather(C c) {
  const Index axis = c.axis(0, c[0].rank()), extent = c[0].extent(axis);
  if (c.is_constant(1) && !c.has("padding_idx")) {
    Indices indices = c.integers(1);
    for (Index& index : indices) index = checked_index(index, extent);
    if (is_one_run(indices)) {
      Shape shape = c[0].shape();
      shape.insert(shape.erase(shape.begin() + axis), c[1].shape().begin(), c[1].shape().end());
      return reshape(layers::pick(c[0], axis, indices), shape);
    }
  }
  const Tensor indices = from_start(c, c[1], extent), rows = take(c[0], indices, axis);
  if (!c.has("padding_idx") || c[0].rank() != 2 || axis != 0) return rows;
  // PyTorch reads the padding row like any other, but gives it no derivative.
  const Tensor is_padding = equal(indices, c.number(static_cast<double>(c.integer("padding_idx"))));
  return select(with_unit_axis(is_padding, -1), stop_gradient(rows), rows);
}

// Row-major positions in `shape`, from one coordinate per axis. One out of range gives position -1.
Tensor positions(C c, const Tensors& coordinates, const Shape& shape) {
  Tensor position = c.number(0), valid = c.number(1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto extent = static_cast<double>(shape[axis]);
    const Tensor coordinate = from_start(c, coordinates[axis], shape[axis]);
    position = c.tracer.folded(position * extent + coordinate);
    if (coordinate.per_sample())
      valid = valid * less(c.number(-1), coordinate) * less(coordinate, c.number(extent));
  }
  return valid.per_sample() ? select(valid, position, c.number(-1)) : position;
}

// For GatherElements and ScatterElements.
Tensor element_positions(C c, Tensor x, Tensor indices, Index axis) {
  require_rank(indices, x.rank(), x.rank());
  Tensors coordinates;
  for (Index other = 0; other < x.rank(); ++other)
    coordinates.push_back(other == axis ? indices
                                        : count_along(c.graph(), indices.extent(other), other, x.rank()));
  return positions(c, coordinates, x.shape());
}

Tensor gather_elements(C c, Tensor x, Tensor indices, Index axis) {
  return take(reshape(x, {x.size()}), element_positions(c, x, indices, axis), 0);
}

struct Rows {
  Index axes;
  Tensor numbers;
};

// For GatherND and ScatterND: rows of the first input, once its indexed axes are merged.
Rows indexed_rows(C c) {
  const Index shared = c.integer("batch_dims", 0), depth = c[1].extent(-1);
  if (shared < 0 || shared >= c[1].rank() || depth < 1 || shared + depth > c[0].rank())
    refuse("indices of shape {} do not fit data of shape {}", to_string(c[1].shape()),
           to_string(c[0].shape()));
  Tensors coordinates;
  for (Index axis = 0; axis < shared; ++axis)
    coordinates.push_back(count_along(c.graph(), c[1].extent(axis), axis, c[1].rank() - 1));
  for (Index i = 0; i < depth; ++i) coordinates.push_back(without_axis(slice(c[1], -1, i, 1), -1));
  return {shared + depth,
          positions(c, coordinates, {c[0].shape().begin(), c[0].shape().begin() + shared + depth})};
}

Tensor gather_nd(C c) {
  const Rows rows = indexed_rows(c);
  Shape shape = rows.numbers.shape();
  shape.insert(shape.end(), c[0].shape().begin() + rows.axes, c[0].shape().end());
  return reshape(take(as_matrix(c[0], rows.axes), rows.numbers, 0), shape);
}

// Assignment to fixed places, as a lookup: each row is read from the updates, or is kept.
Tensor assigned(C c, Rows rows) {
  if (c.text("reduction", "none") != "none") refuse("only the reduction 'none' is supported");
  const Tensor table = as_matrix(c[0], rows.axes);
  const std::vector<double> targets = c.tracer.numbers(rows.numbers, "input 2");
  const Index count = table.extent(0), updates = std::ssize(targets);
  if (updates == 0) return c[0];
  if (count > graph::kMaxTableRows) refuse("the data is past the limit of {} rows", graph::kMaxTableRows);
  graph::Allowance::spend_numbers(2 * static_cast<double>(count));
  Indices sources(count, -1), updated(count);
  for (Index i = 0; i < updates; ++i) {
    const Index row = checked_index(to_integer(targets[i]), count);
    sources[row] = i;
    updated[row] = 1;
  }
  // A kept row reads the update of an updated row of the same first index, which is the same sample.
  const Index block = count / c[0].extent(0);
  for (auto first = sources.begin(); first != sources.end(); first += block)
    std::replace(first, first + block, Index{-1},
                 std::max<Index>(*std::max_element(first, first + block), 0));
  const Tensor read = take(reshape(c[2], {updates, table.extent(1)}), c.constant({count}, sources), 0);
  return reshape(select(c.constant({count, 1}, updated), read, table), c[0].shape());
}

Tensor scatter_elements(C c) {
  return assigned(c, {c[0].rank(), element_positions(c, c[0], c[1], c.axis(0, c[0].rank()))});
}

Values one_hot(C c) {
  const Index depth = c.integer(1), axis = c.axis(-1, c[0].rank() + 1);
  const Tensor given = with_unit_axis(c.value(0).kind == Kind::real ? truncated(c[0]) : c[0], axis);
  const Tensor classes = count_along(c.graph(), depth, axis, given.rank());
  Tensor hot = equal(given, classes);
  if (c.opset >= 11) hot = hot + equal(given + static_cast<double>(depth), classes);
  const std::vector<double> levels = c.reals(2);
  if (levels.size() != 2) refuse("input 3 must be two numbers");
  return {{select(hot, c.number(levels[1]), c.number(levels[0])), c.value(2).kind}};
}

Tensor non_zero(C c) {
  const std::vector<double> values = c.reals(0);
  const Indices strides = row_major_strides(c[0].shape());
  graph::Allowance::spend_numbers(static_cast<double>(c[0].size() * c[0].rank()));
  Indices coordinates;
  for (Index axis = 0; axis < c[0].rank(); ++axis)
    for (Index i = 0; i < std::ssize(values); ++i)
      if (values[i] != 0) coordinates.push_back(i / strides[axis] % c[0].extent(axis));
  return c.constant({c[0].rank(), std::ssize(values) - std::ranges::count(values, 0)}, coordinates);
}

Tensor reverse_sequence(C c) {
  const Tensor x = c[0];
  const Index time = graph::normalize_axis(c.integer("time_axis", 0), x.rank());
  const Tensor step = count_along(c.graph(), x.extent(time), time, x.rank());
  const Tensor length = layers::along_axis(c[1], x, c.integer("batch_axis", 1));
  const Tensor source = select(less(step, length), length - 1.0 - step, step);
  return gather_elements(c, x, broadcast_to(source, x.shape()), time);
}

}  // namespace

Operators index_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", [](C c) { return gather_elements(c, c[0], c[1], c.axis(0, c[0].rank())); }},
      {"GatherND", gather_nd},
      {"ScatterElements", scatter_elements},
      {"ScatterND", [](C c) { return assigned(c, indexed_rows(c)); }},
      {"OneHot", one_hot},
      {"NonZero", non_zero, Kind::integer},
      {"ReverseSequence", reverse_sequence},
  };
}

}  // namespace lossland::io::onnx
