#pragma once

#include <optional>
#include <span>

#include "landscapes/networks/model/model.hpp"

namespace lossland {

// An output that holds probabilities or their logarithms, in forms that neither overflow nor round to 0 or 1.
// Each tensor has the output's shape.
struct Probabilities {
  // Whether they come from softmaxes whose classes are all still there.
  bool is_distribution = false;
  // How far apart the classes of a distribution lie in the output, and how many there are.
  Index class_stride = 0, classes = 0;
  graph::Tensor log_probabilities;
  // The same up to a constant for each distribution, which is cheaper.
  graph::Tensor scores;
  // log(p / (1 - p)).
  graph::Tensor log_odds;
};

// Follows the final softmaxes and sigmoids of a model through indexing, permuting, concatenating, averaging,
// multiplying, clipping and 1 - p. `tensors` are the model's, which may hold the weights of an average.
std::optional<Probabilities> find_probabilities(graph::Tensor output, std::span<const ModelTensor> tensors);

}  // namespace lossland
