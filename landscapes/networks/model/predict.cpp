#include <numeric>

#include "landscapes/backends/cpu/program.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "landscapes/networks/network_landscape.hpp"

namespace lossland {

Array predict(const Model& model, const std::vector<Array>& inputs, Precision precision) {
  std::vector<graph::NodeId> landmarks = {model.output};
  std::vector<Array> values;
  for (const ModelInput& input : model.inputs) landmarks.push_back(input.node);
  for (const ModelTensor& tensor : model.tensors) {
    landmarks.push_back(tensor.node);
    values.push_back(tensor.values);
  }
  graph::Graph graph;
  const std::vector<graph::NodeId> ids = ids_of(expand_layers(*model.graph, landmarks, {}, graph).results);
  const auto first_tensor = ids.begin() + 1 + std::ssize(model.inputs);
  const cpu::Signature signature{.fixed = {first_tensor, ids.end()},
                                 .columns = {ids.begin() + 1, first_tensor},
                                 .outputs = {spread(graph.tensor(ids[0])).id}};

  Shape shape = graph[ids[0]].shape;
  shape.insert(shape.begin(), inputs.at(0).shape().at(0));
  Vector outputs(element_count(shape));
  const auto read = [&](Index column, Index first, Index count) {
    Indices samples(count);
    std::iota(samples.begin(), samples.end(), first);
    return inputs.at(column).rows(samples);
  };
  start_session(cpu::compile(graph, signature, precision), std::move(values), {shape[0], read})
      ->run({{}, {outputs}});
  return {shape, std::move(outputs)};
}

}  // namespace lossland
