#pragma once

#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

// A square matrix of finite numbers, which may be part of a wider one.
struct Gains {
  const float* entries = nullptr;
  Index size = 0;
  Index row_stride = 0;

  const float* row(Index i) const { return entries + i * row_stride; }
};

// The column for each row, each used once, with the greatest total gain. The result is exact.
//
// `prices` are the columns' dual variables. Pass an empty list, or what a similar problem left in it, which
// saves most of the work. A row keeps the column of its own number where nothing is lost by that at the
// start.
Indices best_assignment(const Gains& gains, std::vector<double>& prices);

}  // namespace lossland
