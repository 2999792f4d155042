#include "analysis/dimension/constant_predictor.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lossland {
namespace {

double surprise(double p) { return p > 0 ? -p * std::log(p) : 0; }

// The loss of predicting p for a target whose mean is p. Under mse, the target is 0 or 1.
double loss_at_mean(LossKind loss, double p) {
  if (loss == LossKind::mse) return p * (1 - p);
  return surprise(p) + (loss == LossKind::binary_cross_entropy ? surprise(1 - p) : 0);
}

// Each output has its own target, and predicts that target's mean.
ConstantScore of_values(const Column& targets, std::span<const Index> rows, const Task& task) {
  const Index outputs = element_count(targets.sample_shape());
  Doubles means(outputs);
  double squares = 0, seen = 0;
  for (const Index& row : rows) {
    const Doubles values = targets.read({&row, 1}).to_doubles();
    ++seen;
    for (Index i = 0; i < outputs; ++i) {
      // Welford's update, which a large offset does not spoil.
      const double deviation = values[i] - means[i];
      means[i] += deviation / seen;
      squares += deviation * (values[i] - means[i]);
    }
  }
  double loss = 0, correct = 0;
  for (const double mean : means) {
    loss += loss_at_mean(LossKind::binary_cross_entropy, mean);
    correct += std::max(mean, 1 - mean);
  }
  return {(task.loss == LossKind::mse ? squares / seen : loss) / static_cast<double>(outputs),
          task.classes > 0 ? correct / static_cast<double>(outputs) : kNotMeasured};
}

// The targets are class probabilities whose entries lie `stride` apart, or labels if the stride is 0. Returns
// nothing if they are not.
std::optional<ConstantScore> of_classes(const Column& targets, std::span<const Index> rows, const Task& task,
                                        Index stride) {
  const Index classes = task.classes;
  Doubles shares(classes), wins(classes), token(classes);
  for (const Index& row : rows) {
    const Doubles values = targets.read({&row, 1}).to_doubles();
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (stride == 0) {
        // A negative label is ignored.
        if (values[i] >= 0) ++wins.at(static_cast<std::size_t>(values[i]));
      } else if (i / stride % classes == 0) {
        for (Index c = 0; c < classes; ++c) shares[c] += token[c] = values[i + c * stride];
        if (std::abs(std::accumulate(token.begin(), token.end(), 0.0) - 1) > 0.01) return std::nullopt;
        ++wins[std::ranges::max_element(token) - token.begin()];
      }
    }
  }
  const double tokens = std::accumulate(wins.begin(), wins.end(), 0.0);
  double loss = 0;
  for (const double sum : stride == 0 ? wins : shares) loss += loss_at_mean(task.loss, sum / tokens);
  return ConstantScore{task.loss == LossKind::cross_entropy ? loss : loss / static_cast<double>(classes),
                       std::ranges::max(wins) / tokens};
}

}  // namespace

ConstantScore best_constant(const Column& targets, std::span<const Index> rows, const Task& task) {
  if (task.classes == 0 || (task.loss == LossKind::binary_cross_entropy && task.classes == 2))
    return of_values(targets, rows, task);
  const Shape& shape = targets.sample_shape();
  for (Index axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != task.classes) continue;
    if (const auto score = of_classes(targets, rows, task, row_major_strides(shape)[axis])) return *score;
  }
  return *of_classes(targets, rows, task, 0);
}

}  // namespace lossland
