#pragma once

#include <optional>

#include "landscapes/graph/node.hpp"

// Arithmetic on strided maps.
namespace lossland::graph {

StridedMap identity_map(const Shape& shape);
// The same positions in the same order, with the fewest axes.
StridedMap simplified(const StridedMap& map);
// The positions that one tensor of a contraction (0 left, 1 right, 2 result) takes over its loops.
StridedMap map_of(const Contraction& contraction, int tensor);
// The one tensor that a window's loop moves, or -1.
int moved_tensor(const LoopAxis& axis);
// Sends each index of `shape` to its place in the result of reducing `axes`, or of broadcasting along them.
StridedMap reduction_map(const Shape& shape, const Indices& axes);

// i -> inner(outer(i)), where outer gives row-major positions in inner.shape; nothing if that is not strided.
std::optional<StridedMap> compose(const StridedMap& outer, const StridedMap& inner);
// The inverse of a map that reaches each of `size` positions once.
std::optional<StridedMap> inverse(const StridedMap& map, Index size);

bool is_identity(const StridedMap& map, Index size);
// Whether the map reaches each of `size` positions, repeating only along axes of stride 0.
bool is_broadcast(const StridedMap& map, Index size);
bool stays_within(const StridedMap& map, Index size);

}  // namespace lossland::graph
