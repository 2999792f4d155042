#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "landscapes/networks/network_landscape.hpp"

namespace lossland {

Array predict(const Model& model, const std::vector<Array>& inputs, Precision precision) {
  std::vector<graph::NodeId> landmarks = {model.output};
  const Backend& host = host_backend();
  std::vector<Vector> values;
  for (const ModelInput& input : model.inputs) landmarks.push_back(input.node);
  for (const ModelTensor& tensor : model.tensors) {
    landmarks.push_back(tensor.node);
    values.push_back(host.upload(tensor.values, precision));
  }
  graph::Graph graph;
  const std::vector<graph::NodeId> ids = ids_of(expand_layers(*model.graph, landmarks, {}, graph).results);
  const auto first_tensor = ids.begin() + 1 + std::ssize(model.inputs);
  const Signature signature{.fixed = {first_tensor, ids.end()},
                            .columns = {ids.begin() + 1, first_tensor},
                            .outputs = {spread(graph.tensor(ids[0])).id}};

  Shape shape = graph[ids[0]].shape;
  shape.insert(shape.begin(), inputs.at(0).shape().at(0));
  Vector outputs = host.allocate(element_count(shape), Precision::float64);
  Samples samples{.rows = index_range(shape[0])};
  for (const Array& input : inputs) samples.columns.push_back(column_in_memory(input));
  host.compile(graph, signature, precision)
      ->start(std::move(values), std::move(samples))
      ->run({{}, {outputs.edit()}});
  return outputs.download().reshaped(shape);
}

}  // namespace lossland
