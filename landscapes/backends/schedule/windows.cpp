#include "landscapes/backends/schedule/windows.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace lossland::scheduling {
namespace {

constexpr int kPosition = 0, kTap = 1, kImage = 2;

Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

// The terms of one result.
WindowPatch terms_of(const graph::Window& window, const std::array<Index, 3>& extents, int result, Index at) {
  WindowPatch patch;
  patch.first[result] = at;
  if (result != kImage) {
    // image = base + free * pitch must lie in the image.
    const int free = result == kTap ? kPosition : kTap;
    const Index pitch = result == kTap ? window.stride : window.dilation;
    const Index base = at * (result == kTap ? window.dilation : window.stride) - window.padding;
    const Index low = std::max<Index>(0, -floor_div(base, pitch));
    const Index high = std::min(extents[free] - 1, floor_div(extents[kImage] - 1 - base, pitch));
    if (high < low) return patch;
    patch.terms = high - low + 1;
    patch.first[free] = low;
    patch.first[kImage] = base + low * pitch;
    patch.term_step[free] = 1;
    patch.term_step[kImage] = pitch;
    return patch;
  }
  const Index common = std::gcd(window.stride, window.dilation), reach = at + window.padding;
  const Index high = std::min(extents[kTap] - 1, floor_div(reach, window.dilation));
  Index tap =
      std::max<Index>(0, -floor_div((extents[kPosition] - 1) * window.stride - reach, window.dilation));
  while (tap <= high && (reach - tap * window.dilation) % window.stride != 0) ++tap;
  if (tap > high) return patch;
  patch.term_step = {-window.dilation / common, window.stride / common, 0};
  patch.terms = (high - tap) / patch.term_step[kTap] + 1;
  patch.first = {(reach - tap * window.dilation) / window.stride, tap, at};
  return patch;
}

}  // namespace

std::vector<WindowPatch> split_window(const graph::Window& window, const std::array<Index, 3>& extents,
                                      int result) {
  // Results with the same taps (or, for taps, the same positions) can share a patch if evenly spaced.
  const int held = result == kTap ? kPosition : kTap;
  std::vector<WindowPatch> patches;
  std::map<std::pair<Index, Index>, std::size_t> latest;
  for (Index at = 0; at < extents[result]; ++at) {
    const WindowPatch next = terms_of(window, extents, result, at);
    const auto [entry, is_new] = latest.try_emplace({next.first[held], next.terms}, patches.size());
    if (!is_new) {
      WindowPatch& patch = patches[entry->second];
      if (patch.results == 1) {
        for (int i = 0; i < 3; ++i) patch.result_step[i] = next.first[i] - patch.first[i];
      }
      if (patch.first[result] + patch.results * patch.result_step[result] == at) {
        ++patch.results;
        continue;
      }
      entry->second = patches.size();
    }
    patches.push_back(next);
  }
  return patches;
}

double count_multiplications(const graph::Contraction& contraction) {
  std::vector<double> factors;
  for (const graph::LoopAxis& axis : contraction.axes) factors.push_back(static_cast<double>(axis.extent));
  for (const graph::Window& window : contraction.windows) {
    const auto& axes = contraction.axes;
    Index terms = 0;
    for (const WindowPatch& patch : split_window(
             window, {axes[window.position].extent, axes[window.tap].extent, axes[window.image].extent},
             kTap)) {
      terms += patch.results * patch.terms;
    }
    factors[window.position] = static_cast<double>(terms);
    factors[window.tap] = factors[window.image] = 1;
  }
  return std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies());
}

}  // namespace lossland::scheduling
