#include <algorithm>
#include <cmath>

#include "io/models/keras/call.hpp"
#include "io/models/keras/keras.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace keras {
namespace {

using graph::Op;
using Function = std::function<Tensor(Tensor, const Dialect&)>;

Tensor above(Tensor x, double threshold) { return gate(x - threshold, x); }
Tensor hard_sigmoid(Tensor x) { return layers::clip(x / 6 + 0.5, 0, 1); }

Tensor glu(Tensor x) {
  const Index half = x.extent(-1) / 2;
  if (x.extent(-1) % 2 != 0) refuse("glu needs an even number of units");
  return slice(x, -1, 0, half) * sigmoid(slice(x, -1, half, half));
}

// Unit i is in the support if the units above it exceed it by less than 1 in all, which needs no sorting.
Tensor sparsemax(Tensor x) {
  Shape column = x.shape(), row = x.shape();
  column.push_back(1);
  row.insert(row.end() - 1, 1);
  const Tensor fixed = stop_gradient(x);
  const Tensor support =
      less(sum(relu(reshape(fixed, row) - reshape(fixed, column)), {-1}), scalar_like(x, 1));
  return relu(x - (sum(support * x, {-1}, true) - 1.0) / sum(support, {-1}, true));
}

const std::map<std::string, Function>& activations() {
  static const auto kActivations = [] {
    const std::map<std::string, Tensor (*)(Tensor)> same_everywhere = {
        {"celu", [](Tensor x) { return layers::elu(x); }},
        {"elu", [](Tensor x) { return layers::elu(x); }},
        {"exponential", graph::exp},
        {"gelu", layers::gelu},
        {"glu", glu},
        {"hard_shrink", [](Tensor x) { return gate(graph::apply(Op::abs, {x}) - 0.5, x); }},
        {"hard_silu", [](Tensor x) { return x * hard_sigmoid(x); }},
        {"hard_swish", [](Tensor x) { return x * hard_sigmoid(x); }},
        {"hard_tanh", [](Tensor x) { return layers::clip(x, -1, 1); }},
        {"leaky_relu", [](Tensor x) { return layers::leaky_relu(x, scalar_like(x, 0.2)); }},
        {"linear", [](Tensor x) { return x; }},
        {"log_sigmoid", [](Tensor x) { return -graph::apply(Op::softplus, {-x}); }},
        {"log_softmax", [](Tensor x) { return layers::log_softmax(x, -1); }},
        {"mish", layers::mish},
        {"relu", graph::relu},
        {"relu6", [](Tensor x) { return layers::clip(x, 0, 6); }},
        {"selu", layers::selu},
        {"sigmoid", graph::sigmoid},
        {"silu", layers::silu},
        {"soft_shrink", [](Tensor x) { return relu(x - 0.5) - relu(-0.5 - x); }},
        {"softmax", [](Tensor x) { return layers::softmax(x, -1); }},
        {"softplus", [](Tensor x) { return graph::apply(Op::softplus, {x}); }},
        {"softsign", layers::softsign},
        {"sparse_plus",
         [](Tensor x) { return power(layers::clip(x, -1, 1) + 1.0, 2) / 4 + gate(x - 1.0, x - 1.0); }},
        {"sparse_sigmoid", [](Tensor x) { return layers::clip(x / 2 + 0.5, 0, 1); }},
        {"sparsemax", sparsemax},
        {"squareplus", [](Tensor x) { return (x + sqrt(x * x + 4.0)) / 2; }},
        {"swish", layers::silu},
        {"tanh", graph::tanh},
        {"tanh_shrink", [](Tensor x) { return x - tanh(x); }}};
    std::map<std::string, Function> all;
    for (const auto& entry : same_everywhere)
      all[entry.first] = [function = entry.second](Tensor x, const Dialect&) { return function(x); };
    all["hard_sigmoid"] = [](Tensor x, const Dialect& dialect) {
      return dialect.keras3() ? hard_sigmoid(x) : layers::clip(x * 0.2 + 0.5, 0, 1);
    };
    return all;
  }();
  return kActivations;
}

// A function is stored as its name, or as an object around that.
std::string function_name(const Json& activation) {
  const std::string& name =
      activation["class_name"].text == "function" ? activation["config"].text : activation.text;
  return name == "softmax_v2" ? "softmax" : name == "log_softmax_v2" ? "log_softmax" : name;
}

// A layer such as LeakyReLU(0.1) may stand for a function; Keras 2 also accepts its bare class name.
Layer activation_layer(const Json& activation, const Dialect& dialect) {
  Json entry = activation;
  if (activation.kind == Json::string) entry.set("class_name", activation);
  Layer layer = describe_layer(entry, dialect);
  const bool is_wrapper = layer.type == "Bidirectional" || layer.type == "TimeDistributed";
  if (layer.rule != nullptr && (layer.rule->weights || is_wrapper)) layer.rule = nullptr;
  return layer;
}

Values relu_layer(const Call& call) {
  const Tensor x = call.x();
  const double threshold = call["threshold"].number_or(0), slope = call["negative_slope"].number_or(0);
  const double top = call["max_value"].number_or(INFINITY);
  if (std::isinf(top) && threshold == 0)
    return call.masked(slope == 0 ? relu(x) : layers::leaky_relu(x, scalar_like(x, slope)));
  Tensor y = threshold == 0 ? x : above(x, threshold);
  // Any maximum, even an infinite one, makes Keras clip at 0 too.
  if (call["max_value"]) y = std::isinf(top) ? relu(y) : layers::clip(y, 0, top);
  return call.masked(slope == 0 ? y : y - slope * relu(threshold - x));
}

Values prelu(const Call& call) {
  Shape shape(call.x().shape().begin() + 1, call.x().shape().end());
  if (call["shared_axes"])
    for (const Index axis : call.axes(call["shared_axes"])) shape[axis - 1] = 1;
  return call.masked(layers::leaky_relu(call.x(), call.weight("alpha", shape)));
}

Values softmax_layer(const Call& call) {
  const Tensor x = call.x(), mask = call.mask();
  if (!mask) return {{layers::softmax(x, call.axis(call["axis"]))}};
  if (mask.rank() != x.rank())
    refuse("Keras applies its mask along the wrong axes; use Activation('softmax') in its place");
  const Tensor y = layers::softmax(select(mask, x, scalar_like(x, -1e9)), call.axis(call["axis"]));
  return call.masked(call.dialect().version >= Version{3, 10} ? y * mask : y);
}

}  // namespace

