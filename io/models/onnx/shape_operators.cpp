#include <algorithm>
#include <cmath>

#include "io/models/onnx/call.hpp"
#include "landscapes/networks/layers/resampling.hpp"

namespace lossland::io::onnx {
namespace {

using C = const Call&;
using graph::normalize_axis;

const StoredTensor& tensor_attribute(C c, const std::string& name) {
  const std::optional<StoredTensor>& tensor = c.attribute(name).tensor;
  if (!tensor || !tensor->kind) refuse("only dense real, integer and boolean constants are supported");
  return *tensor;
}

Values constant(C c) {
  if (c.has("value_int")) return {{c.number(static_cast<double>(c.integer("value_int"))), Kind::integer}};
  if (c.has("value_float")) return {{c.number(c.real("value_float", 0))}};
  if (const Indices& values = c.attribute("value_ints").integers; c.has("value_ints"))
    return {{c.constant({std::ssize(values)}, values), Kind::integer}};
  if (const std::vector<double>& values = c.attribute("value_floats").reals; c.has("value_floats"))
    return {{c.graph().constant({{std::ssize(values)}, values})}};
  const StoredTensor& stored = tensor_attribute(c, "value");
  return {{c.graph().constant(stored.values), *stored.kind}};
}

Values constant_of_shape(C c) {
  if (!c.has("value")) return {{c.graph().fill(c.integers(0), 0)}};
  const StoredTensor& stored = tensor_attribute(c, "value");
  if (stored.values.size() != 1) refuse("the attribute 'value' must be one number");
  return {{c.graph().fill(c.integers(0), stored.values[0]), *stored.kind}};
}

// A negative position counts from the end.
Index clamped(Index position, Index extent, Index low, Index high) {
  return std::max(low, std::min(position < 0 ? position + extent : position, high));
}

Tensor shape_of(C c) {
  const Index rank = c[0].rank(), start = clamped(c.integer("start", 0), rank, 0, rank);
  const Index end = clamped(c.integer("end", rank), rank, start, rank);
  return c.constant({end - start}, {c[0].shape().begin() + start, c[0].shape().begin() + end});
}

Tensor range(C c) {
  const double start = c.real(0), step = c.real(2), count = std::ceil((c.real(1) - start) / step);
  if (step == 0 || !(count <= graph::kMaxTableRows))
    refuse("the range has no end, or is past the limit of {} entries", graph::kMaxTableRows);
  return iota(c.graph(), static_cast<Index>(std::max(count, 0.0))) * step + start;
}

// Column minus row.
Tensor diagonal_numbers(Tensor x) {
  require_rank(x, 2);
  return count_along(*x.graph, x.extent(-1), 1, 2) - count_along(*x.graph, x.extent(-2), 0, 2);
}

Values eye_like(C c) {
  const Tensor eye = equal(diagonal_numbers(c[0]), c.number(static_cast<double>(c.integer("k", 0))));
  return {{eye, kind_of(c.integer("dtype", 0)).value_or(c.value(0).kind)}};
}

Tensor triangle(C c) {
  const Tensor above = diagonal_numbers(c[0]) - (c.has(1) ? c.real(1) : 0);
  return gate((c.integer("upper", 1) != 0 ? above : -above) + 1.0, c[0]);
}

Tensor reshaped(C c) {
  Shape shape = c.integers(1);
  for (Index axis = 0; axis < std::ssize(shape); ++axis)
    if (shape[axis] == 0 && c.integer("allowzero", 0) == 0) shape[axis] = c[0].extent(axis);
  return reshape(c[0], shape);
}

Tensor flatten(C c) {
  const Index axis = c.integer("axis", 1);
  return as_matrix(c[0], axis == c[0].rank() ? axis : normalize_axis(axis, c[0].rank()));
}

Tensor squeeze(C c) {
  const Indices axes = c.list("axes", 1);
  Shape shape = c[0].shape();
  for (const Index axis : axes) {
    if (c[0].extent(axis) != 1)
      refuse("axis {} of the shape {} cannot be squeezed", axis, to_string(c[0].shape()));
    shape[normalize_axis(axis, c[0].rank())] = -1;
  }
  std::erase(shape, axes.empty() ? 1 : -1);
  return reshape(c[0], shape);
}

Tensor unsqueeze(C c) {
  Indices axes = c.list("axes", 1);
  for (Index& axis : axes) axis = normalize_axis(axis, c[0].rank() + std::ssize(axes));
  std::ranges::sort(axes);
  Tensor x = c[0];
  for (const Index axis : axes) x = with_unit_axis(x, axis);
  return x;
}

Tensor transposed(C c) {
  if (c.has("perm")) return transpose(c[0], c.attribute("perm").integers);
  const Indices axes = index_range(c[0].rank());
  return transpose(c[0], {axes.rbegin(), axes.rend()});
}

Tensor tile(C c) {
  const Indices repeats = c.integers(1);
  Tensor x = c[0];
  if (std::ssize(repeats) != x.rank()) refuse("each axis needs a number of repeats");
  for (Index axis = 0; axis < x.rank(); ++axis) {
    Shape shape = x.shape();
    shape[axis] = element_count({shape[axis], repeats[axis]});
    x = reshape(layers::repeat(with_unit_axis(x, axis), axis, repeats[axis]), shape);
  }
  return x;
}

Tensor concat(C c) {
  // PyTorch joins empty tensors of any shape.
  Tensors parts;
  for (Index i = 0; i < c.input_count(); ++i)
    if (c[i].size() > 0) parts.push_back(c[i]);
  return parts.empty() ? c[0] : concatenate(parts, c.integer("axis"));
}

Values split(C c) {
  const Index axis = c.axis(0, c[0].rank());
  Indices sizes = c.list("split", 1);
  if (sizes.empty()) {
    const Index count = std::max<Index>(c.output_count(), 1), extent = c[0].extent(axis);
    const Index size = ceil_div(extent, count);
    for (Index i = 0; i < count; ++i) sizes.push_back(std::clamp<Index>(extent - i * size, 0, size));
  }
  Values parts;
  for (const Tensor part : pieces(c[0], axis, sizes)) parts.push_back({part, c.value(0).kind});
  return parts;
}

Tensor sliced(C c) {
  const Indices starts = c.list("starts", 1), ends = c.list("ends", 2);
  Indices axes = c.list("axes", 3), steps = c.list("steps", 4);
  if (axes.empty()) axes = index_range(std::ssize(starts));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    refuse("starts, ends, axes and steps differ in length");
  Tensor x = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index extent = x.extent(axes[i]), step = steps[i];
    if (step == 0) refuse("a step is 0");
    const Index last = step > 0 ? extent : extent - 1;
    const Index start = clamped(starts[i], extent, 0, last),
                end = clamped(ends[i], extent, step > 0 ? 0 : -1, last);
    const Index length = extent == 0 ? 0 : std::max<Index>(step > 0 ? end - start : start - end, 0);
    x = slice(x, axes[i], start, ceil_div(length, std::abs(step)), step);
  }
  return x;
}

Tensor padded(C c) {
  const Tensor x = c[0];
  const Indices pads = c.list("pads", 1), axes = c.has(3) ? c.integers(3) : index_range(x.rank());
  if (pads.size() != 2 * axes.size()) refuse("each axis needs two amounts of padding");
  Indices before(x.rank()), after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[normalize_axis(axes[i], x.rank())] = pads[i];
    after[normalize_axis(axes[i], x.rank())] = pads[axes.size() + i];
  }
  using layers::Border;
  const auto border = c.choice<std::optional<Border>>("mode", {{"constant", std::nullopt},
                                                               {"reflect", Border::reflect},
                                                               {"edge", Border::edge},
                                                               {"wrap", Border::wrap}});
  if (border) return layers::extend(x, before, after, *border);
  if (!c.has(2) || c.is_constant(2)) return pad(x, before, after, c.has(2) ? c.real(2) : c.real("value", 0));
  return select(pad(c.graph().fill(x.shape(), 1), before, after), pad(x, before, after), c[2]);
}

