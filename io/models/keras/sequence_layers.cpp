// Recurrent layers, their wrappers, and attention.
#include <algorithm>
#include <cmath>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/layers/recurrent.hpp"

namespace lossland::io::keras {
namespace {

using layers::Cell;

// What Keras gives a masked score.
constexpr double kMaskedScore = -1e9;

Tensor reversed_steps(Tensor x) { return slice(x, 1, x.extent(1) - 1, x.extent(1), -1); }

// The mask that a recurrent layer or a wrapper hands to the next layer.
Tensor passed_on(const Call& call) {
  const Tensor mask = call.mask_to_pass();
  if (!mask || call.dialect().version < Version{3, 16}) return mask;
  call.lowering.note("as in Keras 3.16, a mask ends at a recurrent or TimeDistributed layer");
  return {};
}

// Keras 2 stores them as further inputs, and Keras 3 as an argument.
Values initial_states(const Call& call) {
  const Values& named = call.argument(1, "initial_state").values;
  return named.empty() ? Values(call.inputs().begin() + 1, call.inputs().end()) : named;
}

// The steps that a recurrent layer skips. Given an initial state, Keras 3 skips only by an explicit mask.
Tensor skipping_mask(const Call& call) {
  if (!call.mask() || !call.dialect().keras3() || call.given_mask() != nullptr ||
      initial_states(call).empty())
    return call.mask();
  call.lowering.note("as in Keras 3, a recurrent layer with an initial_state reads padded steps too");
  return {};
}

// Applies a wrapper's layer with this mask as its argument.
Values apply_with_mask(const Call& call, const Layer& child, Values inputs, Tensor mask) {
  Arguments arguments = only_inputs(std::move(inputs));
  if (mask) arguments.named["mask"] = {Json{Json::object}, {{mask}}};
  return call.apply(child, std::move(arguments));
}

// A masked step repeats the last output. Before the first step that counts, that is the initial state on JAX
// and before Keras 2.3, and zero elsewhere.
bool starts_from_zero_output(const Call& call) {
  const Dialect& dialect = call.dialect();
  if (call["unroll"].is_set()) return true;
  if (dialect.backend.empty() && dialect.keras3())
    call.lowering.note(
        "the file does not name its backend; as on TensorFlow and PyTorch, a recurrent layer "
        "with an initial_state gives zeros at leading padded steps, where JAX gives that state");
  return dialect.backend != "jax" && !(dialect.standalone() && dialect.version < Version{2, 3});
}

layers::Recurrent recurrent_layer(const Call& call, Cell cell, Index features) {
  const Index units = call["units"].integer();
  const Index width = units * (cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1);
  layers::Recurrent layer{
      .cell = cell,
      .input_kernel = transpose(call.weight("kernel", {features, width}), {1, 0}),
      .state_kernel = transpose(call.weight("recurrent_kernel", {units, width}), {1, 0}),
      .activation = [&call](Tensor x) { return call.activate(x); },
      .gate_activation = [&call](Tensor x) { return call.activate(x, "recurrent_activation"); },
      .reset_after = cell == Cell::gru && call["reset_after"].is_set(),
      .backwards = call["go_backwards"].is_set(),
      .zero_masked_outputs = call["zero_output_for_mask"].is_set()};
  if (!layer.reset_after) {
    layer.input_bias = call.weight("bias", {width});
  } else if (const Tensor both = call.weight("bias", {2, width})) {
    layer.input_bias = reshape(slice(both, 0, 0, 1), {width});
    layer.state_bias = reshape(slice(both, 0, 1, 1), {width});
  }
  return layer;
}

Values recurrent(const Call& call, Cell cell) {
  const Value input = call.inputs().front();
  const layers::Recurrent layer = recurrent_layer(call, cell, input.tensor.extent(-1));
  const Values states = initial_states(call);
  layers::RecurrentState initial;
  if (!states.empty()) {
    if (states.size() != (cell == Cell::lstm ? 2 : 1)) refuse("it is given {} initial states", states.size());
    initial = {states.front().tensor, cell == Cell::lstm ? states.back().tensor : Tensor{}};
  }
  const Tensor mask = skipping_mask(call);
  const layers::RecurrentOutput output = layers::recurrent(input.tensor, layer, initial, mask);

  // Keras returns the steps in the order in which it read them, but leaves the mask as it was.
  Tensor sequence = layer.backwards ? reversed_steps(output.sequence) : output.sequence;
  const Index steps = sequence.extent(1);
  const bool starts_at_zero =
      mask && !states.empty() && !layer.zero_masked_outputs && starts_from_zero_output(call);
  if (starts_at_zero) {
    const Tensor step = iota(*mask.graph, steps);
    const Tensor is_read_by = 1.0 - less(step, reshape(step, {steps, 1}));
    const Tensor counted = matmul(layer.backwards ? reversed_steps(mask) : mask, is_read_by);
    sequence = gate(mask_for(counted, sequence), sequence);
  }
  Values results{{output.last.hidden}};
  if (call["return_sequences"].is_set())
    results = {{sequence, passed_on(call)}};
  else if (starts_at_zero || (layer.zero_masked_outputs && mask))
    results = {{reshape(slice(sequence, 1, steps - 1, 1), output.last.hidden.shape())}};
  if (call["return_state"].is_set()) {
    results.push_back({output.last.hidden});
    if (cell == Cell::lstm) results.push_back({output.last.cell});
  }
  return results;
}

Values bidirectional(const Call& call) {
  const Values states = initial_states(call);
  const auto middle = states.begin() + std::ssize(states) / 2;
  const auto run = [&](const Layer& layer, Values inputs) {
    inputs.insert(inputs.begin(), {call.inputs().front().tensor});
    return apply_with_mask(call, layer, std::move(inputs), skipping_mask(call));
  };
  const Values forward = run(call.layer.children.front(), {states.begin(), middle});
  const Values backward = run(call.layer.children.back(), {middle, states.end()});
  const Tensor a = forward.front().tensor, mask = a.rank() == 3 ? passed_on(call) : Tensor{};
  const Tensor b = a.rank() == 3 ? reversed_steps(backward.front().tensor) : backward.front().tensor;

  const std::string mode = call["merge_mode"].text_or("");
  Values results{{a, mask}, {b, mask}};
  if (mode == "concat")
    results = {{graph::concatenate({a, b}, -1), mask}};
  else if (mode == "sum" || mode == "ave" || mode == "mul")
    results = {{mode == "mul" ? a * b : mode == "sum" ? a + b : (a + b) / 2, mask}};
  else if (!mode.empty())
    refuse("layer '{}' has the unknown merge_mode '{}'", call.layer.path, mode);
  for (const Values& direction : {forward, backward})
    results.insert(results.end(), direction.begin() + 1, direction.end());
  return results;
}

bool uses_batch_statistics(const Layer& layer) {
  const auto is_moving = [](const auto& weight) { return weight->role == "moving_mean"; };
  return (layer.trainable && std::ranges::any_of(layer.weights, is_moving)) ||
         std::ranges::any_of(layer.children, uses_batch_statistics);
}

// Keras 3 calls the inner layer once for each step, so BatchNormalization sees one step at a time.
Values step_by_step(const Call& call) {
  const auto step_of = [](Tensor x, Index step) {
    Shape shape = x.shape();
    shape.erase(shape.begin() + 1);
    return reshape(slice(x, 1, step, 1), shape);
  };
  std::vector<Tensor> outputs;
  for (Index step = 0; step < call.x().extent(1); ++step) {
    const Tensor mask = call.mask() ? step_of(call.mask(), step) : Tensor{};
    const Tensor output =
        apply_with_mask(call, call.layer.children.front(), {{step_of(call.x(), step)}}, mask).front().tensor;
    Shape shape = output.shape();
    shape.insert(shape.begin() + 1, 1);
    outputs.push_back(reshape(output, shape));
  }
  return {{graph::concatenate(outputs, 1), passed_on(call)}};
}

// The steps join the batch axis while the inner layer runs.
Values time_distributed(const Call& call) {
  if (call.dialect().keras3() && uses_batch_statistics(call.layer)) return step_by_step(call);
  const Value first{call.inputs().front().tensor, call.mask()};
  const Index rows = first.tensor.extent(0), steps = first.tensor.extent(1);
  const auto regroup = [](Tensor x, Index replaced, Shape shape) {
    if (x.rank() < replaced) refuse("an input of TimeDistributed has no steps");
    shape.insert(shape.end(), x.shape().begin() + replaced, x.shape().end());
    return reshape(x, shape);
  };
  Values inputs;
  for (const Value& input : call.inputs()) inputs.push_back({regroup(input.tensor, 2, {rows * steps})});
  const Tensor inner_mask = first.mask ? regroup(first.mask, 2, {rows * steps}) : Tensor{};
  // Keras 2 asks the inner layer what becomes of the mask, even if that layer does not compute with it.
  if (!call.dialect().keras3()) inputs.front().mask = inner_mask;
  Values results = apply_with_mask(call, call.layer.children.front(), std::move(inputs), inner_mask);
  for (Value& result : results) {
    result = {regroup(result.tensor, 1, {rows, steps}), result.mask};
    if (call.dialect().keras3())
      result.mask = passed_on(call);
    else if (result.mask)
      result.mask = regroup(result.mask, 1, {rows, steps});
    else if (first.mask)
      result.mask =
          first.mask.rank() == 2 ? first.mask : reduce_max(reshape(first.mask, {rows, steps, -1}), {2});
  }
  return results;
}

// Which keys each query may see, as (N, heads, queries, keys) with 1 where it does not vary.
class Visibility {
 public:
  void require(Tensor visible) { mask_ = mask_ ? mask_ * visible : visible; }
  void require_queries(Tensor mask) {
    if (mask) require(reshape(mask, {mask.extent(0), 1, -1, 1}));
  }
  void require_keys(Tensor mask) {
    if (mask) require(reshape(mask, {mask.extent(0), 1, 1, -1}));
  }
  void require_causal(Tensor scores) {
    const Tensor queries = reshape(iota(*scores.graph, scores.extent(2)), {-1, 1});
    require(1.0 - less(queries, iota(*scores.graph, scores.extent(3))));
  }

