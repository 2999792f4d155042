#pragma once

#include <span>

#include "landscapes/landscape.hpp"

namespace lossland {

// What a landscape may offer besides: minibatch_gradient() on floats. For a small network, converting every
// weight twice a step and updating it in double takes a fifth of the time.
class FloatTraining {
 public:
  virtual ~FloatTraining() = default;
  virtual Value float_gradient(std::span<const float> point, const Minibatch& batch,
                               std::span<float> gradient) const = 0;
};

// Null unless the landscape offers it and computes in float32.
inline const FloatTraining* float_training_of(const Landscape& landscape) {
  return landscape.precision() == Precision::float32 ? dynamic_cast<const FloatTraining*>(&landscape)
                                                     : nullptr;
}

}  // namespace lossland
