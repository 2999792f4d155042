// Operations on tensors within a functional model: `x + y`, `x[:, 0]`, keras.ops.mean(x, axis=1). Keras 3
// also spells out its masks with them.
#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

using graph::Op;

// Keras 3 calls the operands x1 and x2, and TensorFlow x and y.
Tensor operand(const Call& call, std::size_t place) {
  const Argument* argument = &call.argument(place, place == 0 ? "x1" : "x2");
  if (!argument->literal) argument = &call.argument(place, place == 0 ? "x" : "y");
  return argument->values.empty() ? call.constant(argument->literal) : argument->values.front().tensor;
}

// Keras 3 keeps options with the operation, and Keras 2 with the call.
const Json& option(const Call& call, const std::string& name) {
  return call.dialect().keras3() && call[name] ? call[name] : call.argument(1, name).literal;
}

Tensor nonzero(Tensor x) { return 1.0 - equal(x, scalar_like(x, 0)); }

// Broadcasting must keep the batch axis first.
Tensor binary(const Call& call, const std::function<Tensor(Tensor, Tensor)>& function) {
  const Tensor a = operand(call, 0), b = operand(call, 1), result = function(a, b);
  for (const Tensor x : {a, b})
    if (x.per_sample() ? x.rank() != result.rank() : x.rank() == result.rank() && x.extent(0) != 1)
      refuse("it broadcasts along the batch axis, which mixes samples");
  return result;
}

Tensor reduce(const Call& call, Tensor (*function)(Tensor, const Indices&, bool)) {
  if (!option(call, "axis")) refuse("it reduces over the batch axis, which mixes samples");
  const bool keep = call["keepdims"].is_set() || call.argument(2, "keepdims").literal.is_set();
  return function(call.x(), call.axes(option(call, "axis")), keep);
}

Tensor expand_dims(const Call& call) {
  Shape shape = call.x().shape();
  const Index axis = graph::normalize_axis(option(call, "axis").integer(), call.x().rank() + 1);
  if (axis == 0) refuse("it moves the batch axis");
  shape.insert(shape.begin() + axis, 1);
  return reshape(call.x(), shape);
}

Tensor squeeze(const Call& call) {
  Shape shape = call.x().shape();
  const Indices axes = call.axes(option(call, "axis"));
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    if (*axis < std::ssize(shape)) shape.erase(shape.begin() + *axis);
  return reshape(call.x(), shape);
}

Tensor reshape_operation(const Call& call) {
  const Shape shape = (call["newshape"] ? call["newshape"] : option(call, "shape")).integers();
  const Tensor y = reshape(call.x(), shape);
  if (shape.empty() || shape.front() != -1 || y.extent(0) != call.x().extent(0))
    refuse("it changes the batch axis");
  return y;
}

Tensor transpose_operation(const Call& call) {
  const Indices order = (call["axes"] ? call["axes"] : option(call, "perm")).integers();
  if (order.empty() || order.front() != 0) refuse("it moves the batch axis");
  return transpose(call.x(), order);
}

Tensor concatenate_operation(const Call& call) {
  std::vector<Tensor> parts;
  for (const Value& input : call.inputs()) parts.push_back(input.tensor);
  return concatenate(parts, call.axis(option(call, "axis"), 0));
}

Tensor stack(const Call& call) {
  const Index axis =
      graph::normalize_axis(option(call, "axis").integer_or(0), call.inputs()[0].tensor.rank() + 1);
  if (axis == 0) refuse("it moves the batch axis");
  std::vector<Tensor> parts;
  for (const Value& input : call.inputs()) {
    Shape shape = input.tensor.shape();
    if (axis > std::ssize(shape)) refuse("its inputs differ in shape");
    shape.insert(shape.begin() + axis, 1);
    parts.push_back(reshape(input.tensor, shape));
  }
  return concatenate(parts, axis);
}

// TensorFlow's nn.bias_add is an Add whose second operand lies along the channels.
Tensor add_operation(const Call& call) {
  const Argument& bias = call.argument(2, "bias");
  if (!bias.literal) return binary(call, [](Tensor a, Tensor b) { return a + b; });
  if (!bias.values.empty()) refuse("its bias is not a constant");
  const bool channels_first = call.argument(2, "data_format").literal.text.starts_with("NC");
  const Tensor x = call.x();
  return x + layers::along_axis(call.constant(bias.literal), x,
                                channels_first && x.rank() > 1 ? 1 : x.rank() - 1);
}

// Python's start:stop:step.
Tensor take_range(Tensor x, Index axis, const Json& range) {
  const Index n = x.extent(axis), step = range["step"].integer_or(1);
  if (step == 0) refuse("it has a step of 0");
  const auto bound = [&](const Json& given, Index fallback) {
    if (!given) return fallback;
    const Index at = given.integer() < 0 ? given.integer() + n : given.integer();
    return step > 0 ? std::clamp<Index>(at, 0, n) : std::clamp<Index>(at, -1, n - 1);
  };
  const Index start = bound(range["start"], step > 0 ? 0 : n - 1),
              stop = bound(range["stop"], step > 0 ? n : -1);
  return slice(x, axis, start,
               ceil_div(std::max<Index>(step > 0 ? stop - start : start - stop, 0), std::abs(step)), step);
}

