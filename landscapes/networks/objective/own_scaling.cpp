#include "landscapes/networks/objective/own_scaling.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "landscapes/backends/cpu/evaluate.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;

// Between the 16 grey levels of small digits and their mean, and any divisor or offset that suits numbers
// from 0 to 1.
constexpr double kLargeDivisor = 12, kLargeOffset = 2;

// The median, since statistics for each pixel hold zeros where an image is always black.
double typical_size(Vector values) {
  if (values.empty() || !all_finite(values)) return NAN;
  for (double& value : values) value = std::abs(value);
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

bool expects_raw_pixels(graph::Graph& graph, const Model& model, NodeId input) {
  std::vector<NodeId> tensors, varying;
  std::vector<std::pair<NodeId, Array>> frozen;
  for (const ModelTensor& tensor : model.tensors) {
    tensors.push_back(tensor.node);
    tensor.kind == TensorKind::frozen ? frozen.push_back({tensor.node, tensor.values})
                                      : varying.push_back(tensor.node);
  }
  const std::vector<bool> is_learned = graph.dependent_on(varying), is_stored = graph.dependent_on(tensors);
  const std::vector<bool> is_used = graph.needed_by(std::array{model.output});

  // For each node that is the input moved, resized, shifted and scaled by fixed numbers: the factor so far.
  std::unordered_map<NodeId, double> gains = {{input, 1}};
  for (NodeId id = input + 1; id < model.graph->size(); ++id) {
    const graph::Node& node = graph[id];
    const auto pixels =
        std::ranges::find_if(node.operands, [&](NodeId from) { return gains.contains(from); });
    if (pixels == node.operands.end() || is_learned[id] || !is_used[id]) continue;
    const bool comes_first = pixels == node.operands.begin();
    const NodeId other = comes_first ? node.operands.back() : node.operands.front();
    const auto other_size = [&] {
      return graph[other].per_sample ? NAN
                                     : typical_size(cpu::evaluate(graph.tensor(other), frozen).to_doubles());
    };
    double gain = gains[*pixels];
    const bool pads =
        node.op == Op::scatter && element_count(node.shape) >= element_count(graph[*pixels].shape);
    const bool resizes =
        node.op == Op::take || (node.op == Op::contract && !is_stored[other] && !graph[other].per_sample);
    if (node.op == Op::mul) {
      gain *= other_size();
    } else if (node.op == Op::div && comes_first) {
      gain /= other_size();
    } else if (node.op == Op::add || node.op == Op::sub) {
      if (other_size() >= kLargeOffset * gain) return true;
    } else if (node.op != Op::reshape && node.op != Op::view && node.op != Op::dropout && !pads && !resizes) {
      continue;
    }
    // A mask of mostly zeros is no scale.
    if (!(gain > 0)) continue;
    if (gain * kLargeDivisor <= 1) return true;
    gains[id] = gain;
  }
  return false;
}

}  // namespace lossland
