#pragma once

#include <cstdint>

#include "landscapes/backends/vector.hpp"
#include "landscapes/layout.hpp"

namespace lossland {

// How a direction d is scaled against the weights w (Li et al. 2018).
enum class Norm {
  // Each filter of d gets the length of that filter of w.
  filter,
  // Each tensor of d gets the length of that tensor of w.
  layer,
  // d is multiplied by w, entry by entry.
  weight,
  // Each filter of d gets length 1.
  dfilter,
  // Each tensor of d gets length 1.
  dlayer,
  none,
};

// Standard normal entries. A tensor's depend only on its name, the seed, the axis and the draw.
Vector random_direction(const Layout& layout, const Space& space, std::uint64_t seed, Index axis,
                        Index draw = 0);

// A filter or tensor that is zero in the direction stays zero. Returns what each tensor's filters were
// multiplied by, or nothing if the norm does not work in that way.
std::vector<Doubles> normalise(Vector& direction, const Layout& layout, const Vector& weights, Norm norm);

// All that is needed to draw a normalised random direction again, without the weights.
struct DirectionSeed {
  std::uint64_t seed = 0;
  Index axis = 0;
  Index draw = 0;
  Precision precision = Precision::float32;
  Layout layout;
  // As normalise() returned them.
  std::vector<Doubles> factors;

  // The entries of the tensor at this place in the layout.
  Array tensor(Index place) const;
};

// Zeroes the biases and the parameters of normalisation layers.
void hold_biases(Vector& direction, const Layout& layout);

struct FilterCount {
  Index all = 0;
  Index zero = 0;
};
// The filters, and those that the direction does not move. The factors of a norm by filters save a pass.
FilterCount count_filters(const Vector& direction, const Layout& layout, bool with_biases,
                          const std::vector<Doubles>& factors = {});

}  // namespace lossland
