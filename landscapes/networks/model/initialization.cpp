#include "landscapes/networks/model/initialization.hpp"

#include <algorithm>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;

// What the graph first does with a tensor, rearranging aside.
enum class Use { none, other, factor, slope, table };

Use use_of(const graph::Node& node, std::size_t operand) {
  switch (node.op) {
    case Op::mul:
    case Op::div:
    case Op::contract:
      return Use::factor;
    case Op::select:  // as in leaky_relu()
      return Use::slope;
    case Op::take:
      return Use::table;
    case Op::batch_norm:  // x, scale, shift, mean, variance
      return operand == 1 || operand == 4 ? Use::factor : Use::other;
    default:
      return Use::other;
  }
}

// By node; meaningful for the graph's inputs.
std::vector<Use> first_uses(const graph::Graph& graph) {
  std::vector<Use> uses(graph.size(), Use::none);
  std::vector<NodeId> origin(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const bool rearranges = node.op == Op::reshape || node.op == Op::view || node.op == Op::spread;
    origin[id] = rearranges ? origin[node.operands[0]] : id;
    if (rearranges) continue;
    for (std::size_t place = 0; place < node.operands.size(); ++place) {
      Use& use = uses[origin[node.operands[place]]];
      if (use == Use::none) use = use_of(node, place);
    }
  }
  return uses;
}

bool has_relu(const graph::Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::relu) return true;
  }
  return false;
}

void draw_normal(Span values, double variance, std::uint64_t seed, const std::string& name) {
  constexpr Index kBlock = Index{1} << 16;
  parallel_ranges(std::ssize(values), kBlock, [&](Index begin, Index end) {
    Random(seed, "initial " + name, begin / kBlock).fill_normal(values.subspan(begin, end - begin));
  });
  scale(values, std::sqrt(variance));
}

}  // namespace

Doubles fresh_parameters(const Model& model, std::uint64_t seed) {
  const Layout layout = parameter_layout(model);
  const std::vector<Use> uses = first_uses(*model.graph);
  const double gain = has_relu(*model.graph) ? 2 : 1;
  Doubles point(layout.size());
  auto next = layout.tensors().begin();
  for (const ModelTensor& tensor : model.tensors) {
    if (tensor.kind != TensorKind::parameter) continue;
    const Parameter& parameter = *next++;
    const Span values = Span(point).subspan(parameter.offset, parameter.size());
    const Use use = uses[tensor.node];
    if (values.empty()) continue;
    if (use == Use::slope && parameter.role != Role::weight) {
      std::fill(values.begin(), values.end(), 0.25);
    } else if (parameter.role != Role::weight) {
      std::fill(values.begin(), values.end(), use == Use::factor ? 1 : 0);
    } else if (use == Use::table && parameter.shape.size() > 1) {
      draw_normal(values, 1 / static_cast<double>(parameter.shape.back()), seed, parameter.name);
    } else {
      const Index fan_in = parameter.size() / parameter.filter_count();
      draw_normal(values, gain / static_cast<double>(fan_in), seed, parameter.name);
    }
  }
  return point;
}

Model reinitialized(const Model& model, std::uint64_t seed) {
  const std::vector<Use> uses = first_uses(*model.graph);
  State state;
  for (const ModelTensor& tensor : model.tensors) {
    if (tensor.kind != TensorKind::statistic) continue;
    state.insert(state.end(), tensor.values.size(), uses[tensor.node] == Use::factor ? 1 : 0);
  }
  return with_parameters(model, host_vector(fresh_parameters(model, seed)).in(Precision::float32), state);
}

}  // namespace lossland
