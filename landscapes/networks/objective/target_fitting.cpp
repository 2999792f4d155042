#include "landscapes/networks/objective/target_fitting.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/objective/loss_choice.hpp"
#include "landscapes/networks/objective/probabilities.hpp"

namespace lossland {
namespace {

using graph::Op;
using graph::Tensor;

// Whether the entries of x that lie `stride` apart are those that its last softmax normalises, or the units
// of its last layer with weights.
bool has_classes_at(Tensor x, Index stride) {
  while (true) {
    const graph::Node& node = x.node();
    const graph::Tensors operands = tensors_of(*x.graph, node.operands);
    const auto data = std::ranges::find_if(operands, [](Tensor operand) { return operand.per_sample(); });
    if (data == operands.end()) return false;
    const Indices strides = row_major_strides(node.shape);
    if (node.op == Op::softmax || node.op == Op::log_softmax) return strides[node.axis] == stride;
    if (node.op == Op::contract) {
      const Index side = data - operands.begin();
      return !operands[1 - side].per_sample() &&
             std::ranges::any_of(node.contraction.axes, [&](const graph::LoopAxis& loop) {
               return loop.extent > 1 && loop.strides[2] == stride && loop.strides[1 - side] != 0;
             });
    }
    if (node.op == Op::view) {
      // The first, since an axis of length 1 has the stride of the one before it.
      const auto axis = std::ranges::find(strides, stride);
      if (axis == strides.end()) return false;
      stride = node.map.strides[axis - strides.begin()];
    } else if (node.op == Op::scatter || node.op == Op::scatter_max) {
      // Pooling, padding and concatenating keep the axes that they do not act on.
      const auto axis = std::ranges::find(node.map.strides, stride);
      if (axis == node.map.strides.end()) return false;
      stride = row_major_strides(node.map.shape)[axis - node.map.strides.begin()];
    } else if (data->size() != x.size()) {
      return false;
    }
    x = *data;
  }
}

OutputForm form_of(Tensor output, const std::optional<Probabilities>& found) {
  OutputForm form{output.shape()};
  if (found) form.kind = found->is_distribution ? OutputKind::distribution : OutputKind::probabilities;
  const Shape shape = without_ones(output.shape());
  const Indices strides = row_major_strides(shape);
  for (Index axis = 0; axis < std::ssize(shape) && !form.class_axis; ++axis) {
    if (form.kind == OutputKind::distribution
            ? strides[axis] == found->class_stride && shape[axis] == found->classes
            : has_classes_at(output, strides[axis]))
      form.class_axis = axis;
  }
  return form;
}

// `read` is the output as the loss reads it.
losses::SampleLoss sample_loss(const LossChoice& choice, Tensor read, Tensor targets) {
  if (!choice.has_labels) targets = fit_shape(targets, read.shape());
  if (!choice.class_axis) {
    return choice.kind == LossKind::mse ? losses::squared_error(read, targets)
                                        : losses::binary_cross_entropy(read, targets);
  }
  const Shape shape = around_axis(without_ones(read.shape()), *choice.class_axis);
  read = reshape(read, shape);
  if (!choice.has_labels) return losses::cross_entropy_with_probabilities(read, reshape(targets, shape));
  const Tensor labels = reshape(targets, {shape[0], 1, shape[2]});
  if (choice.kind == LossKind::cross_entropy) return losses::cross_entropy_with_labels(read, labels);
  losses::SampleLoss sample = losses::squared_error_with_labels(read, labels);
  if (choice.kind == LossKind::binary_cross_entropy) {
    sample.loss = losses::binary_cross_entropy(read, losses::one_hot(labels, choice.classes)).loss *
                  static_cast<double>(labels.size());
  }
  return sample;
}

}  // namespace

FittedTargets fit_targets(Tensor output, Tensor targets, const Model& model, const Dataset& data,
                          std::optional<LossKind> loss) {
  const std::optional<Probabilities> found = find_probabilities(output, model.tensors);
  const OutputForm form = form_of(output, found);
  LossChoice choice = choose_loss(form, targets.shape(), data, loss);
  if (std::ranges::max(choice.counts) == 0)
    refuse("{}: every label is -100, which means 'ignore', so there is no loss", data.source);

  FittedTargets fitted{choice.kind, choice.classes, output};
  if (choice.reads_probabilities) {
    // The logits of a softmax lack its normaliser, which only a loss along the same axis restores.
    const Tensor scores = form.class_axis ? found->scores : found->log_probabilities;
    fitted.logits = choice.kind == LossKind::cross_entropy ? scores : found->log_odds;
  }
  fitted.sample = sample_loss(choice, fitted.logits, targets);
  if (choice.classes == 0) fitted.sample.correct = {};
  fitted.counts = std::move(choice.counts);
  return fitted;
}

}  // namespace lossland
