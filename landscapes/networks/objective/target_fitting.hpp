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
  // The output as the loss reads it, with a final softmax or sigmoid folded away.
  graph::Tensor logits;
  losses::SampleLoss sample;
  // How many terms each sample's loss sums.
  Vector counts;
};

// `targets` stands for `data.targets` or, where there are none, for the prepared inputs. Chooses the loss
// if none is given, and refuses targets that do not fit it.
FittedTargets fit_targets(graph::Tensor output, graph::Tensor targets, const Dataset& data,
                          std::optional<LossKind> loss);

}  // namespace lossland
