#include <algorithm>
#include <limits>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/strided.hpp"
#include "landscapes/networks/layers/layers.hpp"

namespace lossland::layers {
namespace {

// One spatial axis of a sliding window.
struct Axis {
  Index place, extent, taps, stride, dilation, before, after;

  Index span() const { return (taps - 1) * dilation + 1; }

  Index positions() const {
    if (extent + before + after < span()) {
      refuse("a window of {} does not fit an axis of {} with padding {}", span(), extent, before + after);
    }
    return (extent + before + after - span()) / stride + 1;
  }
};

Index channel_axis(Tensor x, const Sliding& sliding) { return sliding.channels_last ? x.rank() - 1 : 1; }

std::vector<Axis> spatial_axes(Tensor x, const Shape& window, const Sliding& sliding) {
  const Index count = std::ssize(window);
  if (x.rank() != count + 2) {
    refuse("a window of {} axes does not fit an input of shape {}", count, to_string(x.shape()));
  }
  const auto entry = [&](const Indices& list, Index i, Index usual, Index least) {
    if (!list.empty() && std::ssize(list) != count)
      refuse("a window of {} axes has {} settings", count, list.size());
    const Index value = list.empty() ? usual : list[i];
    if (value < least || value > graph::kMaxTableRows) refuse("a window cannot have the setting {}", value);
    return value;
  };
  std::vector<Axis> axes;
  for (Index i = 0; i < count; ++i) {
    const Index place = i + (sliding.channels_last ? 1 : 2);
    axes.push_back({place, x.shape()[place], entry(window, i, 1, 1), entry(sliding.strides, i, 1, 1),
                    entry(sliding.dilations, i, 1, 1), entry(sliding.pad_before, i, 0, -graph::kMaxTableRows),
                    entry(sliding.pad_after, i, 0, -graph::kMaxTableRows)});
  }
  return axes;
}

// The two kinds differ only in which of input and output the window lies on.
Tensor convolve(Tensor x, Tensor kernel, const Sliding& sliding, Index groups, bool transposed) {
  const auto misfit = [&] {
    refuse("a kernel of shape {} in {} group(s) does not fit an input of shape {}", to_string(kernel.shape()),
           groups, to_string(x.shape()));
  };
  if (kernel.rank() < 3 || groups < 1 || kernel.extent(0) % groups != 0 || x.size() == 0) misfit();
  const std::vector<Axis> axes = spatial_axes(x, {kernel.shape().begin() + 2, kernel.shape().end()}, sliding);
  const Index channels = channel_axis(x, sliding), grouped = kernel.extent(0) / groups;
  const Index in = transposed ? grouped : kernel.extent(1), out = transposed ? kernel.extent(1) : grouped;
  if (x.extent(channels) != in * groups) misfit();

  Shape shape = x.shape();
  shape[channels] = out * groups;
  for (const Axis& axis : axes) {
    shape[axis.place] = transposed ? (axis.extent - 1) * axis.stride + axis.span() - axis.before - axis.after
                                   : axis.positions();
  }
  const Indices xs = row_major_strides(x.shape()), ks = row_major_strides(kernel.shape()),
                ys = row_major_strides(shape);
  graph::Contraction loops{{{shape[0], {xs[0], 0, ys[0]}},
                            {groups, {in * xs[channels], grouped * ks[0], out * ys[channels]}},
                            {out, {0, ks[transposed ? 1 : 0], ys[channels]}},
                            {in, {xs[channels], ks[transposed ? 0 : 1], 0}}}};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    const Index first = std::ssize(loops.axes);
    loops.axes.push_back({shape[axis.place], {0, 0, ys[axis.place]}});
    loops.axes.push_back({axis.taps, {0, ks[i + 2], 0}});
    loops.axes.push_back({axis.extent, {xs[axis.place], 0, 0}});
    loops.windows.push_back({transposed ? first + 2 : first, first + 1, transposed ? first : first + 2,
                             axis.stride, axis.dilation, axis.before});
  }
  return contract(x, kernel, std::move(loops), std::move(shape));
}

Tensor padded_for(Tensor x, const std::vector<Axis>& axes, double value) {
  Indices before(x.rank()), after(x.rank());
  for (const Axis& axis : axes) {
    before[axis.place] = axis.before;
    after[axis.place] = axis.after;
  }
  return pad(x, before, after, value);
}

struct Windows {
  Tensor entries;
  Indices tap_axes;
};

// Every window's entries, with the taps as further axes in front of the positions.
Windows windows_of(Tensor x, const Shape& window, const Sliding& sliding, double padding) {
  const std::vector<Axis> axes = spatial_axes(x, window, sliding);
  const Tensor padded = padded_for(x, axes, padding);
  const Indices strides = row_major_strides(padded.shape());
  graph::StridedMap map = graph::identity_map(padded.shape());
  for (const Axis& axis : axes) {
    map.shape[axis.place] = axis.positions();
    map.strides[axis.place] *= axis.stride;
  }
  Windows windows;
  for (const Axis& axis : axes) {
    map.shape.insert(map.shape.begin() + axis.place, axis.taps);
    map.strides.insert(map.strides.begin() + axis.place, strides[axis.place] * axis.dilation);
    windows.tap_axes.push_back(axis.place);
  }
  windows.entries = view(padded, map);
  return windows;
}

Tensor window_maxima(Tensor x, const Shape& window, const Sliding& sliding) {
  const Windows windows = windows_of(x, window, sliding, -std::numeric_limits<double>::infinity());
  constexpr Index kFewTaps = 9;
  if (element_count(window) > kFewTaps) return reduce_max(windows.entries, windows.tap_axes);
  // Comparing tap by tap works on tensors of the result's size, in the derivatives too.
  Tensor best;
  for (Index tap = 0; tap < element_count(window); ++tap) {
    Tensor entries = windows.entries;
    for (Index i = std::ssize(window) - 1, rest = tap; i >= 0; rest /= window[i--]) {
      entries = slice(entries, windows.tap_axes[i], rest % window[i], 1);
    }
    best = best ? maximum(best, entries) : entries;
  }
  return sum(best, windows.tap_axes);
}

}  // namespace

