#include "landscapes/networks/objective/target_fitting.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "landscapes/core/error.hpp"
#include "landscapes/networks/layers/layers.hpp"

namespace lossland {
namespace {

using graph::Op;
using graph::Tensor;

// The softmax, log-softmax or sigmoid that an output ends in, if any.
struct Head {
  Op op = Op::input;
  Tensor logits;
  // The length of a softmax's axis.
  Index classes = 0;
};

Head head_of(Tensor output) {
  const auto operand = [](Tensor x) { return x.graph->tensor(x.node().operands[0]); };
  const auto past_moves = [&](Tensor x) {
    for (;; x = operand(x)) {
      const Op op = x.node().op;
      if (op != Op::reshape && op != Op::view && op != Op::dropout) return x;
    }
  };
  const Tensor outer = past_moves(output);
  const bool logged = outer.node().op == Op::log;
  const Tensor last = logged ? past_moves(operand(outer)) : outer;
  Head head{last.node().op};
  const bool normalises = head.op == Op::softmax || (head.op == Op::log_softmax && !logged);
  if (!normalises && (head.op != Op::sigmoid || logged)) return {.logits = output};
  head.logits = graph::substitute({logged ? operand(outer) : last}, {{last.id, operand(last)}})[0];
  head.logits = graph::substitute({output}, {{outer.id, head.logits}})[0];
  if (normalises) head.classes = last.extent(last.node().axis);
  if (logged) head.op = Op::log_softmax;
  return head;
}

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
    } else if (data->size() != x.size()) {
      return false;
    }
    x = *data;
  }
}

Shape around_axis(const Shape& shape, Index axis) {
  return {element_count({shape.begin(), shape.begin() + axis}), shape[axis],
          element_count({shape.begin() + axis + 1, shape.end()})};
}

class TargetFitter {
 public:
  TargetFitter(Tensor output, Tensor targets, const Dataset& data)
      : output_(output),
        targets_(targets),
        data_(data),
        head_(head_of(output)),
        shape_(without_ones(output.shape())) {
    fitted_.counts.assign(data.samples(), 1);
  }

  FittedTargets fit(std::optional<LossKind> loss) {
    const std::optional<Index> label_axis = find_label_axis();
    fitted_.kind = loss ? *loss : default_loss(label_axis.has_value());
    if (label_axis) {
      fit_labels(*label_axis);
    } else if (fitted_.kind == LossKind::cross_entropy) {
      fit_probabilities();
    } else {
      fit_values();
    }
    require_all_classes_named();
    return std::move(fitted_);
  }

 private:
  void require_all_classes_named() const {
    const std::vector<std::string>& names = data_.class_names;
    if (names.empty() || std::ssize(names) == fitted_.classes) return;
    std::string list;
    for (std::size_t i = 0; i < std::min<std::size_t>(names.size(), 12); ++i) list += "'" + names[i] + "', ";
    list.replace(list.size() - 2, 2, names.size() > 12 ? ", ..." : "");
    refuse(
        "{}: the labels name {} classes ({}), but the model tells {} apart, so it is unknown which output is "
        "which class. Check their spelling, or give the labels as class numbers",
        data_.source, names.size(), list, fitted_.classes);
  }

  LossKind default_loss(bool labels) const {
    const bool integers =
        data_.targets && (data_.targets->dtype() == Dtype::uint8 || data_.targets->dtype() == Dtype::int64);
    if (labels) return LossKind::cross_entropy;
    const auto bits = [&] { return data_.targets && holds_only_bits(*data_.targets); };
    if (integers || (head_.op != Op::input && bits())) {
      const bool yes_or_no = head_.op == Op::sigmoid || (shape_.empty() && bits());
      return yes_or_no ? LossKind::binary_cross_entropy : LossKind::cross_entropy;
    }
    if (head_.classes > 0 && data_.targets && fit_shape(targets_, output_.shape()) &&
        std::ranges::any_of(class_axes(), [&](Index axis) { return first_improper_sample(axis) < 0; })) {
      refuse(
          "{}: the targets are probabilities and the model ends in a softmax, but its file names no loss. "
          "Give --loss cross-entropy or --loss mse, as in training",
          data_.source);
    }
    return LossKind::mse;
  }

