#pragma once

#include "landscapes/graph/ops.hpp"

// Layers that several formats share, composed from graph operations.
namespace lossland::layers {

using graph::Tensor;

// Images are (N, channels, spatial...) or (N, spatial..., channels), with any number of spatial axes.
// N is not the sample axis: it is 1, or the time steps of a layer applied to each.
// Each list has one entry per spatial axis, or is empty for the default.
struct Sliding {
  Indices strides;
  Indices dilations;
  Indices pad_before;
  Indices pad_after;
  bool channels_last = false;
};

// Cross-correlation. `kernel` is (out, in / groups, spatial...); transposing or flipping it first is free.
Tensor convolution(Tensor x, Tensor kernel, const Sliding& sliding, Index groups = 1);
// `kernel` is (in, out / groups, spatial...). Each spatial extent becomes
// (n - 1) stride + (k - 1) dilation + 1 - pad_before - pad_after; a negative pad_after extends it.
Tensor transposed_convolution(Tensor x, Tensor kernel, const Sliding& sliding, Index groups = 1);
Tensor max_pool(Tensor x, const Shape& window, const Sliding& sliding);
Tensor average_pool(Tensor x, const Shape& window, const Sliding& sliding, bool count_padding = false);

// A vector shaped so that it broadcasts along `axis` of x.
Tensor along_axis(Tensor vector, Tensor x, Index axis);
// (x - mean) / sqrt(variance + epsilon) over `axes`.
Tensor standardize(Tensor x, const Indices& axes, double epsilon);

struct BatchNorm {
  // Vectors. `mean` and `variance` are model tensors of kind `statistic`; with any other kind, the layer
  // uses them in every mode. `scale` and `shift` may be absent.
  Tensor scale, shift, mean, variance;
  Index axis = 1;
  double epsilon = 1e-5;
  // The weight of a new batch in the running statistics.
  double momentum = 0.1;
  // Optional, and broadcast against x. A batch's statistics leave out the entries where it is 0.
  Tensor mask;
};
Tensor batch_norm(Tensor x, const BatchNorm& layer);

// The identity, except while training.
Tensor dropout(Tensor x, double rate);
Tensor softmax(Tensor x, Index axis);
Tensor log_softmax(Tensor x, Index axis);

Tensor gelu(Tensor x);
Tensor gelu_tanh(Tensor x);
Tensor silu(Tensor x);
Tensor mish(Tensor x);
Tensor elu(Tensor x, double alpha = 1);
Tensor selu(Tensor x);
Tensor softsign(Tensor x);
Tensor leaky_relu(Tensor x, Tensor slope);
// The slope is 0 at both bounds.
Tensor clip(Tensor x, double low, double high);

}  // namespace lossland::layers
