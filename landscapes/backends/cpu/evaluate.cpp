#include "landscapes/backends/cpu/evaluate.hpp"

#include <map>

#include "landscapes/backends/cpu/program.hpp"

namespace lossland::cpu {

Array evaluate(graph::Tensor tensor, const std::vector<std::pair<graph::NodeId, Array>>& inputs) {
  const graph::Graph& source = *tensor.graph;
  std::map<graph::NodeId, graph::NodeId> copies;
  for (std::vector<graph::NodeId> pending = {tensor.id}; !pending.empty();) {
    const graph::NodeId id = pending.back();
    pending.pop_back();
    if (copies.emplace(id, -1).second)
      pending.insert(pending.end(), source[id].operands.begin(), source[id].operands.end());
  }
  graph::Graph needed;
  for (auto& [id, copy] : copies) {
    graph::Node node = source[id];
    for (graph::NodeId& operand : node.operands) operand = copies[operand];
    copy = needed.add(std::move(node)).id;
  }

  Signature signature{.outputs = {copies[tensor.id]}};
  std::vector<Array> values;
  for (const auto& [id, value] : inputs) {
    if (!copies.contains(id)) continue;
    signature.fixed.push_back(copies[id]);
    values.push_back(value);
  }
  Vector result(tensor.size());
  start_session(compile(needed, signature, Precision::float64), std::move(values))->run({{}, {result}});
  return {tensor.shape(), std::move(result)};
}

}  // namespace lossland::cpu
