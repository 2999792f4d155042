#include "landscapes/backends/evaluate.hpp"

#include <map>

#include "landscapes/backends/backend.hpp"

namespace lossland {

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

  const Backend& host = host_backend();
  Signature signature{.outputs = {copies[tensor.id]}};
  std::vector<Vector> values;
  for (const auto& [id, value] : inputs) {
    if (!copies.contains(id)) continue;
    signature.fixed.push_back(copies[id]);
    values.push_back(host.upload(value, Precision::float64));
  }
  Vector result = host.allocate(tensor.size(), Precision::float64);
  host.compile(needed, signature, Precision::float64)->start(std::move(values))->run({{}, {result.edit()}});
  return result.download().reshaped(tensor.shape());
}

}  // namespace lossland
