#pragma once

#include "landscapes/backends/gpu/device.hpp"

// Operations on whole vectors. Their kernels take any size and any number type, so each is compiled once.
namespace lossland::gpu {

// The numbers at start + call * strides[0] + outer * strides[1] + inner * strides[2].
struct Strided {
  Place start;
  std::array<Index, 3> strides{0, 0, 1};
};
// One launch serves at most this many calls.
inline constexpr Index kMostCalls = 1 << 12;

// Copies and converts. If `rows` is given, the source has rows[inner] in the place of inner.
void copy(Device& device, const Strided& to, const Strided& from, const std::array<Index, 3>& extents,
          std::optional<Place> rows = {});

// These are as in Backend.
void combine(Device& device, std::span<const Place> outs, ConstSpan factors, std::span<const Place> terms,
             Index size);
Doubles dots(Device& device, Place x, std::span<const Place> others, Index size);
double largest(Device& device, Place x, Index size);
std::vector<RowSum> row_sums(Device& device, Place rows, Index count, ConstSpan weights, double total_weight);

inline void fill_with_zeros(Device& device, Place out, Index size) {
  combine(device, {&out, 1}, {}, {}, size);
}

void fill_random(Device& device, Place out, Index size, const RandomKey& key, Distribution distribution);
// Draws the mask for some samples, with those innermost. They are rows[0], rows[1], ... if `rows` is given,
// and otherwise first, first + 1, ...
void draw_mask(Device& device, Place out, const RandomMask& mask, Index samples, std::optional<Place> rows,
               Index first);

}  // namespace lossland::gpu