  // Where the classes may lie: last as in Keras, or first as in PyTorch. The likelier comes first.
  Indices class_axes() const {
    Indices axes;
    for (const Index axis : {std::ssize(shape_) - 1, Index{0}}) {
      if (!shape_.empty() && (head_.classes == 0 || head_.classes == shape_[axis])) axes.push_back(axis);
    }
    if (axes.size() == 2 && has_classes_at(output_, output_.size() / shape_[0])) std::swap(axes[0], axes[1]);
    return axes;
  }

  std::optional<Index> find_label_axis() const {
    if (!data_.targets) return std::nullopt;
    for (const Index axis : class_axes()) {
      Shape tokens = shape_;
      tokens.erase(tokens.begin() + axis);
      if (tokens == without_ones(targets_.shape())) return axis;
    }
    return std::nullopt;
  }

  void for_each_target(const std::function<void(Index, ConstSpan)>& visit) const {
    if (!data_.targets) return;
    for_each_sample(*data_.targets, [&](Index sample, ConstSpan values) {
      if (!all_finite(values)) {
        refuse(
            "{}: the targets of sample {} hold NaN or infinity, which is not a finite number. Remove the "
            "sample or fill in the value",
            data_.source, sample);
      }
      visit(sample, values);
    });
  }

  Tensor targets_like_output() const {
    if (const Tensor fitted = fit_shape(targets_, output_.shape())) return fitted;
    refuse(
        "{}: a sample's targets have the shape {}, which fits the model's output of shape {} neither as "
        "values nor as class labels. Check --target and --output",
        data_.source, to_string(targets_.shape()), to_string(output_.shape()));
  }

  // Under cross-entropy, the outputs of a sigmoid are weights that still have to be normalised.
  Tensor class_scores(const Shape& shape) {
    fitted_.logits = head_.logits;
    return reshape(head_.op == Op::sigmoid ? -apply(Op::softplus, {-head_.logits}) : head_.logits, shape);
  }

  Tensor binary_logits() {
    fitted_.logits = head_.logits;
    if (head_.classes == 0) return head_.logits;
    if (class_axes().empty())
      refuse("binary cross-entropy after a softmax needs the classes on the output's first or last axis");
    const Tensor scores = reshape(head_.logits, around_axis(shape_, class_axes().front()));
    fitted_.logits = reshape(losses::softmax_log_odds(scores), output_.shape());
    return fitted_.logits;
  }

  void fit_labels(Index axis) {
    const Shape shape = around_axis(shape_, axis);
    const Index classes = fitted_.classes = shape[1];
    require_all_classes_named();
    for_each_target([&](Index sample, ConstSpan labels) {
      fitted_.counts[sample] = 0;
      for (const double label : labels) {
        if (label == losses::kIgnoredLabel && fitted_.kind != LossKind::binary_cross_entropy) continue;
        if (label < 0 || label >= static_cast<double>(classes) || label != std::floor(label)) {
          refuse(
              "{}: sample {} has the label {}, out of range for the model's {} classes. Labels are whole "
              "numbers from 0 to {}",
              data_.source, sample, label, classes, classes - 1);
        }
        ++fitted_.counts[sample];
      }
    });
    if (*std::max_element(fitted_.counts.begin(), fitted_.counts.end()) == 0) {
      refuse("{}: every label is -100, which means 'ignore', so there is no loss", data_.source);
    }
    const Tensor labels = reshape(targets_, {shape[0], 1, shape[2]});
    if (fitted_.kind == LossKind::cross_entropy) {
      fitted_.sample = losses::cross_entropy_with_labels(class_scores(shape), labels);
      return;
    }
    fitted_.logits = output_;
    fitted_.sample = losses::squared_error_with_labels(reshape(output_, shape), labels);
    if (fitted_.kind == LossKind::binary_cross_entropy) {
      const Tensor mean =
          losses::binary_cross_entropy(reshape(binary_logits(), shape), losses::one_hot(labels, classes))
              .loss;
      fitted_.sample.loss = mean * static_cast<double>(labels.size());
    }
  }