std::string unknown_activation(const Json& activation, const Dialect& dialect) {
  const std::string name = function_name(activation);
  if (activation["class_name"].text == "function" && is_custom(activation)) return "custom function " + name;
  if (!activation || activations().contains(name)) return "";
  if (activation["class_name"].text == "function") return name;
  const Layer layer = activation_layer(activation, dialect);
  return layer.rule == nullptr ? layer.type : unknown_activation(layer.config["activation"], dialect);
}

Tensor Call::activate(Tensor x, std::string_view key, const char* fallback) const {
  const Json& activation = layer.config[key];
  // Unlike the activation of that name, keras.ops.gelu is the approximation by tanh.
  if (function_name(activation) == "gelu" && activation["module"].text.starts_with("keras.ops"))
    return layers::gelu_tanh(x);
  const auto function = activations().find(activation ? function_name(activation) : fallback);
  if (function != activations().end()) return function->second(x, dialect());
  return apply(activation_layer(activation, dialect()), only_inputs({{x}})).front().tensor;
}

void add_activation_layers(Rules& rules) {
  rules["Activation"] = {[](const Call& call) {
    // The linear activation returns the very object that it was given.
    const Tensor y = call.activate(call.x());
    return y.id == call.x().id ? call.inputs() : call.masked(y);
  }};
  rules["ELU"] = {
      [](const Call& call) { return call.masked(layers::elu(call.x(), call["alpha"].number_or(1))); }};
  rules["LeakyReLU"] = {[](const Call& call) {
    const double slope = call["negative_slope"].number_or(call["alpha"].number_or(0.3));
    return call.masked(layers::leaky_relu(call.x(), scalar_like(call.x(), slope)));
  }};
  rules["PReLU"] = {prelu, [](const Json&, const Dialect&) { return std::vector<std::string>{"alpha"}; }};
  rules["ReLU"] = {relu_layer};
  rules["Softmax"] = {.lower = softmax_layer, .mask_place = 1};
  rules["ThresholdedReLU"] = {
      [](const Call& call) { return call.masked(above(call.x(), call["theta"].number_or(1))); }};
}

}  // namespace keras

std::vector<std::string> keras_activations() {
  std::vector<std::string> names;
  for (const auto& entry : keras::activations()) names.push_back(entry.first);
  return names;
}

}  // namespace lossland::io
