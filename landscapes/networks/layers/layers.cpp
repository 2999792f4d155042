#include "landscapes/networks/layers/layers.hpp"

#include <cmath>
#include <numbers>

namespace lossland::layers {
namespace {

using graph::Op;

Tensor along(Op op, Tensor x, Index axis) {
  return x.graph->add(
      {.op = op, .operands = {x.id}, .shape = x.shape(), .axis = graph::normalize_axis(axis, x.rank())});
}

Tensor is_positive(Tensor x) { return less(scalar_like(x, 0), x); }

}  // namespace

Tensor along_axis(Tensor vector, Tensor x, Index axis) {
  Shape shape(x.rank(), 1);
  shape[graph::normalize_axis(axis, x.rank())] = vector.size();
  return reshape(vector, shape);
}

Tensor standardize(Tensor x, const Indices& axes, double epsilon) {
  const Tensor centred = x - mean(x, axes, true);
  return centred * (1.0 / sqrt(mean(centred * centred, axes, true) + epsilon));
}

Tensor batch_norm(Tensor x, const BatchNorm& layer) {
  const Shape channels = {x.extent(layer.axis)};
  const auto vector = [&](Tensor given, double usual) {
    return (given ? reshape(given, channels) : x.graph->fill(channels, usual)).id;
  };
  std::vector<graph::NodeId> operands = {x.id, vector(layer.scale, 1), vector(layer.shift, 0),
                                         vector(layer.mean, 0), vector(layer.variance, 1)};
  if (layer.mask) operands.push_back(broadcast_to(layer.mask, x.shape()).id);
  return x.graph->add({.op = Op::batch_norm,
                       .operands = std::move(operands),
                       .shape = x.shape(),
                       .scalars = {layer.epsilon, layer.momentum},
                       .axis = graph::normalize_axis(layer.axis, x.rank())});
}

Tensor dropout(Tensor x, double rate) {
  if (rate == 0) return x;
  return x.graph->add({.op = Op::dropout, .operands = {x.id}, .shape = x.shape(), .scalars = {rate}});
}

Tensor softmax(Tensor x, Index axis) { return along(Op::softmax, x, axis); }

Tensor log_softmax(Tensor x, Index axis) { return along(Op::log_softmax, x, axis); }

Tensor gelu(Tensor x) { return x * (0.5 + 0.5 * apply(Op::erf, {x * (1 / std::numbers::sqrt2)})); }

// (1 + tanh u) / 2 = sigmoid(2u)
Tensor gelu_tanh(Tensor x) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(x * (slope + slope * 0.044715 * (x * x)));
}

Tensor silu(Tensor x) { return x * sigmoid(x); }

Tensor mish(Tensor x) { return x * tanh(apply(Op::softplus, {x})); }

// At 0 the slope is alpha and the second derivative is 0, as in PyTorch. A tie goes to the first operand of
// maximum() and minimum(), so 0 belongs to the linear term.
Tensor elu(Tensor x, double alpha) {
  const Tensor zero = scalar_like(x, 0), linear = maximum(x, zero);
  return (alpha == 1 ? linear : leaky_relu(linear, scalar_like(x, alpha))) +
         alpha * apply(Op::expm1, {minimum(zero, x)});
}

Tensor selu(Tensor x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }

Tensor softsign(Tensor x) { return x / (1.0 + apply(Op::abs, {x})); }

Tensor leaky_relu(Tensor x, Tensor slope) { return x * select(is_positive(x), scalar_like(x, 1), slope); }

Tensor clip(Tensor x, double low, double high) {
  if (std::isfinite(low)) x = low == 0 ? relu(x) : maximum(scalar_like(x, low), x);
  return std::isfinite(high) ? minimum(scalar_like(x, high), x) : x;
}

}  // namespace lossland::layers
