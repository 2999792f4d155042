#include "io/models/onnx/call.hpp"
#include "io/models/onnx/tracer.hpp"

namespace lossland::io::onnx {
namespace {

using C = const Call&;

double epsilon(C c) { return c.real("epsilon", 1e-5); }

// Before opset 13, everything from the axis on is one distribution.
template <Tensor (*normalized)(Tensor, Index)>
Tensor distribution(C c) {
  const Index axis = c.axis(c.opset < 13 ? 1 : -1, c[0].rank());
  if (c.opset >= 13 || axis == c[0].rank() - 1) return normalized(c[0], axis);
  return reshape(normalized(as_matrix(c[0], axis), 1), c[0].shape());
}

Values dropout(C c) {
  if (c.has(3)) return {{gathered_dropout(c)}};
  const double rate = c.has(1) ? c.real(1) : c.real("ratio", c.opset < 12 ? 0.5 : 0);
  return {{layers::dropout(c[0], rate)}, {c.graph().fill(c[0].shape(), 1), Kind::boolean}};
}

// Scale and shift by inputs 2 and 3, along axis 1.
Tensor affine(C c, Tensor x) {
  return x * broadcast_to(layers::along_axis(c[1], x, 1), x.shape()) + layers::along_axis(c[2], x, 1);
}

// Which statistics it uses is the analysis's choice, so the file's training mode does not matter.
Tensor batch_norm(C c) {
  if (c.integer("spatial", 1) == 0) refuse("statistics for each position (spatial=0) are not supported");
  const Tensor x = c[0].rank() == 1 ? with_unit_axis(c[0], 1) : c[0];
  // Two other layers are written as BatchNorm of one sample, with the samples among its channels: tf2onnx's
  // layer normalisation, and PyTorch's InstanceNorm with running statistics.
  if (c[1].per_sample() || c[2].per_sample() || c[3].per_sample() || c[4].per_sample() ||
      c.tracer.has_samples_as_channels(c)) {
    const Tensor centred = x - layers::along_axis(c[3], x, 1);
    return reshape(affine(c, centred / sqrt(layers::along_axis(c[4], x, 1) + epsilon(c))), c[0].shape());
  }
  const layers::BatchNorm layer{.scale = c[1],
                                .shift = c[2],
                                .mean = c.tracer.statistic(c, 3),
                                .variance = c.tracer.statistic(c, 4),
                                .epsilon = epsilon(c),
                                .momentum = 1 - c.real("momentum", 0.9)};
  return reshape(layers::batch_norm(x, layer), c[0].shape());
}

Tensor instance_norm(C c) {
  return affine(c, layers::standardize(c[0], axes_from(2, c[0].rank()), epsilon(c)));
}

// Scale and shift were per group before opset 21, and are per channel since.
Tensor group_norm(C c) {
  const Index groups = c.integer("num_groups");
  if (groups < 1 || c[0].extent(1) % groups != 0)
    refuse("{} channels do not divide into {} groups", c[0].extent(1), groups);
  const Tensor standard = layers::standardize(reshape(c[0], {c[0].extent(0), groups, -1}), {2}, epsilon(c));
  return reshape(affine(c, c[1].size() == groups ? standard : reshape(standard, c[0].shape())), c[0].shape());
}

Indices trailing_axes(C c) { return axes_from(c.axis(-1, c[0].rank()), c[0].rank()); }

Values layer_norm(C c) {
  const Indices axes = trailing_axes(c);
  const Tensor scaled = layers::standardize(c[0], axes, epsilon(c)) * c[1];
  const Tensor centre = mean(c[0], axes, true), centred = c[0] - centre;
  return {{c.has(2) ? scaled + c[2] : scaled},
          {centre},
          {1.0 / sqrt(mean(centred * centred, axes, true) + epsilon(c))}};
}

Tensor rms_norm(C c) {
  return c[0] * (1.0 / sqrt(mean(c[0] * c[0], trailing_axes(c), true) + epsilon(c))) * c[1];
}

Tensor lp_norm(C c) {
  const Index order = c.integer("p", 2), axis = c.axis(-1, c[0].rank());
  if (order != 1 && order != 2) refuse("p must be 1 or 2");
  const Tensor norm = order == 1 ? sum(apply(Op::abs, {c[0]}), {axis}, true)
                                 : norm_from_squares(sum(c[0] * c[0], {axis}, true));
  return c[0] / select(norm, norm, c.number(1));
}

Tensor mean_variance_norm(C c) {
  Indices axes = c.has("axes") ? c.attribute("axes").integers : Indices{0, 2, 3};
  if (axes.empty()) axes = index_range(c[0].rank());
  const Tensor centred = c[0] - mean(c[0], axes, true);
  return centred / (norm_from_squares(mean(centred * centred, axes, true)) + c.real("epsilon", 1e-9));
}

// An average pool that slides over the channels.
Tensor local_response_norm(C c) {
  const Index size = c.integer("size");
  const Tensor squares = reshape(c[0] * c[0], {c[0].extent(0), 1, c[0].extent(1), -1});
  const layers::Sliding window{.pad_before = {(size - 1) / 2, 0}, .pad_after = {size / 2, 0}};
  const Tensor level = reshape(layers::average_pool(squares, {size, 1}, window, true), c[0].shape());
  return c[0] * power(level * c.real("alpha", 1e-4) + c.real("bias", 1), -c.real("beta", 0.75));
}

}  // namespace

Operators layer_operators() {
  return {
      {"Softmax", distribution<layers::softmax>},
      {"LogSoftmax", distribution<layers::log_softmax>},
      {"Dropout", dropout},
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization", instance_norm},
      {"GroupNormalization", group_norm},
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", rms_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"LRN", local_response_norm},
  };
}

}  // namespace lossland::io::onnx
