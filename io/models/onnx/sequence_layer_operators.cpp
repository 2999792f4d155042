#include <algorithm>
#include <cmath>
#include <limits>

#include "io/models/onnx/call.hpp"
#include "landscapes/networks/layers/recurrent.hpp"
#include "landscapes/networks/layers/resampling.hpp"

// Recurrent layers and attention.
namespace lossland::io::onnx {
namespace {

using C = const Call&;
using layers::Cell;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The listed activations in turn. Those that have an alpha or a beta take the next one, and mean what the
// operator of their name does.
class Activations {
 public:
  explicit Activations(C c) : call_(c) {}

  // Empty, for the default, if the file lists none.
  layers::Activation next() {
    const Names& names = call_.attribute("activations").texts;
    if (names.empty()) return {};
    if (used_ == names.size()) refuse("the attribute 'activations' is too short");
    const std::string& name = names[used_++];
    const auto is_any = [&](std::initializer_list<std::string_view> all) {
      return std::ranges::count(all, name) > 0;
    };
    const bool has_beta = is_any({"Affine", "ScaledTanh", "HardSigmoid"});
    const bool has_alpha = has_beta || is_any({"LeakyRelu", "ThresholdedRelu", "Elu"});
    if (!has_alpha && !is_any({"Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"}))
      refuse("the activation '{}' is not supported", name);
    const Attribute alpha = has_alpha ? taken("activation_alpha", alphas_) : Attribute{};
    const Attribute beta = has_beta ? taken("activation_beta", betas_) : Attribute{};
    return [&outer = call_, name, alpha, beta](Tensor x) {
      Call c{outer.tracer, outer.operation, outer.opset, {{x}}};
      if (!alpha.reals.empty()) c.attributes["alpha"] = &alpha;
      if (!beta.reals.empty()) c.attributes["beta"] = &beta;
      if (name == "Affine") return x * c.real("alpha", 1) + c.real("beta", 0);
      if (name == "ScaledTanh") return c.real("alpha", 1) * tanh(x * c.real("beta", 1));
      return find_operator(name)->single(c);
    };
  }

 private:
  Attribute taken(const std::string& name, std::size_t& used) const {
    const std::vector<double>& values = call_.attribute(name).reals;
    return used < values.size() ? Attribute{.reals = {values[used++]}} : Attribute{};
  }

