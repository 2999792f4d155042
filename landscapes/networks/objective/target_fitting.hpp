#pragma once

#include <optional>

#include "landscapes/networks/objective/data_fitting.hpp"
#include "landscapes/networks/objective/losses.hpp"

namespace lossland {

// A model's output joined to its targets.
struct FittedTargets {
  LossKind kind = LossKind::mse;
  // 0 for regression.
  Index classes = 0;
  // The output as the loss reads it, with probabilities turned back into logits.
  graph::Tensor logits;
  losses::SampleLoss sample;
  // How many terms each sample's loss sums.
  Doubles counts;
};

// `targets` stands for `data.targets` or, where there are none, for the prepared inputs. Builds the loss that
// choose_loss() decides on.
FittedTargets fit_targets(graph::Tensor output, graph::Tensor targets, const Model& model,
                          const Dataset& data, std::optional<LossKind> loss);

}  // namespace lossland
