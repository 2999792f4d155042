#include "landscapes/graph/shape_rules.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::graph {
namespace {

std::size_t operand_count(const Node& node) {
  const Op op = node.op;
  if (op <= Op::fill) return 0;
  // The sixth operand, a mask, is optional.
  if (op == Op::batch_norm) return node.operands.size() == 6 ? 6 : 5;
  if (op == Op::select) return 3;
  const bool binary = (op >= Op::add && op <= Op::gate) || (op >= Op::contract && op <= Op::put);
  return binary ? 2 : 1;
}

std::size_t scalar_count(Op op) {
  return op == Op::batch_norm ? 2 : op == Op::fill || op == Op::dropout ? 1 : 0;
}

bool windows_fit(const Contraction& contraction, std::vector<bool>& windowed) {
  const auto modest = [](Index value, Index least) { return value >= least && value <= kMaxTableRows; };
  for (const Window& window : contraction.windows) {
    int tensors = 0;
    for (const Index axis : {window.position, window.tap, window.image}) {
      if (axis < 0 || axis >= std::ssize(windowed) || windowed[axis]) return false;
      windowed[axis] = true;
      const int tensor = moved_tensor(contraction.axes[axis]);
      if (tensor < 0) return false;
      tensors |= 1 << tensor;
    }
    if (tensors != 7 || !modest(window.stride, 1) || !modest(window.dilation, 1) ||
        !modest(window.padding, -kMaxTableRows)) {
      return false;
    }
  }
  return true;
}

// The loops must run over each tensor exactly once, which keeps every transpose a contraction too.
bool contraction_fits(const Contraction& contraction, const std::array<Index, 3>& sizes) {
  std::vector<bool> windowed(contraction.axes.size());
  if (std::ssize(windowed) > 3 * kMaxRank || !windows_fit(contraction, windowed)) return false;
  for (std::size_t axis = 0; axis < windowed.size(); ++axis) {
    const auto& [extent, strides] = contraction.axes[axis];
    if (extent < 1 || *std::min_element(strides.begin(), strides.end()) < 0) return false;
    if (extent > 1 && !windowed[axis] && std::count(strides.begin(), strides.end(), 0) > 1) return false;
  }
  for (int tensor = 0; tensor < 3; ++tensor) {
    const StridedMap map = map_of(contraction, tensor);
    if (element_count(map.shape) != sizes[tensor] || !stays_within(map, sizes[tensor]) ||
        !inverse(map, sizes[tensor])) {
      return false;
    }
  }
  return true;
}

bool lookup_fits(const Shape& table, const Shape& rows, const Shape& picked) {
  if (table.size() == 2 && table[0] > kMaxTableRows) {
    refuse("a lookup among {} entries is past the limit of {}", table[0], kMaxTableRows);
  }
  return table.size() == 2 && rows.size() == 1 && picked == Shape{rows[0], table[1]};
}

bool fits(const Graph& graph, const Node& node) {
  const auto operand = [&](std::size_t i) -> const Node& { return graph[node.operands[i]]; };
  const auto size_of = [&](std::size_t i) { return element_count(operand(i).shape); };
  const Index size = element_count(node.shape);
  if (node.op <= Op::fill) return node.op != Op::constant || node.constant.size() == size;
  if (size == 0) return true;
  const bool same_shape = operand(0).shape == node.shape;
  const bool has_axis = node.axis >= 0 && node.axis < std::ssize(node.shape);
  switch (node.op) {
    case Op::reshape:
      return size_of(0) == size;
    case Op::view:
      return node.map.shape == node.shape && stays_within(node.map, size_of(0));
    case Op::scatter:
      return element_count(node.map.shape) == size_of(0) && (size_of(0) == 0 || stays_within(node.map, size));
    case Op::scatter_max:
      return node.map.shape == operand(0).shape && size_of(0) > 0 && stays_within(node.map, size) &&
             is_broadcast(node.map, size);
    case Op::contract:
      return size_of(0) == 0 || size_of(1) == 0 ||
             contraction_fits(node.contraction, {size_of(0), size_of(1), size});
    case Op::take:
      return size_of(0) > 0 && lookup_fits(operand(0).shape, operand(1).shape, node.shape);
    case Op::put:
      return lookup_fits(node.shape, operand(1).shape, operand(0).shape);
    case Op::spread:
      return same_shape && !operand(0).per_sample;
    case Op::batch_sum:
      return same_shape && operand(0).per_sample;
    case Op::softmax:
    case Op::log_softmax:
      return same_shape && has_axis;
    case Op::dropout:
      return same_shape && node.scalars[0] >= 0 && node.scalars[0] < 1;
    case Op::batch_norm:
      return same_shape && has_axis &&
             (node.operands.size() == 5 || graph[node.operands[5]].shape == node.shape) &&
             std::all_of(node.operands.begin() + 1, node.operands.begin() + 5,
                         [&](NodeId id) { return graph[id].shape == Shape{node.shape[node.axis]}; });
    default:
      return std::all_of(node.operands.begin(), node.operands.end(),
                         [&](NodeId id) { return graph[id].shape == node.shape; });
  }
}

}  // namespace

void check_node(const Graph& graph, const Node& node) {
  if (graph.size() >= kMaxNodes) refuse("the graph is past the limit of {} operations", kMaxNodes);
  if (std::max(std::ssize(node.shape), std::ssize(node.map.shape)) > kMaxRank) {
    refuse("a tensor is past the limit of {} axes", kMaxRank);
  }
  const auto known = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  if (node.operands.size() != operand_count(node) || node.scalars.size() != scalar_count(node.op) ||
      !std::all_of(node.operands.begin(), node.operands.end(), known)) {
    refuse("a '{}' operation has the wrong operands", name_of(node.op));
  }
  if (fits(graph, node)) return;
  std::string shapes;
  for (const NodeId id : node.operands)
    shapes += (shapes.empty() ? "" : " and ") + to_string(graph[id].shape);
  refuse("'{}' cannot make the shape {} from {}", name_of(node.op), to_string(node.shape), shapes);
}

}  // namespace lossland::graph