Tensor convolution(Tensor x, Tensor kernel, const Sliding& sliding, Index groups) {
  // Padding splits a convolution into boxes, each of which reads the whole result or its gradient. With so
  // few channels, as in a first layer, it is cheaper to write the zeros out.
  constexpr Index kFewChannels = 4;
  if (kernel.rank() < 3 || groups != 1 || kernel.extent(1) > kFewChannels)
    return convolve(x, kernel, sliding, groups, false);
  Sliding unpadded = sliding;
  unpadded.pad_before = unpadded.pad_after = {};
  const Shape window(kernel.shape().begin() + 2, kernel.shape().end());
  return convolve(padded_for(x, spatial_axes(x, window, sliding), 0), kernel, unpadded, 1, false);
}

Tensor transposed_convolution(Tensor x, Tensor kernel, const Sliding& sliding, Index groups) {
  return convolve(x, kernel, sliding, groups, true);
}

Tensor max_pool(Tensor x, const Shape& window, const Sliding& sliding) {
  // ReLU commutes with a maximum, slopes included, and the result is the smaller tensor.
  if (x.node().op != graph::Op::relu) return window_maxima(x, window, sliding);
  return relu(window_maxima(x.graph->tensor(x.node().operands[0]), window, sliding));
}

Tensor average_pool(Tensor x, const Shape& window, const Sliding& sliding, bool count_padding) {
  const auto window_sums = [&](Tensor image) {
    const Windows windows = windows_of(image, window, sliding, 0);
    return sum(windows.entries, windows.tap_axes);
  };
  const Tensor sums = window_sums(x);
  const auto none = [](const Indices& pads) {
    return std::count(pads.begin(), pads.end(), 0) == std::ssize(pads);
  };
  if (count_padding || (none(sliding.pad_before) && none(sliding.pad_after))) {
    return sums * (1 / static_cast<double>(element_count(window)));
  }
  Shape plane = x.shape();
  plane[0] = plane[channel_axis(x, sliding)] = 1;
  return sums * (1.0 / window_sums(x.graph->fill(plane, 1)));
}

}  // namespace lossland::layers
