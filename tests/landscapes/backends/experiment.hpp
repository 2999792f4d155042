#pragma once

#include <functional>

#include "landscapes/backends/backend.hpp"
#include "landscapes/core/random.hpp"
#include "tests/landscapes/backends/reference.hpp"

namespace lossland::testing {

// Calls `body` with every backend. The CPU has a turn for each SIMD target that the machine can run.
void for_each_backend(const std::function<void(const Backend&)>& body);

// A graph under construction, with seeded values for its inputs.
class Experiment {
 public:
  Experiment(std::uint64_t seed, Index samples) : random(seed, "experiment"), samples_(samples) {}

  Index between(Index low, Index high) { return low + random.below(high - low + 1); }
  // A variable: a shared input with entries in (low, high).
  graph::Tensor weights(const Shape& shape, double low = -1, double high = 1);
  graph::Tensor data(const Shape& shape, double low = -1, double high = 1);
  // Per-sample, and dependent on a variable.
  graph::Tensor activations(const Shape& shape) { return data_plus(weights(shape)); }
  graph::Tensor either(const Shape& shape) {
    return between(0, 2) == 0 ? weights(shape) : activations(shape);
  }

  const graph::Tensors& variables() const { return variables_; }

  // Runs a program with the variables moved by `step` along a seeded direction.
  std::vector<Doubles> run(const Backend& backend, const graph::Tensors& outputs, Precision precision,
                           double step = 0, Index memory = 0) const;

  // By the definitions of the primitives.
  std::vector<Doubles> reference(const graph::Tensors& outputs) const {
    return reference_run(outputs, values_, samples_);
  }

  // Requires that `result` matches the reference, and that the gradient and Hessian product of a function
  // of it match central differences, on every backend and in both precisions.
  void check(graph::Tensor result);

  graph::Graph graph;
  Random random;
  // Whether each call gives the variables anew, as in training. If not, it gives the directions.
  bool variables_vary = false;

 private:
  graph::Tensor data_plus(graph::Tensor shared);
  void fill(graph::Tensor input, double low, double high);

  Index samples_;
  graph::Tensors variables_, directions_, columns_;
  Values values_;
};

}  // namespace lossland::testing
