#include "io/models/keras/call.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

const Weight* find_weight(const Layer& layer, std::string_view role) {
  for (const auto& weight : layer.weights)
    if (weight->role == role) return weight.get();
  return nullptr;
}

std::string regulariser_key(const Layer& layer, std::string_view role) {
  role = role.substr(role.rfind('/') + 1);
  if (role == "kernel" && layer.type.starts_with("Depthwise")) role = "depthwise";
  if (role.ends_with("_kernel")) role = role.substr(0, role.find('_'));
  return std::string(role) + "_regularizer";
}

void flatten(const Json& numbers, std::vector<double>& values) {
  if (numbers.kind == Json::number || numbers.kind == Json::boolean)
    values.push_back(numbers.value);
  else if (numbers.kind != Json::array)
    refuse("it has a constant that is not a number");
  for (const Json& item : numbers.items) flatten(item, values);
}

}  // namespace

void Lowering::note(const std::string& text) {
  if (std::find(notes.begin(), notes.end(), text) == notes.end()) notes.push_back(text);
}

void Lowering::set_mask(const Value& value, Tensor mask) {
  if (value.object >= 0) masks[value.object] = mask;
}

const Values& Call::inputs() const {
  if (arguments.positional.empty() || arguments.positional.front().values.empty()) refuse("it has no input");
  return arguments.positional.front().values;
}

Tensor Call::x() const {
  if (inputs().size() != 1) refuse("it takes one input, but has {}", inputs().size());
  return inputs().front().tensor;
}

const Argument* Call::given_mask() const {
  const std::size_t place = layer.is_model() ? 2 : layer.rule->mask_place;
  if (place == 0) return nullptr;
  const Argument& given = argument(place, "mask");
  // mask=None switches the mask off in Keras 2, and means the input's own in Keras 3.
  return given.literal || (!dialect().keras3() && arguments.named.contains("mask")) ? &given : nullptr;
}

Tensor Call::mask(std::size_t input) const {
  const Argument* given = given_mask();
  if (given == nullptr) return inputs().at(input).mask;
  if (!given->literal) return {};
  // A list has an entry for each input, which is null where that input has no mask.
  const std::vector<Json>& entries = given->literal.items;
  const bool is_list =
      given->literal.kind == Json::array && !entries.empty() && entries[0].kind != Json::string;
  const auto is_present = [](const Json& entry) { return static_cast<bool>(entry); };
  if (std::ssize(given->values) < (is_list ? std::ranges::count_if(entries, is_present) : 1))
    refuse("its mask is a constant, which is not supported; compute it from the model's input");
  if (!is_list) return input < given->values.size() ? given->values[input].tensor : Tensor{};
  if (input >= entries.size() || !entries[input]) return {};
  return given->values[std::count_if(entries.begin(), entries.begin() + input, is_present)].tensor;
}

Tensor Call::mask_to_pass(std::size_t input) const {
  return dialect().keras3() && dialect().version < Version{3, 11} ? inputs().at(input).mask : mask(input);
}

const Argument& Call::argument(std::size_t place, const std::string& name) const {
  static const Argument kAbsent;
  if (const auto found = arguments.named.find(name); found != arguments.named.end()) return found->second;
  return place < arguments.positional.size() ? arguments.positional[place] : kAbsent;
}

Index Call::axis(const Json& axis, Index fallback) const {
  const Indices places = axes(axis ? axis : Json{Json::number, static_cast<double>(fallback)});
  if (places.size() != 1) refuse("it works on {} axes, and only one is supported", places.size());
  return places.front();
}

Indices Call::axes(const Json& axes) const {
  Indices places = axes.integers();
  for (Index& place : places) {
    place = graph::normalize_axis(place, inputs().front().tensor.rank());
    if (place == 0) refuse("it works along the batch axis, which mixes samples");
  }
  std::sort(places.begin(), places.end());
  return places;
}

bool Call::has_weight(std::string_view role) const { return find_weight(layer, role) != nullptr; }

Tensor Call::weight(std::string_view role, const Shape& shape) const {
  const Weight* weight = find_weight(layer, role);
  if (weight == nullptr) return {};
  if (weight->values.shape() != shape)
    refuse("its {} has shape {}, where its input needs {}", role, to_string(weight->values.shape()),
           to_string(shape));
  if (weight->values.is_integer()) refuse("its {} is quantised; save the model before quantising it", role);
  const auto [entry, is_new] = lowering.tensors.try_emplace(weight);
  ModelTensor& tensor = entry->second;
  if (is_new)
    tensor = {weight->name, weight->values, TensorKind::frozen, lowering.graph->shared_input(shape).id};
  const Tensor input = lowering.graph->tensor(tensor.node);

  const bool is_trained = scope.trainable && layer.trainable;
  if (is_trained && !weight->is_state()) tensor.kind = TensorKind::parameter;
  // Keras 3 regularises only what it trains.
  const Json& regulariser = layer.config[regulariser_key(layer, role)];
  if (regulariser && (is_trained || !dialect().keras3()))
    lowering.penalties.push_back({penalty(regulariser, input), weight});

  // BatchNormalization looks at its own flag alone, even within a frozen model.
  if (!role.starts_with("moving_") || !layer.trainable) return input;
  // Another call of the same layer may use batch statistics, which replace only those that are read directly.
  if (scope.training == false) return stop_gradient(input);
  tensor.kind = TensorKind::statistic;
  return input;
}

void Call::penalize_activity(const Json& regulariser, Tensor x) const {
  // Keras 2 divides by the number of rows, among which TimeDistributed has put the steps.
  const Index rows = dialect().keras3() || dialect().standalone() ? 1 : x.extent(0);
  const Tensor value = penalty(regulariser, x);
  lowering.penalties.push_back({rows == 1 ? value : value / static_cast<double>(rows)});
}

Tensor Call::dropout(Tensor x, double rate) const {
  return scope.training != false && rate > 0 && rate < 1 ? layers::dropout(x, rate) : x;
}

Tensor Call::constant(const Json& numbers) const {
  Shape shape;
  for (const Json* level = &numbers; !level->items.empty(); level = level->items.data())
    shape.push_back(std::ssize(level->items));
  std::vector<double> values;
  flatten(numbers, values);
  if (shape.empty() && values.size() == 1) return lowering.graph->fill({}, values.front());
  return lowering.graph->constant(Array(std::move(shape), std::move(values)));
}

Values Call::apply(const Layer& child, Arguments given) const {
  return lower(lowering, child, std::move(given), scope);
}

std::vector<std::string> with_bias(std::vector<std::string> roles, const Json& config) {
  if (config["use_bias"].flag_or(true)) roles.emplace_back("bias");
  return roles;
}

Tensor mask_for(Tensor mask, Tensor x) {
  Shape shape = mask.shape();
  shape.resize(std::max(x.rank(), mask.rank()), 1);
  return reshape(mask, shape);
}

Tensor unit_length(Tensor x, const Indices& axes, double floor) {
  return x / sqrt(maximum(sum(x * x, axes, true), scalar_like(x, floor)));
}

}  // namespace lossland::io::keras
