#include "landscapes/networks/objective/loss_choice.hpp"

#include <algorithm>
#include <cmath>

#include "landscapes/core/error.hpp"
#include "landscapes/networks/objective/data_fitting.hpp"
#include "landscapes/networks/objective/losses.hpp"

namespace lossland {
namespace {

class LossChooser {
 public:
  LossChooser(const OutputForm& output, const Shape& target_shape, const Dataset& data)
      : output_(output), target_shape_(target_shape), data_(data), shape_(without_ones(output.shape)) {
    choice_.counts.assign(data.samples(), 1);
  }

  LossChoice choose(std::optional<LossKind> given) {
    const Indices label_axes = class_axes([&](Index axis) {
      Shape tokens = shape_;
      tokens.erase(tokens.begin() + axis);
      return data_.targets && tokens == without_ones(target_shape_);
    });
    choice_.has_labels = !label_axes.empty();
    choice_.kind = given ? *given : default_loss();
    choice_.reads_probabilities = choice_.kind != LossKind::mse && output_.kind != OutputKind::scores;
    if (choice_.has_labels) {
      settle_axis(label_axes);
      check_labels();
    } else {
      require_one_target_for_each_output();
      choice_.kind == LossKind::cross_entropy ? check_distributions() : check_values();
    }
    require_all_classes_named();
    return std::move(choice_);
  }

 private:
  LossKind default_loss() const {
    if (choice_.has_labels) return LossKind::cross_entropy;
    if (!data_.targets) return LossKind::mse;
    const bool integers = data_.targets->dtype() == Dtype::uint8 || data_.targets->dtype() == Dtype::int64;
    if (integers || (output_.kind != OutputKind::scores && holds_only_bits(*data_.targets))) {
      const bool yes_or_no =
          output_.kind == OutputKind::probabilities || (shape_.empty() && holds_only_bits(*data_.targets));
      return yes_or_no ? LossKind::binary_cross_entropy : LossKind::cross_entropy;
    }
    if (output_.kind == OutputKind::distribution && fits_each_output() && !distribution_axes().empty()) {
      refuse(
          "{}: the targets are probabilities and the model ends in a softmax, but it names no loss. "
          "Give --loss cross-entropy or --loss mse, as in training",
          data_.source);
    }
    return LossKind::mse;
  }

  // The axes that fit the targets, of those where classes may lie: along the output's distributions, or else
  // first as in PyTorch or last as in Keras.
  Indices class_axes(const std::function<bool(Index)>& fits) const {
    Indices axes;
    if (output_.kind == OutputKind::distribution && output_.class_axis) {
      axes = {*output_.class_axis};
    } else if (!shape_.empty()) {
      axes = {std::ssize(shape_) - 1};
      if (shape_.size() > 1) axes.push_back(0);
    }
    std::erase_if(axes, [&](Index axis) { return !fits(axis); });
    return axes;
  }

  Indices distribution_axes() const {
    return class_axes([&](Index axis) { return first_improper_sample(axis) < 0; });
  }