  // The stored targets around an axis of the output, although they may have their channels at the other end.
  Shape stored_around(Index axis) const {
    const Shape stored = without_ones(targets_.shape());
    const Index rank = std::ssize(stored);
    if (stored == shape_ || rank != std::ssize(shape_)) return around_axis(shape_, axis);
    Shape last_first(rank);
    std::ranges::rotate_copy(stored, stored.end() - 1, last_first.begin());
    return around_axis(stored, (axis + (last_first == shape_ ? rank - 1 : 1)) % rank);
  }

  // The first sample whose targets are not probabilities along an axis of the output, or -1.
  Index first_improper_sample(Index axis) const {
    const Shape shape = stored_around(axis);
    Index first = -1;
    for_each_target([&](Index sample, ConstSpan values) {
      for (Index token = 0; token < shape[0] * shape[2] && first < 0; ++token) {
        double total = 0;
        for (Index c = 0; c < shape[1]; ++c) {
          const double value = values[(token / shape[2] * shape[1] + c) * shape[2] + token % shape[2]];
          total += value < 0 ? INFINITY : value;
        }
        if (std::abs(total - 1) > 0.01) first = sample;
      }
    });
    return first;
  }

  void fit_probabilities() {
    const Tensor targets = targets_like_output();
    if (shape_.empty()) {
      refuse(
          "{}: cross-entropy needs a model with an output for each class, and this one has a single output. "
          "Pass --loss binary-cross-entropy for labels 0 and 1, or --loss mse for regression",
          data_.source);
    }
    Index improper = 0;
    for (const Index axis : class_axes()) {
      const Shape shape = around_axis(shape_, axis);
      if (improper = first_improper_sample(axis); improper >= 0) continue;
      fitted_.classes = shape[1];
      std::fill(fitted_.counts.begin(), fitted_.counts.end(), static_cast<double>(shape[0] * shape[2]));
      fitted_.sample = losses::cross_entropy_with_probabilities(class_scores(shape), reshape(targets, shape));
      return;
    }
    refuse(
        "{}: the targets of sample {} are not class probabilities that sum to 1, as cross-entropy needs. "
        "Pass --loss binary-cross-entropy for independent labels, or --loss mse for regression",
        data_.source, improper);
  }

  void fit_values() {
    const Tensor targets = targets_like_output();
    const bool binary = fitted_.kind == LossKind::binary_cross_entropy;
    bool hard = data_.targets != nullptr;
    for_each_target([&](Index sample, ConstSpan values) {
      for (const double value : values) {
        if (binary && (value < 0 || value > 1)) {
          refuse(
              "{}: sample {} has the label {}, out of the range from 0 to 1 that binary cross-entropy needs. "
              "Rescale the targets, or choose another --loss",
              data_.source, sample, value);
        }
        hard = hard && (value == 0 || value == 1);
      }
    });
    fitted_.logits = output_;
    fitted_.sample = binary ? losses::binary_cross_entropy(binary_logits(), targets)
                            : losses::squared_error(output_, targets);
    fitted_.classes = binary && hard ? 2 : 0;
    if (!hard) fitted_.sample.correct = {};
  }

  Tensor output_, targets_;
  const Dataset& data_;
  Head head_;
  Shape shape_;
  FittedTargets fitted_;
};

}  // namespace

FittedTargets fit_targets(Tensor output, Tensor targets, const Dataset& data, std::optional<LossKind> loss) {
  return TargetFitter(output, targets, data).fit(loss);
}

}  // namespace lossland
