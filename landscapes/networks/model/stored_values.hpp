#pragma once

#include <algorithm>
#include <atomic>

#include "landscapes/core/array.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/vectors.hpp"

namespace lossland {

// Whether `stored` has exactly these values, and so can stand in for a copy of them.
inline bool holds_values(const Array& stored, ConstSpan values) {
  constexpr Index kGrain = Index{1} << 18;
  const auto same_as = [&](auto numbers) {
    const auto agree = [&](Index begin, Index end) {
      return std::equal(numbers.begin() + begin, numbers.begin() + end, values.begin() + begin);
    };
    // Most points that differ do so from the start.
    std::atomic<bool> same = numbers.size() == values.size() && agree(0, std::min<Index>(stored.size(), 64));
    parallel_ranges(same ? stored.size() : 0, kGrain, [&](Index begin, Index end) {
      if (same && !agree(begin, end)) same = false;
    });
    return same.load();
  };
  return std::visit(same_as, stored.numbers());
}

}  // namespace lossland
