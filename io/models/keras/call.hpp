#pragma once

#include <functional>
#include <map>

#include "io/models/keras/layer_tree.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/model.hpp"

// What the rules that lower Keras layers to the graph have to work with.
namespace lossland::io::keras {

using graph::Tensor;

// Axis 0 stands for Keras's batch axis. Its extent is 1, or the steps of a TimeDistributed layer.
struct Value {
  Tensor tensor;
  // Which steps count: 0 or 1, over the leading axes of `tensor`. Absent if all do.
  Tensor mask;
};
using Values = std::vector<Value>;

struct Argument {
  Json literal;
  // The tensors that `literal` refers to, in order.
  Values values;
};

struct Arguments {
  // The first holds the inputs.
  std::vector<Argument> positional;
  std::map<std::string, Argument> named;
};

// A regulariser's value, and the weight or activation whose removal removes it too.
struct Penalty {
  Tensor value, subject;
};

// What lowering a model has produced so far.
struct Lowering {
  Dialect dialect;
  std::shared_ptr<graph::Graph> graph = std::make_shared<graph::Graph>();
  std::map<const Weight*, ModelTensor> tensors;
  std::vector<Penalty> penalties;
  // The tensors that hold token ids.
  std::vector<graph::NodeId> indices;
  std::vector<std::string> notes;

  void note(const std::string& text);
};

// What a layer inherits from those that hold it.
struct Scope {
  bool trainable = true;
  // Called with training=False, which in Keras 2 fixes BatchNormalization's statistics.
  bool inference = false;
};

// One application of a layer.
struct Call {
  Lowering& lowering;
  const Layer& layer;
  Arguments arguments;
  Scope scope;

  const Dialect& dialect() const { return lowering.dialect; }
  const Json& operator[](std::string_view key) const { return layer.config[key]; }

  // At least one.
  const Values& inputs() const;
  // The only input.
  Tensor x() const;
  // Given by place or by name; empty if neither.
  const Argument& argument(std::size_t place, const std::string& name) const;
  // An axis of x() other than the batch axis, as a place in [1, rank).
  Index axis(const Json& axis, Index fallback = -1) const;
  Indices axes(const Json& axes) const;

  bool has_weight(std::string_view role) const;
  // Refuses one of another shape, and adds its regulariser. Absent if the layer is set to lack it.
  Tensor weight(std::string_view role, const Shape& shape) const;
  // Numbers from the description, as nested lists or a scalar.
  Tensor constant(const Json& numbers) const;
  // The activation that the description gives under `key`; `fallback` if it has none.
  Tensor activate(Tensor x, std::string_view key = "activation", const char* fallback = "linear") const;

  // The result with the input's mask.
  Values masked(Tensor result) const { return {{result, inputs().front().mask}}; }
  // Applies a layer that this one holds.
  Values apply(const Layer& child, Arguments given) const;
};

struct Rule {
  std::function<Values(const Call&)> lower;
  // The roles of the layer's weights, in the order in which Keras creates them.
  std::function<std::vector<std::string>(const Json& config, const Dialect&)> weights;
  // The folder, within the layer's, that holds them in a .keras file.
  std::string folder;
  bool is_operation = false;
};
using Rules = std::map<std::string, Rule>;

// By class name.
const Rules& layer_rules();
// By the class name that keras.ops gives an operation.
const Rules& operation_rules();
// The operation that a Keras 2 TFOpLambda calls, or "".
std::string operation_of_function(const std::string& function);

void add_core_layers(Rules& rules);
void add_activation_layers(Rules& rules);
void add_spatial_layers(Rules& rules);
void add_normalization_layers(Rules& rules);
void add_sequence_layers(Rules& rules);
void add_merging_layers(Rules& rules);

// `roles`, then "bias" unless the layer is set to lack it.
std::vector<std::string> with_bias(std::vector<std::string> roles, const Json& config);
inline Tensor plus(Tensor x, Tensor optional) { return optional ? x + optional : x; }
// The mask with axes of extent 1 added, so that it broadcasts against x.
Tensor mask_for(Tensor mask, Tensor x);
// x / sqrt(max(sum of squares, floor)).
Tensor unit_length(Tensor x, const Indices& axes, double floor);

// The name of an activation or regulariser that lossland lacks, or "".
std::string unknown_activation(const Json& activation, const Dialect& dialect);
std::string unknown_regulariser(const Json& regulariser);
// The regulariser's value at x.
Tensor penalty(const Json& regulariser, Tensor x);

// Applies a layer or a model. What it refuses is prefixed with the layer's name.
Values lower(Lowering& lowering, const Layer& layer, Arguments arguments, Scope scope = {});
inline Arguments only_inputs(Values inputs) { return {{Argument{{}, std::move(inputs)}}}; }

// The names of the layers that are a functional model's inputs or outputs.
std::vector<std::string> endpoint_names(const Json& endpoints);

}  // namespace lossland::io::keras
