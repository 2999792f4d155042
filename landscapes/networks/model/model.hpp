#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "landscapes/graph/graph.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/networks/model/table_encoding.hpp"

namespace lossland {

enum class LossKind { cross_entropy, mse, binary_cross_entropy };

enum class TensorKind { parameter, frozen, statistic };

struct ModelTensor {
  std::string name;
  Array values;
  TensorKind kind = TensorKind::parameter;
  // A shared input of the graph.
  graph::NodeId node = -1;
  // A weights file may lack it, as PyTorch's state dicts lack non-persistent buffers.
  bool is_optional = false;
};

struct ModelInput {
  std::string name;
  // A per-sample input of the graph; its shape is one sample's, without a batch axis.
  graph::NodeId node = -1;
  // Token ids and masks, which are never scaled.
  bool integer = false;
};

// (x * scale - mean) / std. `mean` and `std` are empty, one number, or one per channel or table column.
struct Preprocessing {
  // By default 1/255 for uint8 data and 1 for any other.
  std::optional<double> scale;
  Doubles mean;
  Doubles std;
};

// A network for one sample. Copies share the graph and the arrays.
struct Model {
  std::shared_ptr<const graph::Graph> graph;
  std::vector<ModelInput> inputs;
  // In the file's order, under the file's names and shapes.
  std::vector<ModelTensor> tensors;
  // Per-sample, without a batch axis. A final softmax or sigmoid stays in; the loss folds it.
  graph::NodeId output = -1;
  // Scalars added to the loss; a per-sample one is averaged.
  std::vector<graph::NodeId> regularisers;
  std::optional<LossKind> loss;
  Preprocessing preprocessing;
  // Dataset::class_names of the training data, so that other data is numbered alike.
  std::vector<std::string> class_names;
  // Its Dataset::headings, so that another table's columns are put in the same order.
  std::vector<std::string> headings;
  TableEncoding encoding;
};

// The parameters in order, with the roles and filters that their use in the graph shows.
Layout parameter_layout(const Model& model);
// The parameters end to end, in `precision` or, if a tensor is stored in float64, in that.
Vector parameters_of(const Model& model, Precision precision = Precision::float32,
                     const Backend& backend = host_backend());
// The tensors of kind `statistic`, end to end.
State state_of(const Model& model);
// The model at another point. Tensors keep their type unless the point is wider. On the CPU, they share the
// point's numbers. An empty `state` keeps the statistics.
Model with_parameters(Model model, const Vector& parameters, const State& state = {});

}  // namespace lossland
