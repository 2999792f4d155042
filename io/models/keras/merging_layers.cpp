#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

using graph::Op;

bool has_mask(const Value& value) { return static_cast<bool>(value.mask); }

// A step counts if it does in every masked input or, since Keras 3.4, in any input. Masks end here in Keras
// 3.0 to 3.3.
Tensor merged_mask(const Call& call) {
  if (drops_masks_of_lists(call.dialect())) return {};
  const bool any = call.dialect().keras3();
  Tensor merged;
  for (const Value& input : call.inputs()) {
    if (!input.mask && any) return {};
    if (!input.mask || input.mask.id == merged.id) continue;
    merged = merged ? graph::apply(any ? Op::max : Op::min, {merged, input.mask}) : input.mask;
  }
  return merged;
}

// Since Keras 3.4, a masked step is a factor of 1, and the product is 0 where all factors are masked.
Tensor masked_product(const Values& inputs, Tensor merged) {
  Tensor product;
  for (const Value& input : inputs) {
    const Tensor x = input.tensor;
    const Tensor factor = input.mask ? select(mask_for(input.mask, x), x, scalar_like(x, 1)) : x;
    product = product ? product * factor : factor;
  }
  return merged ? gate(mask_for(merged, product), product) : product;
}

// Since Keras 3.4, a masked step takes the value of the other operand.
Tensor masked_extreme(const Values& inputs, Op op) {
  Tensor result = inputs.front().tensor, mask = inputs.front().mask;
  for (auto next = inputs.begin() + 1; next != inputs.end(); ++next) {
    Tensor x = next->tensor;
    if (next->mask) x = select(mask_for(next->mask, x), x, result);
    if (mask) result = select(mask_for(mask, result), result, x);
    mask = mask && next->mask ? maximum(mask, next->mask) : Tensor{};
    result = graph::apply(op, {result, x});
  }
  return result;
}

void require_masks_of_steps(const Values& inputs, Index rank) {
  for (const Value& input : inputs)
    if (input.mask && input.mask.rank() != rank - 1)
      refuse("an input's mask has {} axes, where only {} are supported", input.mask.rank(), rank - 1);
}

Values merge(const Call& call, Op op) {
  Values inputs = call.inputs();
  Index rank = 0;
  for (const Value& input : inputs) rank = std::max(rank, input.tensor.rank());
  for (Value& input : inputs) {
    // Missing axes go after the batch axis.
    Shape shape = input.tensor.shape();
    shape.insert(shape.begin() + std::min<Index>(1, input.tensor.rank()), rank - input.tensor.rank(), 1);
    input.tensor = reshape(input.tensor, shape);
  }
  const Tensor mask = merged_mask(call);
  if (op != Op::add && op != Op::sub && call.dialect().version >= Version{3, 4}) {
    require_masks_of_steps(inputs, rank);
    return {{op == Op::mul ? masked_product(inputs, mask) : masked_extreme(inputs, op), mask}};
  }
  Tensor result;
  for (const Value& input : inputs) result = result ? graph::apply(op, {result, input.tensor}) : input.tensor;
  return {{result, mask}};
}

Values average(const Call& call) {
  const Value total = merge(call, Op::add).front();
  return {{total.tensor / static_cast<double>(call.inputs().size()), total.mask}};
}

Values concatenate_layer(const Call& call) {
  const Values& inputs = call.inputs();
  const Index axis = call.axis(call["axis"]);
  std::vector<Tensor> parts, masks;
  for (const Value& input : inputs) parts.push_back(input.tensor);
  const Tensor joined = concatenate(parts, axis);
  if (std::none_of(inputs.begin(), inputs.end(), has_mask) || drops_masks_of_lists(call.dialect()))
    return {{joined}};
  require_masks_of_steps(inputs, joined.rank());
  if (axis == joined.rank() - 1) return {{joined, merged_mask(call)}};
  for (const Value& input : inputs) {
    const Shape steps(input.tensor.shape().begin(), input.tensor.shape().end() - 1);
    masks.push_back(input.mask ? input.mask : call.lowering.graph->fill(steps, 1));
  }
  return {{joined, concatenate(masks, axis)}};
}

Values dot(const Call& call) {
  const Values& inputs = call.inputs();
  const Indices axes = call["axes"].integers();
  if (inputs.size() != 2 || axes.empty()) refuse("it needs two inputs and their axes");
  Shape shape{inputs[0].tensor.extent(0)};
  const auto rows = [&](Tensor x, Index axis) {
    axis = graph::normalize_axis(axis, x.rank());
    if (axis == 0) refuse("it works along the batch axis, which mixes samples");
    if (call["normalize"].is_set()) x = unit_length(x, {axis}, call.dialect().keras3() ? 1e-14 : 1e-12);
    x = move_axis(x, axis, x.rank() - 1);
    shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end() - 1);
    return reshape(x, {x.extent(0), -1, x.extent(-1)});
  };
  const Tensor left = rows(inputs[0].tensor, axes.front());
  const Tensor right = rows(inputs[1].tensor, axes.back());
  if (shape.size() == 1) shape.push_back(1);
  return {{reshape(einsum("nid,njd->nij", left, right), shape)}};
}

}  // namespace

void add_merging_layers(Rules& rules) {
  const std::map<std::string, Op> elementwise = {{"Add", Op::add},
                                                 {"Subtract", Op::sub},
                                                 {"Multiply", Op::mul},
                                                 {"Maximum", Op::max},
                                                 {"Minimum", Op::min}};
  for (const auto& entry : elementwise)
    rules[entry.first] = {[op = entry.second](const Call& call) { return merge(call, op); }};
  rules["Average"] = {average};
  rules["Concatenate"] = {concatenate_layer};
  rules["Dot"] = {dot};
}

}  // namespace lossland::io::keras
