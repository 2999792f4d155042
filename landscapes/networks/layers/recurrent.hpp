#pragma once

#include <functional>
#include <optional>
#include <string>

#include "landscapes/graph/ops.hpp"

namespace lossland::layers {

using Activation = std::function<graph::Tensor(graph::Tensor)>;

enum class Cell { simple, lstm, gru };

// With f the gate activation, g the activation and each gate's a = W x + R h + both biases:
//   simple  h = g(a)
//   lstm    c = f(a_f) c + f(a_i) g(a_c),  h = f(a_o) g(c)
//   gru     h = z h + (1 - z) g(W x + b + R (r h) + b'),  z = f(a_z),  r = f(a_r)
struct Recurrent {
  Cell cell = Cell::simple;
  // (gates * units, features) and (gates * units, units); transposing them first is free.
  graph::Tensor input_kernel, state_kernel;
  // (gates * units); either may be absent.
  graph::Tensor input_bias, state_bias;
  // The gates along those axes: a permutation of "ifco" (lstm) or "zrh" (gru), which are the defaults.
  std::string gate_order;

  // By default tanh, sigmoid, and for the lstm's g(c) the same as `activation`.
  Activation activation, gate_activation, output_activation;
  // Bounds what enters a gate's activation to [-clip, clip].
  std::optional<double> clip;
  // lstm: (3 * units) weights from c to the input, output and forget gates; may be absent.
  graph::Tensor peepholes;
  // lstm: the forget gate is 1 - input gate.
  bool coupled_gates = false;
  // gru: r (R h + b') in place of R (r h) + b'.
  bool reset_after = false;

  // Reads the last step first.
  bool backwards = false;
  // A masked step gives zeros instead of repeating the state.
  bool zero_masked_outputs = false;
};

// Each (N, units). `cell` belongs to the lstm.
struct RecurrentState {
  graph::Tensor hidden, cell;
};

struct RecurrentOutput {
  // (N, steps, units), in the order of the input's steps even when reading backwards.
  graph::Tensor sequence;
  RecurrentState last;
};

// Unrolls the layer over x, which is (N, steps, features); N is not the sample axis. Absent initial states
// are zero. Where `mask` (N, steps) is 0, a step leaves the state as it is.
RecurrentOutput recurrent(graph::Tensor x, const Recurrent& layer, RecurrentState initial = {},
                          graph::Tensor mask = {});

}  // namespace lossland::layers
