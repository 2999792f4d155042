// What Keras does around every call of a layer: it resolves the `training` argument, hands masks on, and adds
// the activity regulariser.
#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"

namespace lossland::io::keras {
namespace {

using graph::Op;

Index size_of(const Json& json) {
  Index size = 1 + std::ssize(json.text) / 256;
  for (const Json& item : json.items) size += size_of(item);
  return size;
}

Values values_in(const Arguments& arguments) {
  Values values;
  const auto add = [&](const Argument& given) {
    values.insert(values.end(), given.values.begin(), given.values.end());
  };
  for (const Argument& argument : arguments.positional) add(argument);
  for (const auto& entry : arguments.named) add(entry.second);
  return values;
}

Scope scope_of(Lowering& lowering, const Layer& layer, const Arguments& arguments, Scope scope) {
  const Dialect& dialect = lowering.dialect;
  if (!dialect.keras3() || layer.path.empty()) scope.trainable &= layer.trainable;

  const Json* training = nullptr;
  if (layer.is_model() && arguments.positional.size() > 1) training = &arguments.positional[1].literal;
  if (const auto named = arguments.named.find("training"); named != arguments.named.end())
    training = &named->second.literal;
  if (training != nullptr) dialect.require_checked("the `training` argument");
  // Keras 3.0 to 3.15 override the argument with that of fit() or evaluate().
  if (!dialect.keras3()) {
    if (training != nullptr && *training) scope.training = training->is_set();
  } else if (dialect.version >= Version{3, 16}) {
    if (training != nullptr) lowering.training = training->is_set();
    scope.training = lowering.training;
  }
  return scope;
}

std::string compute_type(const Layer& layer) {
  const Json& policy = layer.config["dtype"];
  const std::string& name = policy.kind == Json::string ? policy.text : policy["config"]["name"].text;
  return name.starts_with("mixed_") ? name.substr(name.find('_') + 1) : name;
}

// Refuses the uses of a mask whose outcome depends on more than the file tells.
void check_masks(const Call& call, const Values& arguments, const Values& results) {
  const Dialect& dialect = call.dialect();
  const auto has_mask = [](const Value& value) { return static_cast<bool>(value.mask); };
  if (call.given_mask() != nullptr || std::ranges::any_of(results, has_mask))
    dialect.require_checked("masks");
  if (!dialect.keras3()) return;
  for (const Value& input : arguments) {
    if (!input.mask || input.source < 0) continue;
    const bool passes_masks = call.layer.rule->mask_place != 0 || std::ranges::any_of(results, has_mask);
    if (!passes_masks && results.front().tensor.id == input.tensor.id)
      refuse(
          "it leaves its masked input as it is, so that some backends of Keras keep the mask and others "
          "drop it. Remove the layer");
    const std::string from = compute_type(*call.lowering.calls[input.source].layer),
                      to = compute_type(call.layer);
    if (passes_masks && dialect.version < Version{3, 14} && !from.empty() && !to.empty() && from != to)
      refuse(
          "its masked input changes from {} to {}, where Keras {} may lose the mask. Give both layers the "
          "same dtype, or save the model with Keras 3.14 or later",
          from, to, dialect.name);
  }
}

Tensor remembered_logits(const Call& call, Tensor result) {
  const Layer& layer = call.layer;
  const Op op = result.node().op;
  if (op != Op::softmax && op != Op::sigmoid) return {};
  const bool ends_in_activation = layer.config["activation"] && layer.rule->folder != "cell";
  const bool is_activation = call.dialect().keras3() && (layer.type == "Softmax" || layer.type == "Sigmoid");
  return ends_in_activation || is_activation ? result.graph->tensor(result.node().operands.front())
                                             : Tensor{};
}

Values lower_layer(const Call& call) {
  Lowering& lowering = call.lowering;
  const Values arguments = values_in(call.arguments);
  CallRecord record{.layer = &call.layer, .first_penalty = lowering.penalties.size()};
  for (const Value& argument : arguments)
    if (argument.source >= 0) record.sources.push_back(argument.source);

  Values results = call.layer.rule->lower(call);
  check_masks(call, arguments, results);
  for (Value& result : results) {
    if (const Json& regulariser = call["activity_regularizer"])
      call.penalize_activity(regulariser, result.tensor);
    if (!result.logits) result.logits = remembered_logits(call, result.tensor);
    result.source = std::ssize(lowering.calls);
    if (result.object >= 0) continue;
    result.object = std::ssize(lowering.masks);
    lowering.masks.push_back(result.mask);
  }
  record.end_penalty = lowering.penalties.size();
  lowering.calls.push_back(std::move(record));
  return results;
}

Values lower_model(Call& call) {
  if (call.given_mask() != nullptr) {
    call.dialect().require_checked("masks");
    for (std::size_t i = 0; i < call.inputs().size(); ++i) {
      Value& input = call.arguments.positional.front().values[i];
      if (const Tensor mask = call.mask(i); mask || !call.dialect().keras3())
        call.lowering.set_mask(input, input.mask = mask);
    }
  }
  if (call["output_layers"]) return lower_functional(call);
  Values values = call.inputs();
  for (const Layer& layer : call.layer.children) values = call.apply(layer, only_inputs(std::move(values)));
  return values;
}

}  // namespace

void spend_on_description(const Json& json) {
  // Following this many values of a description takes as long as adding an operation to the graph.
  constexpr Index kValuesPerOperation = 4;
  graph::Allowance::spend_operations(size_of(json) / kValuesPerOperation);
}

Values lower(Lowering& lowering, const Layer& layer, Arguments arguments, Scope scope) {
  graph::Allowance::spend_operations(1 + std::ssize(layer.children));
  spend_on_description(layer.config);
  const auto update_masks = [&](Values& values) {
    for (Value& value : values)
      if (value.object >= 0) value.mask = lowering.masks[value.object];
  };
  for_each_argument(arguments, [&](Argument& argument) { update_masks(argument.values); });
  scope = scope_of(lowering, layer, arguments, scope);
  Call call{lowering, layer, std::move(arguments), scope};
  if (layer.is_model()) {
    Values results = lower_model(call);
    update_masks(results);
    return results;
  }
  try {
    return lower_layer(call);
  } catch (const graph::PastLimit&) {
    throw;
  } catch (const InputError& error) {
    if (!layer.children.empty()) throw;
    refuse("layer '{}' ({}): {}", layer.path, layer.type, error.what());
  }
}

}  // namespace lossland::io::keras
