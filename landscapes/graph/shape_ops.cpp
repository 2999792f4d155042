#include <algorithm>
#include <cstdlib>
#include <limits>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::graph {
namespace {

Tensor before_reshaping(Tensor x) {
  return x.node().op == Op::reshape ? x.graph->tensor(x.node().operands[0]) : x;
}

// x in a larger tensor of zeros.
Tensor embed(Tensor x, const Shape& shape, const Indices& corner) {
  StridedMap map{x.shape(), row_major_strides(shape), 0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) map.offset += corner[axis] * map.strides[axis];
  return scatter(x, std::move(map), shape);
}

}  // namespace

Index normalize_axis(Index axis, Index rank) {
  if (axis < -rank || axis >= rank) refuse("there is no axis {} in a tensor with {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Tensor reshape(Tensor x, Shape shape) {
  if (const auto free = std::find(shape.begin(), shape.end(), -1); free != shape.end()) {
    *free = 1;
    *free = x.size() / std::max<Index>(element_count(shape), 1);
  }
  if (element_count(shape) != x.size()) {
    refuse("the shape {} cannot be reshaped to {}", to_string(x.shape()), to_string(shape));
  }
  x = before_reshaping(x);
  if (x.shape() == shape) return x;
  if (x.node().op == Op::fill) return x.graph->fill(std::move(shape), x.node().scalars[0]);
  if (x.node().op == Op::view) {
    if (auto map = compose(identity_map(shape), x.node().map)) {
      return view(x.graph->tensor(x.node().operands[0]), std::move(*map));
    }
  }
  return x.graph->add({.op = Op::reshape, .operands = {x.id}, .shape = std::move(shape)});
}

Tensor view(Tensor x, StridedMap map) {
  if (element_count(map.shape) == 0) return x.graph->fill(map.shape, 0);
  if (!stays_within(map, x.size())) {
    refuse("a view of shape {} leaves its tensor of shape {}", to_string(map.shape), to_string(x.shape()));
  }
  // A narrow view reads past any number of others, so the bound keeps the work for each node constant.
  constexpr int kMostViewsPassed = 8;
  for (int passed = 0;; ++passed) {
    x = before_reshaping(x);
    if (x.node().op == Op::fill) return x.graph->fill(map.shape, x.node().scalars[0]);
    std::optional<StridedMap> direct = x.node().op == Op::view ? compose(map, x.node().map) : std::nullopt;
    if (!direct && is_identity(map, x.size())) return reshape(x, map.shape);
    if (!direct || passed == kMostViewsPassed) break;
    x = x.graph->tensor(x.node().operands[0]);
    map = std::move(*direct);
  }
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    if (map.shape[axis] == 1) map.strides[axis] = 0;
  }
  return x.graph->add({.op = Op::view, .operands = {x.id}, .shape = map.shape, .map = map});
}

Tensor scatter(Tensor x, StridedMap map, Shape shape) {
  const Index size = element_count(shape);
  if (size > 0 && x.size() == size && element_count(map.shape) == size && stays_within(map, size)) {
    if (auto back = inverse(map, size)) return reshape(view(x, std::move(*back)), std::move(shape));
  }
  return x.graph->add(
      {.op = Op::scatter, .operands = {x.id}, .shape = std::move(shape), .map = std::move(map)});
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (broadcast_shapes(x.shape(), shape) != shape) {
    refuse("the shape {} does not broadcast to {}", to_string(x.shape()), to_string(shape));
  }
  const Index added = std::ssize(shape) - x.rank();
  Indices repeated;
  for (Index axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis < added || x.shape()[axis - added] == 1) repeated.push_back(axis);
  }
  return view(x, reduction_map(shape, repeated));
}

Tensor transpose(Tensor x, const Indices& order) {
  const Indices strides = row_major_strides(x.shape());
  std::vector<bool> seen(x.rank());
  StridedMap map;
  for (const Index entry : order) {
    const Index axis = normalize_axis(entry, x.rank());
    seen[axis] = true;
    map.shape.push_back(x.shape()[axis]);
    map.strides.push_back(strides[axis]);
  }
  if (order.size() != seen.size() || std::count(seen.begin(), seen.end(), false) > 0) {
    refuse("a transpose of the shape {} does not name each axis once", to_string(x.shape()));
  }
  return view(x, std::move(map));
}