Tensor get_item(const Call& call) {
  const Json& key = call.argument(1, call.dialect().keras3() ? "key" : "slice_spec").literal;
  const std::vector<Json> parts = key.kind == Json::array ? key.items : std::vector<Json>{key};
  const Index new_axes = std::count_if(parts.begin(), parts.end(), [](const Json& part) { return !part; });
  Tensor y = call.x();
  Index axis = 0;
  for (const Json& part : parts) {
    const Json& range = part["class_name"].text == "__slice__" ? part["config"] : part;
    Shape shape = y.shape();
    if (part["class_name"].text == "__ellipsis__") {
      axis += call.x().rank() - (std::ssize(parts) - 1 - new_axes);
    } else if (axis <= 0 &&
               (range.kind != Json::object || range["start"] || range["stop"] || range["step"])) {
      refuse("it indexes the batch axis, which mixes samples");
    } else if (!part && axis <= y.rank()) {
      shape.insert(shape.begin() + axis++, 1);
      y = reshape(y, shape);
    } else if (range.kind == Json::object && !range["class_name"]) {
      y = take_range(y, axis++, range);
    } else {
      const Index at = part.integer() < 0 ? part.integer() + y.extent(axis) : part.integer();
      y = slice(y, axis, at, 1);
      shape.erase(shape.begin() + axis);
      y = reshape(y, shape);
    }
  }
  return y;
}

Tensor cast(const Call& call) {
  const std::string type = option(call, "dtype").text_or("");
  if (type == "bool") return nonzero(call.x());
  if (type.find("float") != std::string::npos) return call.x();
  return graph::apply(Op::sign, {call.x()}) * graph::apply(Op::floor, {graph::apply(Op::abs, {call.x()})});
}

Rules make_rules() {
  Rules rules;
  const auto add = [&](const std::string& name, std::function<Tensor(const Call&)> function) {
    rules[name] = {
        .lower = [function = std::move(function)](const Call& call) { return Values{{function(call)}}; },
        .is_operation = true};
  };
  const std::map<std::string, Op> unary = {
      {"Absolute", Op::abs}, {"Exp", Op::exp},         {"Log", Op::log},   {"Negative", Op::neg},
      {"Relu", Op::relu},    {"Sigmoid", Op::sigmoid}, {"Sqrt", Op::sqrt}, {"Tanh", Op::tanh}};
  for (const auto& entry : unary)
    add(entry.first, [op = entry.second](const Call& call) { return graph::apply(op, {call.x()}); });
  const std::map<std::string, Tensor (*)(Tensor, Tensor)> binaries = {
      {"Subtract", graph::operator- },
       {"Multiply", graph::operator* },
        {"Divide", graph::operator/ },
         {"TrueDivide", graph::operator/ },
          {"Maximum", graph::maximum},
          {"Minimum", graph::minimum},
          {"NotEqual", [](Tensor a, Tensor b) { return 1.0 - equal(a, b); }},
          {"LogicalAnd", [](Tensor a, Tensor b) { return nonzero(a) * nonzero(b); }},
          {"LogicalOr", [](Tensor a, Tensor b) { return maximum(nonzero(a), nonzero(b)); }}};
  for (const auto& entry : binaries)
    add(entry.first, [function = entry.second](const Call& call) { return binary(call, function); });
  const std::map<std::string, Tensor (*)(Tensor, const Indices&, bool)> reductions = {
      {"Sum", graph::sum},
      {"Mean", graph::mean},
      {"Max", graph::reduce_max},
      {"Any", [](Tensor x, const Indices& axes, bool keep) { return nonzero(sum(nonzero(x), axes, keep)); }},
      {"All", [](Tensor x, const Indices& axes, bool keep) {
         return 1.0 - nonzero(sum(1.0 - nonzero(x), axes, keep));
       }}};
  for (const auto& entry : reductions)
    add(entry.first, [function = entry.second](const Call& call) { return reduce(call, function); });

  add("Square", [](const Call& call) { return call.x() * call.x(); });
  add("ZerosLike", [](const Call& call) { return spread(call.lowering.graph->fill(call.x().shape(), 0)); });
  add("OnesLike", [](const Call& call) { return spread(call.lowering.graph->fill(call.x().shape(), 1)); });
  add("ConvertToTensor", [](const Call& call) { return call.x(); });
  add("Add", add_operation);
  add("Cast", cast);
  add("Concatenate", concatenate_operation);
  add("ExpandDims", expand_dims);
  add("GetItem", get_item);
  add("Reshape", reshape_operation);
  add("Squeeze", squeeze);
  add("Stack", stack);
  add("Transpose", transpose_operation);
  return rules;
}

}  // namespace

const Rules& operation_rules() {
  static const Rules kRules = make_rules();
  return kRules;
}

std::string operation_of_function(const std::string& function) {
  std::string name = function.substr(function.rfind('.') + 1);
  static const std::map<std::string, std::string> kRenamed = {{"abs", "Absolute"},
                                                              {"bias_add", "Add"},
                                                              {"concat", "Concatenate"},
                                                              {"getitem", "GetItem"},
                                                              {"truediv", "TrueDivide"}};
  if (kRenamed.contains(name)) return kRenamed.at(name);
  if (name.starts_with("reduce_")) name.erase(0, name.find('_') + 1);
  // expand_dims becomes ExpandDims.
  std::string type;
  for (std::size_t i = 0; i < name.size(); ++i)
    if (name[i] != '_')
      type += i == 0 || name[i - 1] == '_' ? static_cast<char>(std::toupper(name[i])) : name[i];
  return type;
}

}  // namespace lossland::io::keras
