#pragma once

#include <functional>
#include <optional>

#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

// The one place that decides what the loss is. The native engine and the PyTorch engine both describe their
// model's output to it, and compute what it answers.
namespace lossland {

enum class OutputKind {
  // Logits, or the values of a regression.
  scores,
  // Each entry is a probability of its own, as after a sigmoid.
  probabilities,
  // The probabilities of classes or their logarithms, as after a softmax.
  distribution,
};

// One sample's output. Axes are counted without those of length 1, here and in LossChoice.
struct OutputForm {
  Shape shape;
  OutputKind kind = OutputKind::scores;
  // The axis that a distribution runs along, or else the one that holds the last layer's units.
  std::optional<Index> class_axis;
};

struct LossChoice {
  LossKind kind = LossKind::mse;
  // Whether the targets are class numbers. Otherwise there is one target for each output.
  bool has_labels = false;
  // Set for labels and for cross-entropy.
  std::optional<Index> class_axis;
  // Whether the loss reads the output as probabilities rather than as it is.
  bool reads_probabilities = false;
  // 0 where accuracy has no meaning.
  Index classes = 0;
  // The weight of each sample in the mean: its labels that are not ignored, its distributions, or 1.
  Doubles counts;
};

// Reads all of the targets, which have `target_shape` in each sample. Data without targets is an
// autoencoder's. Refuses targets that do not fit the loss, and a loss or class axis that is ambiguous.
LossChoice choose_loss(const OutputForm& output, const Shape& target_shape, const Dataset& data,
                       std::optional<LossKind> given);

// Classes that are stored as floating-point numbers get mse by default. This refuses that choice if the
// outputs of a trained model look like logits. `mse` computes the loss on some of the samples.
void refuse_mse_of_logits(const Dataset& data, const std::function<double()>& mse);

// A shape as (entries before the axis, its length, entries after it).
Shape around_axis(const Shape& shape, Index axis);

}  // namespace lossland
