#include <algorithm>
#include <cmath>
#include <utility>

#include "io/models/onnx/call.hpp"
#include "landscapes/networks/layers/resampling.hpp"

namespace lossland::io::onnx {
namespace {

using C = const Call&;
using layers::Sliding;

enum class Padding { given, none, extra_after, extra_before };

Padding padding_of(C c) {
  return c.choice<Padding>("auto_pad", {{"NOTSET", Padding::given},
                                        {"", Padding::given},
                                        {"VALID", Padding::none},
                                        {"SAME_UPPER", Padding::extra_after},
                                        {"SAME_LOWER", Padding::extra_before}});
}

Indices settings(C c, const std::string& name, Index count, Index usual, Index least) {
  Indices values = c.attribute(name).integers;
  if (values.empty()) values.assign(count, usual);
  const auto is_valid = [&](Index value) { return value >= least && value <= graph::kMaxTableRows; };
  if (std::ssize(values) != count || !std::ranges::all_of(values, is_valid))
    refuse("the attribute '{}' must have {} values from {} to {}", name, count, least, graph::kMaxTableRows);
  return values;
}

// A window over the spatial axes of the first input, with the padding that the file lists.
struct Window {
  Shape extents, taps;
  Sliding sliding;

  Window(C c, Shape kernel) : taps(std::move(kernel)) {
    const Index count = std::ssize(taps);
    require_rank(c[0], count + 2, count + 2);
    extents.assign(c[0].shape().begin() + 2, c[0].shape().end());
    const Indices pads =
        padding_of(c) == Padding::given ? settings(c, "pads", 2 * count, 0, 0) : Indices(2 * count);
    sliding = {settings(c, "strides", count, 1, 1),
               settings(c, "dilations", count, 1, 1),
               {pads.begin(), pads.begin() + count},
               {pads.begin() + count, pads.end()}};
  }

  Index span(std::size_t axis) const { return (taps[axis] - 1) * sliding.dilations[axis] + 1; }

  void share_padding(std::size_t axis, Index total, Padding padding) {
    const Index half = std::max<Index>(total, 0) / 2;
    sliding.pad_before[axis] = padding == Padding::extra_after || total < 0 ? half : total - half;
    sliding.pad_after[axis] = total - sliding.pad_before[axis];
  }
};

Window padded_window(C c, Shape kernel) {
  Window window(c, std::move(kernel));
  if (padding_of(c) < Padding::extra_after) return window;
  for (std::size_t axis = 0; axis < window.taps.size(); ++axis) {
    const Index extent = window.extents[axis], stride = window.sliding.strides[axis];
    const Index total = (ceil_div(extent, stride) - 1) * stride + window.span(axis) - extent;
    window.share_padding(axis, std::max<Index>(total, 0), padding_of(c));
  }
  return window;
}

Shape kernel_taps(C c) {
  require_rank(c[1], 3);
  return {c[1].shape().begin() + 2, c[1].shape().end()};
}

Tensor with_bias(C c, Tensor y) {
  // For a Conv3d without a bias, PyTorch's exporter writes zeros in the wrong shape.
  if (!c.has(2) || (c[2].node().op == Op::fill && c[2].node().scalars[0] == 0)) return y;
  return y + broadcast_to(layers::along_axis(c[2], y, 1), y.shape());
}

Tensor convolution(C c) {
  return with_bias(
      c, layers::convolution(c[0], c[1], padded_window(c, kernel_taps(c)).sliding, c.integer("group", 1)));
}

Tensor transposed_convolution(C c) {
  Window window(c, kernel_taps(c));
  const Index count = std::ssize(window.taps);
  const Indices extra = settings(c, "output_padding", count, 0, 0);
  // Some exporters list the batch and the channels too.
  const Index listed = std::ssize(c.attribute("output_shape").integers);
  const Indices wanted = settings(c, "output_shape", listed == count + 2 ? listed : count, 0, 0);
  for (Index axis = 0; axis < count; ++axis) {
    const Index extent = window.extents[axis], stride = window.sliding.strides[axis];
    const Index full = (extent - 1) * stride + window.span(axis) + extra[axis];
    if (listed > 0) {
      window.share_padding(axis, full - wanted[listed - count + axis], padding_of(c));
    } else if (padding_of(c) >= Padding::extra_after) {
      window.share_padding(axis, full - extent * stride, padding_of(c));
    }
    window.sliding.pad_after[axis] -= extra[axis];
  }
  return with_bias(c, layers::transposed_convolution(c[0], c[1], window.sliding, c.integer("group", 1)));
}

Window pool_window(C c) {
  require_rank(c[0], 3);
  return padded_window(c, settings(c, "kernel_shape", c[0].rank() - 2, 0, 1));
}

// With ceil_mode, a last window may hang over the padding, provided that it starts before it.
Sliding with_overhang(C c, const Window& window) {
  Sliding sliding = window.sliding;
  if (c.integer("ceil_mode", 0) == 0 || padding_of(c) != Padding::given) return sliding;
  for (std::size_t axis = 0; axis < window.taps.size(); ++axis) {
    const Index end = window.extents[axis] + sliding.pad_before[axis], stride = sliding.strides[axis];
    Index last_start =
        round_up(std::max<Index>(end + sliding.pad_after[axis] - window.span(axis), 0), stride);
    if (last_start >= end) last_start -= stride;
    sliding.pad_after[axis] = std::max<Index>(last_start + window.span(axis) - end, 0);
  }
  return sliding;
}

Tensor max_pool(C c) {
  const Window window = pool_window(c);
  return layers::max_pool(c[0], window.taps, with_overhang(c, window));
}

Tensor average_pool(C c) {
  const Window window = pool_window(c);
  Sliding sliding = with_overhang(c, window);
  if (c.integer("count_include_pad", 0) == 0) return layers::average_pool(c[0], window.taps, sliding);
  // The padding counts but the overhang does not.
  Indices before(2), after(2);
  for (std::size_t axis = 0; axis < window.taps.size(); ++axis) {
    before.push_back(std::exchange(sliding.pad_before[axis], 0));
    after.push_back(std::min(window.sliding.pad_after[axis], sliding.pad_after[axis]));
    sliding.pad_after[axis] -= after.back();
  }
  return layers::average_pool(pad(c[0], before, after), window.taps, sliding);
}

Tensor powers(C c) { return power(apply(Op::abs, {c[0]}), static_cast<double>(c.integer("p", 2))); }

Tensor root(C c, Tensor total) {
  return gate(total, power(select(total, total, c.number(1)), 1 / static_cast<double>(c.integer("p", 2))));
}

Tensor lp_pool(C c) {
  const Window window = pool_window(c);
  const Tensor means = layers::average_pool(powers(c), window.taps, with_overhang(c, window), true);
  return root(c, means * static_cast<double>(element_count(window.taps)));
}

Indices spatial_axes(C c) { return axes_from(2, c[0].rank()); }

layers::Resampling resampling_of(C c) {
  using layers::Alignment, layers::Interpolation, layers::Rounding;
  layers::Resampling resampling{
      c.choice<Interpolation>("mode", {{"nearest", Interpolation::nearest},
                                       {"linear", Interpolation::linear},
                                       {"bilinear", Interpolation::linear},
                                       {"cubic", Interpolation::cubic}}),
      c.choice<Alignment>("coordinate_transformation_mode",
                          {{"half_pixel", Alignment::half_pixel},
                           {"half_pixel_symmetric", Alignment::half_pixel_symmetric},
                           {"pytorch_half_pixel", Alignment::pytorch_half_pixel},
                           {"tf_half_pixel_for_nn", Alignment::half_pixel_unshifted},
                           {"align_corners", Alignment::corners},
                           {"asymmetric", Alignment::asymmetric}}),
      c.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::half_down},
                                          {"round_prefer_ceil", Rounding::half_up},
                                          {"floor", Rounding::floor},
                                          {"ceil", Rounding::ceil}}),
      c.real("cubic_coeff_a", -0.75),
      c.integer("exclude_outside", 0) != 0,
      c.integer("antialias", 0) != 0};
  if (c.opset < 11) {
    resampling.alignment = Alignment::asymmetric;
    resampling.rounding = Rounding::floor;
  }
  return resampling;
}

