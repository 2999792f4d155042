#pragma once

#include <span>

#include "landscapes/landscape.hpp"

namespace lossland {

// What an operator may offer besides: products of floats. For a large model, the two vectors of doubles and
// the copy that the engine converts are a third of all the memory that an eigenvalue search takes.
class FloatProducts {
 public:
  virtual ~FloatProducts() = default;
  virtual bool takes_floats() const = 0;
  // Of one vector.
  virtual void multiply_floats(std::span<const float> vector, std::span<float> product) const = 0;
};

// Null unless the operator takes floats.
inline const FloatProducts* float_products_of(const SymmetricOperator& matrix) {
  const auto* floats = dynamic_cast<const FloatProducts*>(&matrix);
  return floats != nullptr && floats->takes_floats() ? floats : nullptr;
}

}  // namespace lossland