struct Blocks {
  Index size;
  // The order of (n, channel, row, block row, column, block column) that puts the blocks among the channels.
  Indices order;
};

Blocks blocks_of(C c) {
  require_rank(c[0], 4, 4);
  const Index size = c.integer("blocksize");
  if (size < 1 || size > graph::kMaxTableRows) refuse("the block size {} is not valid", size);
  return {size, c.choice<Indices>("mode", {{"DCR", {0, 3, 5, 1, 2, 4}}, {"CRD", {0, 1, 3, 5, 2, 4}}})};
}

Tensor space_to_depth(C c) {
  const auto [b, order] = blocks_of(c);
  const Shape& s = c[0].shape();
  const Tensor split = reshape(c[0], {s[0], s[1], s[2] / b, b, s[3] / b, b});
  return reshape(transpose(split, order), {s[0], -1, s[2] / b, s[3] / b});
}

Tensor depth_to_space(C c) {
  const auto [b, order] = blocks_of(c);
  const Shape& s = c[0].shape();
  const Shape spatial{s[0], s[1] / (b * b), s[2], b, s[3], b};
  Shape deep;
  Indices back(order.size());
  for (const Index axis : order) {
    back[axis] = std::ssize(deep);
    deep.push_back(spatial[axis]);
  }
  const Tensor split = transpose(reshape(c[0], deep), back);
  return reshape(split, {s[0], spatial[1], s[2] * b, s[3] * b});
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Shape", shape_of, Kind::integer},
      {"Size", [](C c) { return c.number(static_cast<double>(c[0].size())); }, Kind::integer},
      {"Range", range},
      {"EyeLike", eye_like},
      {"Trilu", triangle},
      {"Reshape", reshaped},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose", transposed},
      {"Expand",
       [](C c) { return broadcast_to(c[0], graph::broadcast_shapes(c[0].shape(), c.integers(1))); }},
      {"Tile", tile},
      {"Concat", concat},
      {"Split", split},
      {"Slice", sliced},
      {"Pad", padded},
      {"SpaceToDepth", space_to_depth},
      {"DepthToSpace", depth_to_space},
  };
}

}  // namespace lossland::io::onnx