Tensor move_axis(Tensor x, Index from, Index to) {
  Indices order = index_range(x.rank());
  from = normalize_axis(from, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, order);
}

Tensor slice(Tensor x, Index axis, Index start, Index count, Index step) {
  axis = normalize_axis(axis, x.rank());
  if (count <= 1) step = 1;
  if (count != 0 && !stays_within({{count}, {step}, start}, x.shape()[axis])) {
    refuse("{} entries from {} do not lie within an axis of {}", count, start, x.shape()[axis]);
  }
  StridedMap map = identity_map(x.shape());
  map.offset = count == 0 ? 0 : start * map.strides[axis];
  map.shape[axis] = count;
  map.strides[axis] *= step;
  return view(x, std::move(map));
}

Tensor pad(Tensor x, const Indices& before, const Indices& after, double value) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    refuse("padding does not give an amount for each axis of the shape {}", to_string(x.shape()));
  }
  Shape shape = x.shape();
  Indices corner;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    for (const Index amount : {before[axis], after[axis]}) {
      if (amount < -kMaxElements || amount > kMaxElements) refuse("a padding of {} is too large", amount);
    }
    const Index first = std::max<Index>(-before[axis], 0);
    const Index end = shape[axis] + std::min<Index>(after[axis], 0);
    x = slice(x, axis, first, std::max<Index>(end - first, 0));
    shape[axis] += before[axis] + after[axis];
    corner.push_back(std::max<Index>(before[axis], 0));
  }
  const Tensor padded = embed(x, shape, corner);
  if (value == 0 || shape == x.shape()) return padded;
  // A sum, rather than a choice, takes one pass less over the samples and none in the derivatives.
  const Tensor inside = embed(x.graph->fill(x.shape(), 1), shape, corner);
  return padded + select(inside, scalar_like(x, 0), scalar_like(x, value));
}

Tensor concatenate(const std::vector<Tensor>& parts, Index axis) {
  if (parts.empty()) refuse("there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Tensor part : parts) {
    Shape expected = shape;
    expected[axis] = part.extent(axis);
    if (part.shape() != expected) {
      refuse("the shapes {} and {} cannot be joined on axis {}", to_string(parts[0].shape()),
             to_string(part.shape()), axis);
    }
    shape[axis] += part.extent(axis);
  }
  Tensor whole = parts[0].graph->fill(shape, 0);
  Indices corner(shape.size());
  for (const Tensor part : parts) {
    whole = whole + embed(part, shape, corner);
    corner[axis] += part.extent(axis);
  }
  return whole;
}

Tensor iota(Graph& graph, Index count) {
  if (count < 0 || count > kMaxTableRows)
    refuse("counting to {} is past the limit of {}", count, kMaxTableRows);
  Allowance::spend_numbers(static_cast<double>(count));
  return graph.constant(Array({count}, index_range(count)));
}

Tensor take(Tensor x, Tensor indices, Index axis) {
  axis = normalize_axis(axis, x.rank());
  const Shape before(x.shape().begin(), x.shape().begin() + axis);
  const Shape after(x.shape().begin() + axis + 1, x.shape().end());
  const Index outer = element_count(before), inner = element_count(after), count = indices.size();
  const Tensor table = reshape(move_axis(x, axis, 0), {x.extent(axis), outer * inner});
  const Tensor picked = x.graph->add({.op = Op::take,
                                      .operands = {table.id, reshape(indices, {count}).id},
                                      .shape = {count, outer * inner}});
  Shape shape = before;
  shape.insert(shape.end(), indices.shape().begin(), indices.shape().end());
  shape.insert(shape.end(), after.begin(), after.end());
  return reshape(transpose(reshape(picked, {count, outer, inner}), {1, 0, 2}), shape);
}

Tensor spread(Tensor shared) {
  return shared.per_sample()
             ? shared
             : shared.graph->add({.op = Op::spread, .operands = {shared.id}, .shape = shared.shape()});
}

}  // namespace lossland::graph
