#pragma once

#include <optional>

#include "landscapes/graph/ops.hpp"

// Operations that read a tensor at positions known in advance. Each works on one axis; images take one call
// per spatial axis.
namespace lossland::layers {

// The entries `indices` of an axis, as views where they form a few regular runs.
graph::Tensor pick(graph::Tensor x, Index axis, const Indices& indices);
// Each entry `times` times in a row: a b -> a a b b.
graph::Tensor repeat(graph::Tensor x, Index axis, Index times);

// How "a b c" continues to the left: reflect "c b", symmetric "b a", edge "a a", wrap "b c".
enum class Border { reflect, symmetric, edge, wrap };
// One amount per axis of x. Negative amounts crop, before anything is added.
graph::Tensor extend(graph::Tensor x, const Indices& before, const Indices& after, Border border);

enum class Interpolation { nearest, linear, cubic, lanczos3, lanczos5 };

// Where entry i of the result lies in the source, for n entries resized to m at scale s.
enum class Alignment {
  half_pixel,            // (i + 1/2) / s - 1/2
  half_pixel_symmetric,  // the same, centred where m is not n s
  pytorch_half_pixel,    // the same, but 0 if m is 1
  half_pixel_unshifted,  // (i + 1/2) / s
  corners,               // i (n - 1) / (m - 1)
  asymmetric,            // i / s
};

enum class Rounding { half_down, half_up, floor, ceil };

// The defaults are PyTorch's. TensorFlow and JAX round half_up, and have a cubic coefficient of -0.5 and
// exclude_outside.
struct Resampling {
  Interpolation interpolation = Interpolation::linear;
  Alignment alignment = Alignment::half_pixel;
  // For `nearest`.
  Rounding rounding = Rounding::half_down;
  double cubic_coefficient = -0.75;
  // Entries beyond the border get no weight, instead of repeating the edge.
  bool exclude_outside = false;
  // Widens the kernel by 1 / s when shrinking.
  bool antialias = false;
};

// Resizes an axis to `extent`. The scale is by default the ratio of the extents.
graph::Tensor resample(graph::Tensor x, Index axis, Index extent, const Resampling& resampling,
                       std::optional<double> scale = {});

}  // namespace lossland::layers
