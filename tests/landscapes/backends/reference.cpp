#include "tests/landscapes/backends/reference.hpp"

#include <cmath>
#include <stdexcept>

namespace lossland::testing {
namespace {

using graph::Node;
using graph::Op;

Index position(const graph::StridedMap& map, Index flat) {
  Index at = map.offset;
  for (Index axis = std::ssize(map.shape) - 1; axis >= 0; flat /= map.shape[axis--]) {
    at += flat % map.shape[axis] * map.strides[axis];
  }
  return at;
}

void contract(const graph::Contraction& contraction, const double* left, const double* right, double* out) {
  const Index count = std::ssize(contraction.axes);
  const graph::LoopAxis* axes = contraction.axes.data();
  Index extents[64], at[64] = {};
  for (Index axis = 0; axis < count; ++axis) extents[axis] = axes[axis].extent;
  for (const graph::Window& window : contraction.windows) extents[window.image] = 1;
  for (Index carry = 0; carry >= 0;) {
    bool inside = true;
    for (const graph::Window& window : contraction.windows) {
      at[window.image] =
          at[window.position] * window.stride + at[window.tap] * window.dilation - window.padding;
      inside = inside && at[window.image] >= 0 && at[window.image] < axes[window.image].extent;
    }
    Index offsets[3] = {};
    for (Index axis = 0; axis < count; ++axis) {
      const Index* strides = axes[axis].strides.data();
      for (int tensor = 0; tensor < 3; ++tensor) offsets[tensor] += at[axis] * strides[tensor];
    }
    if (inside) out[offsets[2]] += left[offsets[0]] * right[offsets[1]];
    for (const graph::Window& window : contraction.windows) at[window.image] = 0;
    for (carry = count - 1; carry >= 0 && ++at[carry] == extents[carry]; --carry) at[carry] = 0;
  }
}

// Adds one sample's result to `out`.
void run_node(const Node& node, const std::vector<ConstSpan>& x, Span out) {
  const Index size = std::ssize(out), width = node.shape.empty() ? 1 : node.shape.back();
  switch (node.op) {
    case Op::scatter:
      for (Index i = 0; i < std::ssize(x[0]); ++i) out[position(node.map, i)] += x[0][i];
      return;
    case Op::scatter_max:
      std::fill(out.begin(), out.end(), -INFINITY);
      for (Index i = 0; i < std::ssize(x[0]); ++i) {
        double& maximum = out[position(node.map, i)];
        maximum = reference_elementwise(Op::max, maximum, x[0][i], 0);
      }
      return;
    case Op::contract:
      return contract(node.contraction, x[0].data(), x[1].data(), out.data());
    case Op::put:
      for (Index i = 0; i < std::ssize(x[0]); ++i)
        out[static_cast<Index>(x[1][i / width]) * width + i % width] += x[0][i];
      return;
    default:
      break;
  }
  for (Index i = 0; i < size; ++i) {
    if (node.op == Op::fill || node.op == Op::constant) {
      out[i] = node.op == Op::fill ? node.scalars[0] : node.constant[i];
    } else if (node.op == Op::view) {
      out[i] = x[0][position(node.map, i)];
    } else if (node.op == Op::take) {
      out[i] = x[0][static_cast<Index>(x[1][i / width]) * width + i % width];
    } else if (is_elementwise(node.op)) {
      out[i] = reference_elementwise(node.op, x[0][i], x[1 % x.size()][i], x.back()[i]);
    } else {
      out[i] += x[0][i];
    }
  }
}

}  // namespace

double reference_elementwise(Op op, double x, double y, double z) {
  // clang-format off
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::abs(x);
    case Op::sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Op::floor: return std::floor(x);
    case Op::round: return std::nearbyint(x);
    case Op::exp: return std::exp(x);
    case Op::expm1: return std::expm1(x);
    case Op::log: return std::log(x);
    case Op::log1p: return std::log1p(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::asin: return std::asin(x);
    case Op::acos: return std::acos(x);
    case Op::atan: return std::atan(x);
    case Op::tanh: return std::tanh(x);
    case Op::sigmoid: return static_cast<double>(1 / (1 + std::exp(static_cast<long double>(-x))));
    case Op::softplus: return x > 40 ? x : std::log1p(std::exp(x));
    case Op::erf: return std::erf(x);
    case Op::relu: return x < 0 ? 0 : x;
    case Op::stop_gradient: return x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::pow: return std::pow(x, y);
    case Op::max: return std::isunordered(x, y) ? NAN : std::fmax(x, y);
    case Op::min: return std::isunordered(x, y) ? NAN : std::fmin(x, y);
    case Op::less: return x < y ? 1 : 0;
    case Op::less_equal: return x <= y ? 1 : 0;
    case Op::equal: return x == y ? 1 : 0;
    case Op::gate: return x > 0 ? y : 0;
    case Op::select: return x != 0 ? y : z;
    default: throw std::logic_error("not elementwise");
  }
  // clang-format on
}

std::vector<Doubles> reference_run(const graph::Tensors& outputs, Values values, Index samples) {
  const graph::Graph& graph = *outputs[0].graph;
  const std::vector<bool> needed = graph.needed_by(ids_of(outputs));
  const auto of_sample = [&](graph::NodeId id, Index sample) {
    const Index size = element_count(graph[id].shape);
    return Span(values.at(id)).subspan(graph[id].per_sample ? sample * size : 0, size);
  };
  for (graph::NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!needed[id] || node.op == Op::input) continue;
    values[id].resize(element_count(node.shape) * (node.per_sample ? samples : 1));
    for (Index sample = 0; sample < (node.per_sample || node.op == Op::batch_sum ? samples : 1); ++sample) {
      std::vector<ConstSpan> operands;
      for (const graph::NodeId operand : node.operands) operands.emplace_back(of_sample(operand, sample));
      run_node(node, operands, of_sample(id, sample));
    }
  }
  std::vector<Doubles> results;
  for (const graph::Tensor output : outputs) results.push_back(values.at(output.id));
  return results;
}

}  // namespace lossland::testing
