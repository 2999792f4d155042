#pragma once

#include "landscapes/core/shape.hpp"

namespace lossland {

enum class Precision { float32, float64 };

constexpr Index bytes_per_number(Precision precision) { return precision == Precision::float32 ? 4 : 8; }

// The distance from 1 to the next number.
constexpr double epsilon_of(Precision precision) {
  return precision == Precision::float32 ? 0x1p-23 : 0x1p-52;
}

}  // namespace lossland
