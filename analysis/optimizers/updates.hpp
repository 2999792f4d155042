#pragma once

#include "landscapes/core/vectors.hpp"

// The arithmetic of the first-order methods: one pass over the vectors, on all threads.
namespace lossland {

// With g = gradient + decay w:
//   second = keep_second second + add_second g^2
//   first  = keep_first first + add_first g
//   w      = shrink w - (of_first first + of_gradient g) / divisor
// The divisor is sqrt(second) root_scale + eps, or 1 if `second` is empty. An empty `first` counts as 0.
// With `divide_first`, g is divided before it enters `first`, and the step is not.
struct Update {
  double decay = 0, shrink = 1;
  double keep_first = 0, add_first = 1;
  double keep_second = 0, add_second = 1;
  double of_first = 0, of_gradient = 0;
  double root_scale = 1, eps = 0;
  bool divide_first = false;
};

void apply_update(const Update& update, ConstSpan gradient, Span first, Span second, Span w);
void apply_update(const Update& update, std::span<const float> gradient, std::span<float> first,
                  std::span<float> second, std::span<float> w);

}  // namespace lossland
