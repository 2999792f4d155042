#pragma once

#include <vector>

#include "landscapes/graph/rewrite.hpp"

namespace lossland {

struct LayerMode {
  // BatchNorm layers whose mean and variance are among these inputs use those of the batch instead.
  std::vector<graph::NodeId> replaced_statistics;
  bool dropout = false;
  // As Signature::few_samples.
  bool few_samples = false;
};

// What a batch says of one stored statistic.
struct BatchStatistic {
  // The input that it replaces, in the source graph.
  graph::NodeId stored;
  // The mean, or the unbiased variance.
  graph::Tensor value;
  double momentum;
};

// A per-sample input of ones, with zeros at the given rate.
struct DropoutMask {
  graph::Tensor input;
  double rate;
};

struct Expansion {
  graph::Tensors results;
  std::vector<BatchStatistic> statistics;
  std::vector<DropoutMask> masks;
};

// Copies what `results` need into `target`, with softmax, BatchNorm and dropout written as primitives.
Expansion expand_layers(const graph::Graph& source, std::span<const graph::NodeId> results,
                        const LayerMode& mode, graph::Graph& target);

}  // namespace lossland
