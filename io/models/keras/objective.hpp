#pragma once

#include "io/models/keras/call.hpp"

namespace lossland::io::keras {

struct DeclaredLoss {
  // Absent if the file declares no loss, or the caller gives one.
  std::optional<LossKind> kind;
  // The model's output, rewritten where the loss would otherwise misread it as logits or as probabilities.
  Tensor output;
};

// Refuses a model that was trained on another output than its first, or on several.
void require_one_loss(const Json& training, const std::vector<std::string>& names);

// The loss that compile() gave the output at `place` among `names`. Refuses one that lossland lacks.
DeclaredLoss read_loss(Lowering& lowering, const Json& training, Value output,
                       const std::vector<std::string>& names, Index place, bool loss_is_given);

}  // namespace lossland::io::keras
