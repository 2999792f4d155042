#include "landscapes/graph/strided.hpp"

#include <algorithm>
#include <cstdlib>

namespace lossland::graph {
namespace {

Indices digits_of(Index position, const Indices& place_values) {
  Indices digits;
  for (const Index place : place_values) {
    digits.push_back(position / place);
    position %= place;
  }
  return digits;
}

}  // namespace

StridedMap identity_map(const Shape& shape) { return {shape, row_major_strides(shape), 0}; }

StridedMap simplified(const StridedMap& map) {
  StridedMap result{{}, {}, map.offset};
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    const Index extent = map.shape[axis], stride = map.strides[axis];
    if (extent == 1) continue;
    if (!result.shape.empty() && result.strides.back() == extent * stride) {
      result.shape.back() *= extent;
      result.strides.back() = stride;
    } else {
      result.shape.push_back(extent);
      result.strides.push_back(stride);
    }
  }
  return result;
}

StridedMap map_of(const Contraction& contraction, int tensor) {
  StridedMap map;
  for (const LoopAxis& axis : contraction.axes) {
    map.shape.push_back(axis.strides[tensor] == 0 ? 1 : axis.extent);
    map.strides.push_back(axis.strides[tensor]);
  }
  return map;
}

int moved_tensor(const LoopAxis& axis) {
  if (std::count(axis.strides.begin(), axis.strides.end(), 0) != 2) return -1;
  return axis.strides[0] != 0 ? 0 : axis.strides[1] != 0 ? 1 : 2;
}

StridedMap reduction_map(const Shape& shape, const Indices& axes) {
  Shape kept = shape;
  for (const Index axis : axes) kept[axis] = 1;
  StridedMap map{shape, row_major_strides(kept), 0};
  for (const Index axis : axes) map.strides[axis] = 0;
  return map;
}

// Written in the mixed radix of the inner shape, each outer step must add to the digits without a carry.
std::optional<StridedMap> compose(const StridedMap& outer, const StridedMap& inner_map) {
  const StridedMap inner = simplified(inner_map);
  const Indices places = row_major_strides(inner.shape);
  Indices low = digits_of(outer.offset, places), high = low;
  StridedMap result{outer.shape, Indices(outer.shape.size()), inner.offset};
  for (std::size_t j = 0; j < places.size(); ++j) result.offset += low[j] * inner.strides[j];
  for (std::size_t axis = 0; axis < outer.shape.size(); ++axis) {
    if (outer.shape[axis] == 1) continue;
    const Index sign = outer.strides[axis] < 0 ? -1 : 1;
    const Indices digits = digits_of(std::abs(outer.strides[axis]), places);
    for (std::size_t j = 0; j < places.size(); ++j) {
      (sign < 0 ? low : high)[j] += sign * digits[j] * (outer.shape[axis] - 1);
      if (low[j] < 0 || high[j] >= inner.shape[j]) return std::nullopt;
      result.strides[axis] += sign * digits[j] * inner.strides[j];
    }
  }
  return result;
}

std::optional<StridedMap> inverse(const StridedMap& any_map, Index size) {
  const StridedMap map = simplified(any_map);
  const Indices places = row_major_strides(map.shape);
  Indices order = index_range(std::ssize(map.shape));
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return std::abs(map.strides[a]) > std::abs(map.strides[b]); });
  StridedMap result;
  Index remaining = size, start = 0;
  for (const Index axis : order) {
    const Index extent = map.shape[axis], stride = map.strides[axis];
    if (std::abs(stride) * extent != remaining) return std::nullopt;
    remaining = std::abs(stride);
    result.shape.push_back(extent);
    result.strides.push_back(stride < 0 ? -places[axis] : places[axis]);
    if (stride < 0) {
      result.offset += (extent - 1) * places[axis];
      start -= (extent - 1) * stride;
    }
  }
  if (remaining != 1 || start != map.offset) return std::nullopt;
  return result;
}

bool is_identity(const StridedMap& map, Index size) {
  return simplified(map) == simplified(identity_map({size}));
}

bool is_broadcast(const StridedMap& map, Index size) {
  StridedMap moving = map;
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    if (map.strides[axis] == 0) moving.shape[axis] = 1;
  }
  return inverse(moving, size).has_value();
}

bool stays_within(const StridedMap& map, Index size) {
  if (map.strides.size() != map.shape.size()) return false;
  __int128_t low = map.offset, high = map.offset;
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    (map.strides[axis] < 0 ? low : high) +=
        static_cast<__int128_t>(map.strides[axis]) * (map.shape[axis] - 1);
  }
  return low >= 0 && high < size;
}

}  // namespace lossland::graph
