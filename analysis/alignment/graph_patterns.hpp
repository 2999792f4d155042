#pragma once

#include <utility>
#include <vector>

#include "analysis/alignment/index_patterns.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland {

// The patterns of a model's tensors, such that reordering all of them at once leaves the output as it is.
struct GraphPatterns {
  using Id = IndexPatterns::Id;

  IndexPatterns patterns;
  // One for each of Model::tensors, or -1 for a tensor that is held or that the output does not need.
  std::vector<Id> tensors;
  // Those of every tensor that the graph computes from them, and of every operation's loops.
  std::vector<Id> computed;
  // The per-sample operands of contractions, which are the inputs of layers.
  std::vector<std::pair<graph::NodeId, Id>> activations;
};

// A tensor that `held` marks keeps its values, as a constant does.
GraphPatterns patterns_of(const Model& model, const std::vector<bool>& held);

}  // namespace lossland
