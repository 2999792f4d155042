#include "landscapes/networks/objective/losses.hpp"

#include "landscapes/networks/layers/layers.hpp"

namespace lossland::losses {
namespace {

using graph::Op;

Tensor count_correct(Tensor scores, Tensor labels) { return sum_all(equal(argmax(scores, 1, true), labels)); }

}  // namespace

Tensor one_hot(Tensor labels, Index classes) {
  return equal(reshape(iota(*labels.graph, classes), {classes, 1}), labels);
}

// The largest probability may round to 1, so its complement is summed from the others, which are below 1/2.
Tensor log_softmax_complement(Tensor logits) {
  const Tensor log_p = layers::log_softmax(logits, 1);
  const Tensor is_top = one_hot(argmax(logits, 1, true), logits.extent(1));
  const Tensor others = select(is_top, scalar_like(logits, -1e30), log_p);
  const Tensor second = stop_gradient(reduce_max(others, {1}, true));
  const Tensor log_rest = second + log(sum(exp(others - second), {1}, true));
  return select(is_top, log_rest, apply(Op::log1p, {-exp(others)}));
}

// Gates, since a masked logit is -infinity and 0 times that is not 0.
SampleLoss cross_entropy_with_labels(Tensor logits, Tensor labels) {
  return {-sum_all(gate(one_hot(labels, logits.extent(1)), layers::log_softmax(logits, 1))),
          count_correct(logits, labels)};
}

SampleLoss cross_entropy_with_probabilities(Tensor logits, Tensor probabilities) {
  return {-sum_all(probabilities * gate(probabilities, layers::log_softmax(logits, 1))),
          count_correct(logits, argmax(probabilities, 1, true))};
}

SampleLoss squared_error_with_labels(Tensor outputs, Tensor labels) {
  const Tensor error = gate(labels + 1.0, outputs - one_hot(labels, outputs.extent(1)));
  return {sum_all(error * error) / static_cast<double>(outputs.extent(1)), count_correct(outputs, labels)};
}

SampleLoss squared_error(Tensor outputs, Tensor targets) {
  const Tensor error = outputs - targets;
  return {sum_all(error * error) / static_cast<double>(outputs.size())};
}

// softplus(z) - t z would cancel for a confident right answer.
SampleLoss binary_cross_entropy(Tensor logits, Tensor targets) {
  const auto outputs = static_cast<double>(logits.size());
  const Tensor losses =
      targets * apply(Op::softplus, {-logits}) + (1.0 - targets) * apply(Op::softplus, {logits});
  return {sum_all(losses) / outputs, sum_all(equal(less(scalar_like(logits, 0), logits), targets)) / outputs};
}

}  // namespace lossland::losses