  // A query that sees no key attends to all of them equally, or with `blind_is_zero` to none.
  Tensor weights(Tensor scores, bool blind_is_zero) const {
    if (!mask_) return layers::softmax(scores, -1);
    const Tensor weights = layers::softmax(select(mask_, scores, scalar_like(scores, kMaskedScore)), -1);
    return blind_is_zero ? gate(mask_, weights) : weights;
  }

 private:
  Tensor mask_;
};

// All axes between the batch and the features become one of steps.
Tensor as_steps(Tensor x) {
  if (x.rank() < 3) refuse("its inputs need an axis of steps");
  return reshape(x, {x.extent(0), -1, x.extent(-1)});
}

Tensor project(const Call& call, const std::string& role, Tensor x, Index width) {
  const Index heads = call["num_heads"].integer();
  const Tensor kernel = call.weight(role + "/kernel", {x.extent(-1), heads, width});
  return plus(einsum("ntf,fhd->nthd", as_steps(x), kernel), call.weight(role + "/bias", {heads, width}));
}

void require_all_axes(const Call& call, Tensor query) {
  if (!call["attention_axes"]) return;
  Indices axes = call["attention_axes"].integers();
  for (Index& axis : axes) axis = graph::normalize_axis(axis, query.rank()) - 1;
  if (axes != index_range(query.rank() - 2)) refuse("attention over only some axes is not supported");
}

Values multi_head_attention(const Call& call) {
  const Version version = call.dialect().version;
  const auto input = [&](std::size_t place, const std::string& name) {
    const Values& given = call.argument(place, name).values;
    if (given.empty() && name != "key") refuse("it has no {}", name);
    return given.empty() ? Value{} : given.front();
  };
  const Value query = input(0, "query"), value = input(1, "value"), given_key = input(2, "key");
  const Value key = given_key.tensor ? given_key : Value{value.tensor};
  // Masks reach attention by themselves since Keras 2.10.
  const auto mask_of = [&](const Value& of, std::size_t place, const std::string& name) {
    const Values& given = call.argument(place, name).values;
    return !given.empty() ? given.front().tensor : version >= Version{2, 10} ? of.mask : Tensor{};
  };
  // Since Keras 3.8, the argument query_mask is ignored, and the inputs lose their masks for all later
  // layers.
  if (version >= Version{3, 8})
    for (const Value& each : {query, value, key}) call.lowering.set_mask(each, {});
  require_all_axes(call, query.tensor);

  const Index key_width = call["key_dim"].integer(), value_width = call["value_dim"].integer_or(key_width);
  const Tensor queries =
      project(call, "query", query.tensor, key_width) / std::sqrt(static_cast<double>(key_width));
  const Tensor scores = einsum("nqhd,nkhd->nhqk", queries, project(call, "key", key.tensor, key_width));
  Visibility visibility;
  visibility.require_queries(version >= Version{3, 8} ? query.mask : mask_of(query, 3, "query_mask"));
  visibility.require_keys(mask_of(value, 4, "value_mask"));
  visibility.require_keys(mask_of(key, 5, "key_mask"));
  if (call.argument(9, "use_causal_mask").literal.is_set()) visibility.require_causal(scores);
  if (const Argument& given = call.argument(6, "attention_mask"); given.literal) {
    const Tensor mask = given.values.empty() ? call.constant(given.literal) : given.values.front().tensor;
    visibility.require(mask.rank() == 3 ? reshape(mask, {mask.extent(0), 1, mask.extent(1), mask.extent(2)})
                                        : mask);
  }
  // These cases go through Keras's Softmax layer, which since 3.10 sets masked weights to zero.
  const double rate = call["dropout"].number_or(0);
  const bool returns_scores = call.argument(7, "return_attention_scores").literal.is_set();
  const bool is_unfused = rate > 0 || returns_scores || query.tensor.rank() != 3;
  const Tensor weights = visibility.weights(scores, is_unfused && version >= Version{3, 10});
  const Tensor mixed = einsum("nhqk,nkhd->nqhd", call.dropout(weights, rate),
                              project(call, "value", value.tensor, value_width));

  const Shape features =
      call["output_shape"] ? call["output_shape"].integers() : Shape{query.tensor.extent(-1)};
  Shape kernel_shape{mixed.extent(2), value_width},
      shape(query.tensor.shape().begin(), query.tensor.shape().end() - 1);
  for (Shape* each : {&kernel_shape, &shape}) each->insert(each->end(), features.begin(), features.end());
  const Tensor kernel =
      reshape(call.weight("attention_output/kernel", kernel_shape), {mixed.extent(2), value_width, -1});
  const Tensor output = reshape(einsum("nqhd,hdf->nqf", mixed, kernel), shape);
  Values results{{plus(output, call.weight("attention_output/bias", features)),
                  version >= Version{2, 10} ? query.mask : Tensor{}}};
  if (query.tensor.rank() == 3) results.push_back({weights});
  if (!returns_scores) results.resize(1);
  return results;
}

// Luong's or Bahdanau's, on [query, value] or [query, value, key].
Values single_head_attention(const Call& call, bool additive) {
  const Values& inputs = call.inputs();
  if (inputs.size() < 2 || inputs[0].tensor.rank() != 3)
    refuse("it needs a query and a value, with one axis of steps");
  if (call["score_mode"].text_or("dot") != "dot") refuse("only the score_mode 'dot' is supported");
  const Tensor query = inputs[0].tensor, key = inputs.back().tensor;
  const Index rows = query.extent(0), width = query.extent(2);
  const Tensor scale = call.weight("scale", additive ? Shape{width} : Shape{});
  Tensor scores = additive ? tanh(reshape(query, {rows, -1, 1, width}) + reshape(key, {rows, 1, -1, width}))
                           : einsum("nqd,nkd->nqk", query, key);
  if (scale) scores = scores * scale;
  scores = reshape(additive ? sum(scores, {-1}) : scores, {rows, 1, query.extent(1), -1});
  Visibility visibility;
  const Version version = call.dialect().version;
  const bool is_causal = call["causal"].is_set() || call.argument(4, "use_causal_mask").literal.is_set();
  if (call.mask(1) && !is_causal && call.dialect().keras3() && version < Version{3, 12})
    refuse(
        "Keras {} applies the mask of its values along the batch axis, which mixes samples. Save the model "
        "with Keras 3.12 or later",
        call.dialect().name);
  visibility.require_keys(call.mask(1));
  if (is_causal) visibility.require_causal(scores);
  const Tensor weights = call.dropout(
      reshape(visibility.weights(scores, version >= Version{3, 16}), {rows, query.extent(1), -1}),
      call["dropout"].number_or(0));
  const Tensor output = einsum("nqk,nkd->nqd", weights, inputs[1].tensor);
  Values results = call.masked(call.mask() ? gate(mask_for(call.mask(), output), output) : output);
  if (drops_masks_of_lists(call.dialect())) results.front().mask = {};
  if (call.argument(3, "return_attention_scores").literal.is_set()) results.push_back({weights});
  return results;
}

}  // namespace

void add_sequence_layers(Rules& rules) {
  using Roles = std::vector<std::string>;
  const std::map<std::string, Cell> cells = {
      {"SimpleRNN", Cell::simple}, {"LSTM", Cell::lstm}, {"GRU", Cell::gru}};
  for (const auto& entry : cells)
    rules[entry.first] = {[cell = entry.second](const Call& call) { return recurrent(call, cell); },
                          [](const Json& config, const Dialect&) {
                            return with_bias({"kernel", "recurrent_kernel"}, config);
                          },
                          "cell"};
  rules["Bidirectional"] = {bidirectional};
  rules["TimeDistributed"] = {time_distributed};
  for (const char* name : {"SimpleRNN", "LSTM", "GRU", "Bidirectional", "TimeDistributed"})
    rules[name].mask_place = 2;
  rules["MultiHeadAttention"] = {multi_head_attention, [](const Json& config, const Dialect&) {
                                   Roles roles;
                                   for (const char* part : {"query/", "key/", "value/", "attention_output/"})
                                     for (const std::string& role : with_bias({"kernel"}, config))
                                       roles.push_back(part + role);
                                   return roles;
                                 }};
  for (const bool additive : {false, true})
    rules[additive ? "AdditiveAttention" : "Attention"] = {
        [additive](const Call& call) { return single_head_attention(call, additive); },
        [](const Json& config, const Dialect&) {
          return config["use_scale"].is_set() ? Roles{"scale"} : Roles{};
        }};
  rules["Attention"].mask_place = rules["AdditiveAttention"].mask_place = 1;
}

}  // namespace lossland::io::keras
