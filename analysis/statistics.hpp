#pragma once

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

namespace lossland {

// A mean with its standard error and 95% interval.
struct Estimate {
  double value = 0;
  double error = 0;
  double low = 0;
  double high = 0;
};

// From independent draws, by Student's t. With one draw, the error and the interval are NaN.
Estimate estimate_mean(ConstSpan draws);

constexpr Estimate exactly(double value) { return {value, 0, value, value}; }

}  // namespace lossland
