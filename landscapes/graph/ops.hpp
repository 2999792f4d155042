#pragma once

#include <string_view>
#include <vector>

#include "landscapes/graph/graph.hpp"

// NumPy-style operations that add nodes to a graph. Negative axes count from the end. Operands that do
// not fit are refused with an InputError.
namespace lossland::graph {

// Any elementwise op, with broadcasting: apply(Op::tanh, {x}), apply(Op::less, {x, y}).
Tensor apply(Op op, std::vector<Tensor> operands);
// A scalar in the graph of `x`.
Tensor scalar_like(Tensor x, double value);

Tensor operator-(Tensor x);
Tensor operator+(Tensor x, Tensor y);
Tensor operator-(Tensor x, Tensor y);
Tensor operator*(Tensor x, Tensor y);
Tensor operator/(Tensor x, Tensor y);
inline Tensor operator+(Tensor x, double y) { return x + scalar_like(x, y); }
inline Tensor operator-(Tensor x, double y) { return x - scalar_like(x, y); }
inline Tensor operator*(Tensor x, double y) { return x * scalar_like(x, y); }
inline Tensor operator/(Tensor x, double y) { return x / scalar_like(x, y); }
inline Tensor operator+(double x, Tensor y) { return y + x; }
inline Tensor operator-(double x, Tensor y) { return scalar_like(y, x) - y; }
inline Tensor operator*(double x, Tensor y) { return y * x; }
inline Tensor operator/(double x, Tensor y) { return scalar_like(y, x) / y; }

inline Tensor abs(Tensor x) { return apply(Op::abs, {x}); }
inline Tensor exp(Tensor x) { return apply(Op::exp, {x}); }
inline Tensor log(Tensor x) { return apply(Op::log, {x}); }
inline Tensor sqrt(Tensor x) { return apply(Op::sqrt, {x}); }
inline Tensor tanh(Tensor x) { return apply(Op::tanh, {x}); }
inline Tensor sigmoid(Tensor x) { return apply(Op::sigmoid, {x}); }
inline Tensor relu(Tensor x) { return apply(Op::relu, {x}); }
inline Tensor stop_gradient(Tensor x) { return apply(Op::stop_gradient, {x}); }
inline Tensor less(Tensor x, Tensor y) { return apply(Op::less, {x, y}); }
inline Tensor equal(Tensor x, Tensor y) { return apply(Op::equal, {x, y}); }
// At a tie, the derivative of these two follows `x`.
inline Tensor maximum(Tensor x, Tensor y) { return apply(Op::max, {x, y}); }
inline Tensor minimum(Tensor x, Tensor y) { return apply(Op::min, {x, y}); }
inline Tensor gate(Tensor positive, Tensor x) { return apply(Op::gate, {positive, x}); }
inline Tensor select(Tensor condition, Tensor x, Tensor y) { return apply(Op::select, {condition, x, y}); }
// Whole exponents become products, whose derivatives are exact at 0.
Tensor power(Tensor x, double exponent);

// `axis` as a place in [0, rank).
Index normalize_axis(Index axis, Index rank);
Shape broadcast_shapes(const Shape& a, const Shape& b);

// One extent may be -1.
Tensor reshape(Tensor x, Shape shape);
Tensor view(Tensor x, StridedMap map);
Tensor scatter(Tensor x, StridedMap map, Shape shape);
Tensor broadcast_to(Tensor x, const Shape& shape);
// Axis i of the result is axis order[i] of x.
Tensor transpose(Tensor x, const Indices& order);
Tensor move_axis(Tensor x, Index from, Index to);
// `count` entries from `start`, `step` apart; the step may be negative.
Tensor slice(Tensor x, Index axis, Index start, Index count, Index step = 1);
// Negative amounts crop.
Tensor pad(Tensor x, const Indices& before, const Indices& after, double value = 0);
Tensor concatenate(const std::vector<Tensor>& parts, Index axis);
// 0, 1, ..., count - 1.
Tensor iota(Graph& graph, Index count);

// With `keep`, reduced axes stay with extent 1.
Tensor sum(Tensor x, const Indices& axes, bool keep = false);
Tensor mean(Tensor x, const Indices& axes, bool keep = false);
// The derivative follows the first of equal maxima.
Tensor reduce_max(Tensor x, const Indices& axes, bool keep = false);
// The first of equal maxima.
Tensor argmax(Tensor x, Index axis, bool keep = false);
Tensor sum_all(Tensor x);

Tensor contract(Tensor left, Tensor right, Contraction contraction, Shape shape);
// Two operands and an explicit result, one letter per axis: "bqd,bkd->bqk". Extents of 1 broadcast.
Tensor einsum(std::string_view equation, Tensor left, Tensor right);
// numpy.matmul.
Tensor matmul(Tensor left, Tensor right);

// numpy.take. An index outside [0, extent) gives NaN.
Tensor take(Tensor x, Tensor indices, Index axis);

Tensor spread(Tensor shared);
Tensor batch_sum(Tensor x);

}  // namespace lossland::graph
