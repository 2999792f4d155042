#include "landscapes/graph/affine.hpp"

#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"

namespace lossland::graph {
namespace {

// Combining stored results costs about as much as this many terms of a contraction for each of them.
constexpr Index kTermsPerStoredResult = 16;

Index terms_per_result(const Contraction& contraction) {
  double terms = 1;
  for (const LoopAxis& axis : contraction.axes)
    terms *= axis.strides[2] == 0 ? static_cast<double>(axis.extent) : 1;
  for (const Window& window : contraction.windows) {
    const Index other = contraction.axes[window.image].strides[2] == 0 ? window.image : window.position;
    terms /= static_cast<double>(contraction.axes[other].extent);
  }
  return static_cast<Index>(terms);
}

// The contractions that are linear in `inputs` and long enough to be worth storing, and the embeddings, which
// would otherwise need their whole table at each point.
Tensors first_layers(const Tensors& results, const Tensors& inputs, Index stored_results) {
  Graph& graph = *results.at(0).graph;
  const std::vector<bool> needed = graph.needed_by(ids_of(results)),
                          moving = graph.dependent_on(ids_of(inputs));
  std::vector<bool> linear(graph.size());
  for (const Tensor input : inputs) linear[input.id] = true;
  Tensors layers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::view || node.op == Op::reshape) linear[id] = linear[node.operands[0]];
    if (!needed[id] || (node.op != Op::contract && node.op != Op::take) || !node.per_sample) continue;
    const NodeId a = node.operands[0], b = node.operands[1];
    if (node.op == Op::take) {
      if (linear[a] && !moving[b]) layers.push_back(graph.tensor(id));
    } else if (((linear[a] && !moving[b]) || (linear[b] && !moving[a])) &&
               terms_per_result(node.contraction) >= kTermsPerStoredResult * stored_results) {
      layers.push_back(graph.tensor(id));
    }
  }
  return layers;
}

}  // namespace

Tensors on_affine_subspace(const Tensors& results, const Tensors& inputs,
                           const std::vector<Tensors>& directions, Tensor coordinates) {
  Tensors affine = first_layers(results, inputs, std::ssize(directions) + 1);
  affine.insert(affine.end(), inputs.begin(), inputs.end());
  std::unordered_map<NodeId, Tensor> moved;
  for (const Tensor tensor : affine) moved[tensor.id] = tensor;
  for (Index k = 0; k < std::ssize(directions); ++k) {
    const Tensor coordinate = reshape(slice(coordinates, 0, k, 1), {});
    const Tensors slopes = jvp(affine, inputs, directions[k]);
    for (std::size_t i = 0; i < affine.size(); ++i)
      moved[affine[i].id] = moved[affine[i].id] + coordinate * slopes[i];
  }
  return substitute(results, moved);
}

}  // namespace lossland::graph
