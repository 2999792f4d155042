#include "io/datasets/resize_image.hpp"

#include <algorithm>
#include <cmath>

namespace lossland::io {
namespace {

// Resizes the middle axis of (outer, extent, inner) with a triangle filter.
template <class Level>
void resize_axis(std::span<const Level> source, Index extent, std::span<Level> result, Index new_extent,
                 Index inner) {
  const Index outer = std::ssize(source) / (extent * inner);
  const double scale = static_cast<double>(extent) / static_cast<double>(new_extent);
  const double reach = std::max(scale, 1.0);
  std::vector<double> weights;
  for (Index position = 0; position < new_extent; ++position) {
    const double centre = (static_cast<double>(position) + 0.5) * scale - 0.5;
    const Index first = std::max<Index>(std::lround(std::ceil(centre - reach)), 0);
    weights.clear();
    double total = 0;
    for (Index tap = first; tap < extent && static_cast<double>(tap) < centre + reach; ++tap)
      total += weights.emplace_back(1 - std::abs(static_cast<double>(tap) - centre) / reach);
    for (Index row = 0; row < outer; ++row)
      for (Index i = 0; i < inner; ++i) {
        double sum = 0;
        for (Index tap = 0; tap < std::ssize(weights); ++tap)
          sum += weights[tap] * source[(row * extent + first + tap) * inner + i];
        result[(row * new_extent + position) * inner + i] = static_cast<Level>(std::lround(sum / total));
      }
  }
}

}  // namespace

template <class Level>
void resize_image(std::span<const Level> source, const Shape& from, std::span<Level> result,
                  const Shape& to) {
  std::vector<Level> narrowed(from[0] * to[1] * to[2]);
  resize_axis<Level>(source, from[1], narrowed, to[1], to[2]);
  resize_axis<Level>(narrowed, from[0], result, to[0], to[1] * to[2]);
}

template void resize_image(std::span<const std::uint8_t>, const Shape&, std::span<std::uint8_t>,
                           const Shape&);
template void resize_image(std::span<const std::uint16_t>, const Shape&, std::span<std::uint16_t>,
                           const Shape&);

}  // namespace lossland::io
