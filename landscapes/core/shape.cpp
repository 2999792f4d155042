#include "landscapes/core/shape.hpp"

#include <numeric>

#include "landscapes/core/error.hpp"

namespace lossland {

Index element_count(const Shape& shape) {
  Index count = 1;
  bool empty = false;
  for (const Index extent : shape) {
    if (extent < 0) refuse("the shape {} has a negative extent", to_string(shape));
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements) {
      refuse("the shape {} is past the limit of {} elements", to_string(shape), kMaxElements);
    }
  }
  return empty ? 0 : count;
}

Indices row_major_strides(const Shape& shape) {
  element_count(shape);
  Indices strides(shape.size(), 1);
  for (Index axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string to_string(const Shape& shape) {
  if (shape.empty()) return "scalar";
  std::string text;
  for (const Index extent : shape) {
    if (text.size() > 200) return text + "x...";
    text += (text.empty() ? "" : "x") + std::to_string(extent);
  }
  return text;
}

Indices index_range(Index count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), Index{0});
  return indices;
}

}  // namespace lossland
