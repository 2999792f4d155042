#pragma once

#include <array>
#include <vector>

#include "landscapes/graph/node.hpp"

namespace lossland::scheduling {

// A rectangle of a window's iterations. Triples are (position, tap, image).
struct WindowPatch {
  std::array<Index, 3> first{};
  // Across results; this moves only one of the two operands.
  Index results = 1;
  std::array<Index, 3> result_step{};
  // Across the terms of one result; there may be none.
  Index terms = 0;
  std::array<Index, 3> term_step{};
};

// Splits a window into patches that cover each result once and hold only the terms that exist, so padding
// and strides cost no multiplications. `result` says which of the three loops moves the result.
std::vector<WindowPatch> split_window(const graph::Window& window, const std::array<Index, 3>& extents,
                                      int result);

double count_multiplications(const graph::Contraction& contraction);

}  // namespace lossland::scheduling