  const Call& call_;
  std::size_t used_ = 0, alphas_ = 0, betas_ = 0;
};

Tensor entry(Tensor x, Index axis, Index index) {
  return x ? without_axis(slice(x, axis, index, 1), axis) : x;
}

layers::Recurrent direction_of(C c, Cell cell, Index direction, Activations& activations) {
  layers::Recurrent layer{
      .cell = cell, .input_kernel = entry(c[1], 0, direction), .state_kernel = entry(c[2], 0, direction)};
  if (c.has(3)) {
    const Tensor biases = reshape(entry(c[3], 0, direction), {2, -1});
    layer.input_bias = entry(biases, 0, 0);
    layer.state_bias = entry(biases, 0, 1);
  }
  if (cell != Cell::simple) layer.gate_activation = activations.next();
  layer.activation = activations.next();
  if (cell == Cell::lstm) {
    layer.gate_order = "iofc";
    layer.output_activation = activations.next();
    layer.peepholes = entry(c.optional(7), 0, direction);
    layer.coupled_gates = c.integer("input_forget", 0) != 0;
  }
  if (c.has("clip")) layer.clip = c.real("clip", 0);
  layer.reset_after = c.integer("linear_before_reset", 0) != 0;
  layer.zero_masked_outputs = true;
  return layer;
}

Tensor step_mask(C c, Index steps) {
  if (!c.has(4) || (c.is_constant(4) && std::ranges::count(c.integers(4), steps) == c[4].size())) return {};
  return less(count_along(c.graph(), steps, 1, 2), with_unit_axis(c[4], 1));
}

template <Cell cell>
Values recurrence(C c) {
  const auto backwards = c.choice<std::vector<bool>>(
      "direction", {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}});
  const bool batch_first = c.integer("layout", 0) != 0;
  const Index state_axis = batch_first ? 1 : 0;
  const Tensor x = batch_first ? c[0] : transpose(c[0], {1, 0, 2});
  const Tensor mask = step_mask(c, x.extent(1));
  Activations activations(c);
  Tensors sequences, hidden, cells;
  for (Index direction = 0; direction < std::ssize(backwards); ++direction) {
    layers::Recurrent layer = direction_of(c, cell, direction, activations);
    layer.backwards = backwards[direction];
    const layers::RecurrentState initial{entry(c.optional(5), state_axis, direction),
                                         entry(c.optional(6), state_axis, direction)};
    const layers::RecurrentOutput output = layers::recurrent(x, layer, initial, mask);
    sequences.push_back(output.sequence);
    hidden.push_back(output.last.hidden);
    cells.push_back(output.last.cell);
  }
  const Tensor all = stack(sequences, 2);
  Values results{{batch_first ? all : transpose(all, {1, 2, 0, 3})}, {stack(hidden, state_axis)}};
  if (cell == Cell::lstm) results.push_back({stack(cells, state_axis)});
  return results;
}

// (batch, heads, tokens, features), from that or from (batch, tokens, heads * features).
Tensor by_heads(C c, Index input, const std::string& count) {
  const Tensor x = c[input];
  require_rank(x, 3, 4);
  if (x.rank() == 4) return x;
  return transpose(reshape(x, {x.extent(0), x.extent(1), c.integer(count), -1}), {0, 2, 1, 3});
}

Tensor like_first_input(C c, Tensor x) {
  return c[0].rank() == 4 ? x : reshape(transpose(x, {0, 2, 1, 3}), {x.extent(0), x.extent(2), -1});
}

// What is added to the scores: minus infinity where a query may not see a key. Absent if all may.
Tensor attention_bias(C c, Index queries, Index keys) {
  Tensor bias;
  const auto add = [&](Tensor term) { bias = bias ? bias + term : term; };
  const auto allow = [&](Tensor allowed) { return select(allowed, c.number(0), c.number(-kInfinity)); };
  if (c.has(3)) {
    require_rank(c[3], 1, 4);
    Indices after(c[3].rank());
    after.back() = keys - c[3].extent(-1);
    add(pad(c.value(3).kind == Kind::boolean ? allow(c[3]) : c[3], Indices(after.size()), after, -kInfinity));
  }
  const Tensor key = count_along(c.graph(), keys, 3, 4);
  Tensor query = count_along(c.graph(), queries, 2, 4) + static_cast<double>(c.has(4) ? c[4].extent(2) : 0);
  if (c.has(6)) {
    const Tensor lengths = reshape(c[6], {-1, 1, 1, 1});
    add(allow(less(key, lengths)));
    query = query + (lengths - static_cast<double>(queries));
  }
  const auto limit = [&](Tensor distance, Index most) {
    if (most >= 0) add(allow(apply(Op::less_equal, {distance, c.number(static_cast<double>(most))})));
  };
  limit(key - query, c.integer("is_causal", 0) != 0 ? 0 : c.integer("right_window_size", -1));
  limit(query - key, c.integer("left_window_size", -1));
  return bias;
}

Values attention(C c) {
  const Tensor queries = by_heads(c, 0, "q_num_heads");
  Tensor keys = by_heads(c, 1, "kv_num_heads"), values = by_heads(c, 2, "kv_num_heads");
  if (c.has(4)) keys = graph::concatenate({c[4], keys}, 2);
  if (c.has(5)) values = graph::concatenate({c[5], values}, 2);
  const auto for_each_head = [&](Tensor x) {
    return layers::repeat(x, 1, queries.extent(1) / std::max<Index>(x.extent(1), 1));
  };
  const double scale = c.real("scale", 1 / std::sqrt(static_cast<double>(queries.extent(3))));
  const double cap = c.real("softcap", 0);

  const Tensor raw = einsum("bhqd,bhkd->bhqk", queries * scale, for_each_head(keys));
  const Tensor capped = cap > 0 ? tanh(raw / cap) * cap : raw;
  const Tensor bias = attention_bias(c, queries.extent(2), keys.extent(2));
  Tensor weights = layers::softmax(capped, -1);
  if (bias) {
    // A query that sees no key gets zeros.
    const Tensor sees_any = less(c.number(-kInfinity), reduce_max(stop_gradient(bias), {-1}, true));
    weights = gate(sees_any, layers::softmax(capped + gate(sees_any, bias), -1));
  }
  const Tensors stages{raw, capped, bias ? capped + bias : capped, weights};
  return {{like_first_input(c, matmul(weights, for_each_head(values)))},
          {keys},
          {values},
          {stages[graph::normalize_axis(c.integer("qk_matmul_output_mode", 0), std::ssize(stages))]}};
}

Tensor rotary_embedding(C c) {
  const Tensor x = by_heads(c, 0, "num_heads");
  const Index given = c.integer("rotary_embedding_dim", 0), turned = given > 0 ? given : x.extent(3),
              half = turned / 2;
  const auto angles = [&](Index input) {
    return with_unit_axis(slice(c.has(3) ? take(c[input], c[3], 0) : c[input], -1, 0, half), 1);
  };
  const Tensor cos = angles(1), sin = angles(2);
  const bool interleaved = c.integer("interleaved", 0) != 0;
  const Index step = interleaved ? 2 : 1;
  const Tensor first = slice(x, 3, 0, half, step), second = slice(x, 3, interleaved ? 1 : half, half, step);
  const Tensor pairs = stack({cos * first - sin * second, sin * first + cos * second}, interleaved ? 4 : 3);
  const Tensor rotated = reshape(pairs, {x.extent(0), x.extent(1), x.extent(2), turned});
  return like_first_input(c, graph::concatenate({rotated, slice(x, 3, turned, x.extent(3) - turned)}, 3));
}

}  // namespace

Operators sequence_layer_operators() {
  return {
      {"RNN", recurrence<Cell::simple>},     {"GRU", recurrence<Cell::gru>},
      {"LSTM", recurrence<Cell::lstm>},      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace lossland::io::onnx
