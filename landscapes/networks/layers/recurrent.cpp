#include "landscapes/networks/layers/recurrent.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"
#include "landscapes/networks/layers/layers.hpp"

namespace lossland::layers {
namespace {

std::string default_gates(Cell cell) { return cell == Cell::lstm ? "ifco" : cell == Cell::gru ? "zrh" : "h"; }

void require_shape(Tensor x, const Shape& shape, std::string_view what) {
  if (x && x.shape() != shape)
    refuse("the recurrent layer's {} has shape {}, where {} is needed", what, to_string(x.shape()),
           to_string(shape));
}

Tensor plus(Tensor x, Tensor optional) { return optional ? x + optional : x; }

Recurrent with_defaults(Recurrent layer) {
  if (layer.gate_order.empty()) layer.gate_order = default_gates(layer.cell);
  if (!std::ranges::is_permutation(layer.gate_order, default_gates(layer.cell)))
    throw std::invalid_argument("unknown gate order " + layer.gate_order);
  if (!layer.activation) layer.activation = graph::tanh;
  if (!layer.gate_activation) layer.gate_activation = graph::sigmoid;
  if (!layer.output_activation) layer.output_activation = layer.activation;
  return layer;
}

// One step of a cell. `input` is W x + b for all gates, (N, gates * units).
class Stepper {
 public:
  Stepper(const Recurrent& layer, Index units) : layer_(layer), units_(units) {}

  RecurrentState operator()(Tensor input, RecurrentState state) const {
    if (layer_.cell == Cell::gru) return {gru(input, state.hidden), {}};
    const Tensor sums = input + project(state.hidden, layer_.state_kernel);
    return layer_.cell == Cell::lstm ? lstm(sums, state.cell) : RecurrentState{candidate(sums), {}};
  }

 private:
  static Tensor project(Tensor state, Tensor kernel) { return einsum("nu,gu->ng", state, kernel); }
  Tensor part(Tensor x, char gate, Index axis = -1) const {
    return slice(x, axis, static_cast<Index>(layer_.gate_order.find(gate)) * units_, units_);
  }
  Tensor bounded(Tensor x) const { return layer_.clip ? clip(x, -*layer_.clip, *layer_.clip) : x; }
  Tensor opening(Tensor x) const { return layer_.gate_activation(bounded(x)); }
  Tensor candidate(Tensor x) const { return layer_.activation(bounded(x)); }

  RecurrentState lstm(Tensor sums, Tensor cell) const {
    const auto open = [&](char gate, Index peephole, Tensor seen) {
      const Tensor sum = part(sums, gate);
      if (!layer_.peepholes) return opening(sum);
      return opening(sum + seen * slice(layer_.peepholes, 0, peephole * units_, units_));
    };
    const Tensor input = open('i', 0, cell);
    const Tensor forget = layer_.coupled_gates ? 1.0 - input : open('f', 2, cell);
    const Tensor next = forget * cell + input * candidate(part(sums, 'c'));
    return {open('o', 1, next) * layer_.output_activation(next), next};
  }

  Tensor gru(Tensor input, Tensor hidden) const {
    const Tensor all =
        layer_.reset_after ? plus(project(hidden, layer_.state_kernel), layer_.state_bias) : Tensor{};
    const auto from_state = [&](char gate, Tensor state) {
      return all ? part(all, gate) : project(state, part(layer_.state_kernel, gate, 0));
    };
    const Tensor update = opening(part(input, 'z') + from_state('z', hidden));
    const Tensor reset = opening(part(input, 'r') + from_state('r', hidden));
    const Tensor carried = all ? reset * part(all, 'h') : from_state('h', reset * hidden);
    return update * hidden + (1.0 - update) * candidate(part(input, 'h') + carried);
  }

  const Recurrent& layer_;
  Index units_;
};

}  // namespace

RecurrentOutput recurrent(Tensor x, const Recurrent& given, RecurrentState initial, Tensor mask) {
  const Recurrent layer = with_defaults(given);
  if (x.rank() != 3 || x.extent(1) == 0)
    refuse("a recurrent layer needs steps and features, but its input has shape {}", to_string(x.shape()));
  const Index rows = x.extent(0), steps = x.extent(1), units = layer.state_kernel.extent(-1);
  const Index width = std::ssize(layer.gate_order) * units;
  require_shape(layer.input_kernel, {width, x.extent(2)}, "input kernel");
  require_shape(layer.state_kernel, {width, units}, "state kernel");
  require_shape(layer.input_bias, {width}, "bias");
  require_shape(layer.state_bias, {width}, "bias");
  require_shape(layer.peepholes, {3 * units}, "peephole vector");
  require_shape(initial.hidden, {rows, units}, "initial state");
  require_shape(initial.cell, {rows, units}, "initial state");
  require_shape(mask, {rows, steps}, "mask");

  // Added first, the two biases share one sum in the gradient.
  Tensor bias = layer.cell != Cell::gru || !layer.reset_after ? layer.state_bias : Tensor{};
  if (layer.input_bias) bias = plus(layer.input_bias, bias);
  const Tensor inputs = plus(einsum("ntf,gf->ntg", x, layer.input_kernel), bias);

  const Tensor zeros = x.graph->fill({rows, units}, 0);
  RecurrentState state{initial.hidden ? initial.hidden : zeros, initial.cell ? initial.cell : zeros};
  const Stepper step(layer, units);
  graph::Allowance::expect_operations(steps);
  std::vector<Tensor> outputs(steps);
  for (Index count = 0; count < steps; ++count) {
    const graph::NodeId before = x.graph->size();
    const Index t = layer.backwards ? steps - 1 - count : count;
    RecurrentState next = step(reshape(slice(inputs, 1, t, 1), {rows, width}), state);
    Tensor output = next.hidden;
    if (mask) {
      const Tensor active = slice(mask, 1, t, 1);
      next.hidden = select(active, next.hidden, state.hidden);
      if (next.cell) next.cell = select(active, next.cell, state.cell);
      output = layer.zero_masked_outputs ? select(active, output, zeros) : next.hidden;
    }
    state = next;
    outputs[t] = reshape(output, {rows, 1, units});
    if (count == 1) graph::Allowance::expect_operations((x.graph->size() - before) * (steps - 2));
  }
  return {concatenate(outputs, 1), state};
}

}  // namespace lossland::layers
