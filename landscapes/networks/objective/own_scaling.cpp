#include "landscapes/networks/objective/own_scaling.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "landscapes/backends/evaluate.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;

// Between the 16 grey levels of small digits and their mean, and any divisor or offset that suits numbers
// from 0 to 1.
constexpr double kLargeDivisor = 12, kLargeOffset = 2;

// The median, since statistics for each pixel hold zeros where an image is always black.
double typical_size(Doubles values) {
  if (values.empty() || !all_finite(values)) return NAN;
  for (double& value : values) value = std::abs(value);
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// The stored tensor that a node only reshapes or broadcasts, or else the node.
NodeId before_views(const graph::Graph& graph, NodeId id) {
  while (graph[id].op == Op::view || graph[id].op == Op::reshape) id = graph[id].operands[0];
  return id;
}

// E[x^2] = mean^2 + variance, averaged over the channels.
double root_mean_square(const Array& mean, const Array& variance) {
  double squares = 0;
  for (Index i = 0; i < mean.size(); ++i) squares += mean[i] * mean[i] + variance[i];
  return std::sqrt(squares / static_cast<double>(mean.size()));
}

}  // namespace

OwnScaling own_scaling(graph::Graph& graph, const Model& model, NodeId input) {
  std::vector<NodeId> tensors, varying;
  std::vector<std::pair<NodeId, Array>> stored;
  for (const ModelTensor& tensor : model.tensors) {
    tensors.push_back(tensor.node);
    stored.emplace_back(tensor.node, tensor.values);
    if (tensor.kind != TensorKind::frozen) varying.push_back(tensor.node);
  }
  const std::vector<bool> is_learned = graph.dependent_on(varying), is_stored = graph.dependent_on(tensors);
  const std::vector<bool> is_used = graph.needed_by(std::array{model.output});
  // Exporters turn BatchNorm into a learned factor and term, so those count too.
  const auto values_of = [&](NodeId id) {
    const bool is_known =
        !graph[id].per_sample && (!is_learned[id] || graph[before_views(graph, id)].op == Op::input);
    return is_known ? evaluate(graph.tensor(id), stored) : Array();
  };

  // For each node that is the input moved, resized, shifted and scaled by fixed numbers: the factor so far.
  std::unordered_map<NodeId, double> gains = {{input, 1}};
  for (NodeId id = input + 1; id < model.graph->size(); ++id) {
    const graph::Node& node = graph[id];
    const auto pixels =
        std::ranges::find_if(node.operands, [&](NodeId from) { return gains.contains(from); });
    if (pixels == node.operands.end() || !is_used[id]) continue;
    const bool comes_first = pixels == node.operands.begin();
    const NodeId other = comes_first ? node.operands.back() : node.operands.front();
    // A fixed step that follows the weights says nothing about the inputs.
    if (is_learned[*pixels] && !is_learned[other]) continue;
    const auto other_size = [&] { return typical_size(values_of(other).to_doubles()); };
    double gain = gains[*pixels];
    if (node.op == Op::batch_norm) {
      const Array mean = values_of(node.operands[3]), variance = values_of(node.operands[4]);
      const double size = mean.size() == variance.size() ? root_mean_square(mean, variance) / gain : 0;
      if (size >= kLargeOffset) return {true, size};
    }
    const bool pads =
        node.op == Op::scatter && element_count(node.shape) >= element_count(graph[*pixels].shape);
    const bool resizes =
        node.op == Op::take || (node.op == Op::contract && !is_stored[other] && !graph[other].per_sample);
    if (node.op == Op::mul) {
      gain *= other_size();
    } else if (node.op == Op::div && comes_first) {
      gain /= other_size();
    } else if (node.op == Op::add || node.op == Op::sub) {
      if (other_size() >= kLargeOffset * gain) return {true};
    } else if (node.op != Op::reshape && node.op != Op::view && node.op != Op::dropout && !pads && !resizes) {
      continue;
    }
    // A mask of mostly zeros is no scale.
    if (!(gain > 0)) continue;
    if (gain * kLargeDivisor <= 1) return {true};
    gains[id] = gain;
  }
  return {};
}

}  // namespace lossland
