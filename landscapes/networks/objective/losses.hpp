#pragma once

#include "landscapes/graph/graph.hpp"

// The loss of one sample, summed over its tokens or pixels, and how many of those it gets right.
namespace lossland::losses {

using graph::Tensor;

inline constexpr double kIgnoredLabel = -100;

struct SampleLoss {
  Tensor loss;
  // None where accuracy has no meaning.
  Tensor correct;
};

// Logits and probabilities have the shape (tokens before, classes, tokens after), and labels one class.
SampleLoss cross_entropy_with_labels(Tensor logits, Tensor labels);
SampleLoss cross_entropy_with_probabilities(Tensor logits, Tensor probabilities);
// Against the labels' one-hot rows, as a mean over the classes.
SampleLoss squared_error_with_labels(Tensor outputs, Tensor labels);

// Means over a sample's outputs.
SampleLoss squared_error(Tensor outputs, Tensor targets);
SampleLoss binary_cross_entropy(Tensor logits, Tensor targets);

Tensor one_hot(Tensor labels, Index classes);
// log(1 - p) for each probability p of the softmax over axis 1.
Tensor log_softmax_complement(Tensor logits);

}  // namespace lossland::losses
