#pragma once

#include <functional>
#include <map>
#include <optional>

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
  // What TensorFlow remembers of a softmax or sigmoid, for the loss to use in place of `tensor`.
  Tensor logits;
  // Which Python object this is, as a place in Lowering::masks. A layer that returns its input keeps it.
  Index object = -1;
  // The call that gave it, as a place in Lowering::calls. Both are -1 until lower() sets them.
  Index source = -1;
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

template <class Visit>
void for_each_argument(Arguments& arguments, Visit visit) {
  for (Argument& argument : arguments.positional) visit(argument);
  for (auto& entry : arguments.named) visit(entry.second);
}

struct Penalty {
  Tensor value;
  // Null for an activity regulariser. A weight counts once, however often it is used.
  const Weight* weight = nullptr;
};

// A finished call of a layer.
struct CallRecord {
  const Layer* layer;
  // The calls that gave its arguments.
  Indices sources;
  // Its range within Lowering::penalties.
  std::size_t first_penalty, end_penalty;
};

// What lowering a model has produced so far.
struct Lowering {
  Dialect dialect;
  std::shared_ptr<graph::Graph> graph = std::make_shared<graph::Graph>();
  std::map<const Weight*, ModelTensor> tensors;
  std::vector<Penalty> penalties;
  std::vector<CallRecord> calls;
  // Keras keeps a mask on its tensor's Python object, where a later layer can replace or remove it.
  std::vector<Tensor> masks;
  // In Keras 3.16, a `training` argument stays in force for all layers that run after its call.
  std::optional<bool> training;
  // The tensors that hold token ids.
  std::vector<graph::NodeId> indices;
  std::vector<std::string> notes;

  void note(const std::string& text);
  // Changes the mask for every later user of the same object.
  void set_mask(const Value& value, Tensor mask);
};

// What a layer inherits from those that hold it.
struct Scope {
  // False within any frozen layer for Keras 2. Keras 3 looks only at the outermost model.
  bool trainable = true;
  // Set if a `training` argument fixes the mode, whether the model is trained or evaluated.
  std::optional<bool> training;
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
  // The call's `mask` argument; null if it has none.
  const Argument* given_mask() const;
  // The mask that the layer computes with: the given one, or else the one that came with the input.
  Tensor mask(std::size_t input = 0) const;
  // The mask that the layer may pass on. Keras 3.0 to 3.10 disregard the given one here.
  Tensor mask_to_pass(std::size_t input = 0) const;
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

  // Adds the regulariser's value at x, for one sample, to the loss.
  void penalize_activity(const Json& regulariser, Tensor x) const;
  // Drops entries of x while training, unless the layer is called with training=False.
  Tensor dropout(Tensor x, double rate) const;

  // The result with the input's mask.
  Values masked(Tensor result) const { return {{result, mask_to_pass()}}; }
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
  // Where `mask` comes among the positional arguments; 0 if the layer takes none.
  std::size_t mask_place = 0;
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
void add_preprocessing_functions(Rules& rules);

// The mode of the keras.applications preprocess_input that a Lambda layer calls; absent for other functions.
std::optional<std::string> stock_preprocessing(const Json& config);

// `roles`, then "bias" unless the layer is set to lack it.
std::vector<std::string> with_bias(std::vector<std::string> roles, const Json& config);
inline Tensor plus(Tensor x, Tensor optional) { return optional ? x + optional : x; }
// Whether layers that take a list of inputs fail to pass a mask on.
inline bool drops_masks_of_lists(const Dialect& dialect) {
  return dialect.keras3() && dialect.version < Version{3, 4};
}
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

// Counts the work of following a part of the description against the import's limit.
void spend_on_description(const Json& json);

// Runs the layers of a functional model.
Values lower_functional(const Call& call);
// The names of the layers that are a functional model's inputs or outputs.
std::vector<std::string> endpoint_names(const Json& endpoints);

}  // namespace lossland::io::keras