Tensor resized_to_sizes(C c, const Indices& axes) {
  const Indices sizes = c.integers(3);
  if (sizes.size() != axes.size()) refuse("each axis needs a size");
  std::vector<double> ratios;
  for (std::size_t i = 0; i < axes.size(); ++i)
    ratios.push_back(static_cast<double>(sizes[i]) / static_cast<double>(c[0].extent(axes[i])));
  const auto [least, most] = std::ranges::minmax(ratios);
  const auto common = c.choice<std::optional<double>>(
      "keep_aspect_ratio_policy", {{"stretch", std::nullopt}, {"not_larger", least}, {"not_smaller", most}});
  Tensor x = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index size =
        common ? to_integer(std::round(*common * static_cast<double>(x.extent(axes[i])))) : sizes[i];
    x = layers::resample(x, axes[i], size, resampling_of(c), common);
  }
  return x;
}

// Upsample, and Resize in each of its forms.
Tensor resize(C c) {
  require_rank(c[0], 1);
  const Indices axes =
      c.attribute("axes").integers.empty() ? index_range(c[0].rank()) : c.attribute("axes").integers;
  if (c.has(3) && c[3].size() > 0) return resized_to_sizes(c, axes);
  const std::vector<double> scales =
      c.has("scales") ? c.attribute("scales").reals : c.reals(c.opset < 11 ? 1 : 2);
  if (scales.size() != axes.size()) refuse("each axis needs a scale");
  Tensor x = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // In single precision, as runtimes do: 10 times 0.7f is 7.
    const float size = std::floor(static_cast<float>(x.extent(axes[i])) * static_cast<float>(scales[i]));
    x = layers::resample(x, axes[i], to_integer(size), resampling_of(c), scales[i]);
  }
  return x;
}

}  // namespace

Operators image_operators() {
  return {
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"LpPool", lp_pool},
      {"GlobalMaxPool", [](C c) { return reduce_max(c[0], spatial_axes(c), true); }},
      {"GlobalAveragePool", [](C c) { return mean(c[0], spatial_axes(c), true); }},
      {"GlobalLpPool", [](C c) { return root(c, sum(powers(c), spatial_axes(c), true)); }},
      {"Resize", resize},
      {"Upsample", resize},
  };
}

}  // namespace lossland::io::onnx