  void settle_axis(const Indices& axes) {
    if (axes.size() > 1 && std::ranges::count(axes, output_.class_axis.value_or(-1)) == 0) {
      refuse(
          "{}: the class axis is ambiguous, since the targets fit both the first and the last axis of a "
          "sample's output, which has the shape {}. End the model in a log-softmax over its classes",
          data_.source, to_string(output_.shape));
    }
    choice_.class_axis = axes.size() > 1 ? *output_.class_axis : axes.front();
    choice_.classes = shape_[*choice_.class_axis];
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

  bool fits_each_output() const {
    graph::Graph scratch;
    return static_cast<bool>(fit_shape(scratch.sample_input(target_shape_), output_.shape));
  }

  void require_one_target_for_each_output() const {
    if (fits_each_output()) return;
    refuse(
        "{}: a sample's targets have the shape {}, which fits the model's output of shape {} neither as "
        "values nor as class labels. Check --target and --output",
        data_.source, to_string(target_shape_), to_string(output_.shape));
  }

  void require_all_classes_named() const {
    const std::vector<std::string>& names = data_.class_names;
    if (names.empty() || std::ssize(names) == choice_.classes) return;
    std::string list;
    for (std::size_t i = 0; i < std::min<std::size_t>(names.size(), 12); ++i) list += "'" + names[i] + "', ";
    list.replace(list.size() - 2, 2, names.size() > 12 ? ", ..." : "");
    refuse(
        "{}: the labels name {} classes ({}), but the model tells {} apart, so it is unknown which output is "
        "which class. Check their spelling, or give the labels as class numbers",
        data_.source, names.size(), list, choice_.classes);
  }

  void check_labels() {
    require_all_classes_named();
    const Index classes = choice_.classes;
    for_each_target([&](Index sample, ConstSpan labels) {
      choice_.counts[sample] = 0;
      for (const double label : labels) {
        if (label == losses::kIgnoredLabel && choice_.kind != LossKind::binary_cross_entropy) continue;
        if (label < 0 || label >= static_cast<double>(classes) || label != std::floor(label)) {
          refuse(
              "{}: sample {} has the label {}, out of range for the model's {} classes. Labels are whole "
              "numbers from 0 to {}",
              data_.source, sample, label, classes, classes - 1);
        }
        ++choice_.counts[sample];
      }
    });
  }

  // The stored targets around an axis of the output, although they may have their channels at the other end.
  Shape stored_around(Index axis) const {
    const Shape stored = without_ones(target_shape_);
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

  // Refuses a target outside [0, 1], and returns whether all are 0 or 1.
  bool check_probabilities() const {
    bool bits = data_.targets != nullptr;
    for_each_target([&](Index sample, ConstSpan values) {
      for (const double value : values) {
        if (value < 0 || value > 1) {
          refuse(
              "{}: sample {} has a target out of range, since {}cross-entropy needs targets from 0 to 1, not "
              "{}. Rescale them, or give --loss mse for regression",
              data_.source, sample, choice_.kind == LossKind::cross_entropy ? "" : "binary ", value);
        }
        bits = bits && (value == 0 || value == 1);
      }
    });
    return bits;
  }

  void check_distributions() {
    if (shape_.empty()) {
      refuse(
          "{}: cross-entropy needs a model with an output for each class, and this one has a single output. "
          "Pass --loss binary-cross-entropy for labels 0 and 1, or --loss mse for regression",
          data_.source);
    }
    const Indices axes = distribution_axes();
    if (axes.empty()) {
      check_probabilities();
      refuse(
          "{}: the targets of sample {} are not class probabilities that sum to 1, as cross-entropy needs. "
          "Pass --loss binary-cross-entropy for independent labels, or --loss mse for regression",
          data_.source, first_improper_sample(class_axes([](Index) { return true; }).front()));
    }
    settle_axis(axes);
    const Index distributions = element_count(shape_) / choice_.classes;
    std::ranges::fill(choice_.counts, static_cast<double>(distributions));
  }

  void check_values() {
    if (choice_.kind == LossKind::mse) return for_each_target([](Index, ConstSpan) {});
    choice_.classes = check_probabilities() ? 2 : 0;
  }

  const OutputForm& output_;
  const Shape& target_shape_;
  const Dataset& data_;
  Shape shape_;
  LossChoice choice_;
};

}  // namespace

LossChoice choose_loss(const OutputForm& output, const Shape& target_shape, const Dataset& data,
                       std::optional<LossKind> given) {
  return LossChooser(output, target_shape, data).choose(given);
}

// A model that was trained with mse is nearer to targets of 0 and 1 than a constant is, whose error is at
// most 1/4.
void refuse_mse_of_logits(const Dataset& data, const std::function<double()>& mse) {
  constexpr double kFarOff = 0.5;
  if (!data.targets || !holds_flags(*data.targets)) return;
  if (const double error = mse(); error > kFarOff) {
    refuse(
        "{}: the targets are 0 and 1 as floating-point numbers, which get mse by default, but the model's "
        "outputs are far from them (mse {:.3g}), as logits are. Give --loss cross-entropy for one class in "
        "each row, --loss binary-cross-entropy for yes or no, or --loss mse",
        data.source, error);
  }
}

Shape around_axis(const Shape& shape, Index axis) {
  return {element_count({shape.begin(), shape.begin() + axis}), shape[axis],
          element_count({shape.begin() + axis + 1, shape.end()})};
}

}  // namespace lossland
