#include "analysis/optimizers/training.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/optimizers/packing.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/float_training.hpp"

namespace lossland {

Index steps_per_epoch(Index samples, Index batch_size) {
  if (batch_size == 0 || batch_size >= samples) return 1;
  return ceil_div(batch_size > 1 ? samples - 1 : samples, batch_size);
}

Trainer::Trainer(LandscapePtr landscape, ConstSpan start, const TrainingOptions& options)
    : landscape_(std::move(landscape)),
      options_(options),
      steps_per_epoch_(lossland::steps_per_epoch(landscape_->samples(), options.batch_size)),
      floats_(is_first_order(options.optimizer.method) ? float_training_of(*landscape_) : nullptr),
      point_(start.begin(), start.end()),
      state_(landscape_->state()),
      gradient_(floats_ != nullptr ? 0 : start.size()) {
  const Method method = options.optimizer.method;
  if (steps_per_epoch_ > 1 && (method == Method::lbfgs || method == Method::perturbed_gd))
    refuse("{} compares losses between steps, so it needs all samples in each; use --batch-size 0",
           name_of(method));
  // Lightly damped, a second-order step would fit each minibatch at the expense of the others.
  if (steps_per_epoch_ > 1 && !options.optimizer.damping) options_.optimizer.damping = 1;
  optimizer_ = make_optimizer(options_.optimizer, {make_manifold({}, std::ssize(start)),
                                                   options.epochs * steps_per_epoch_, options.seed});
}

Trainer::~Trainer() = default;

std::span<const Index> Trainer::next_batch() {
  if (steps_per_epoch_ == 1) {
    if (order_.empty()) order_ = index_range(landscape_->samples());
    return order_;
  }
  const Index epoch = steps_ / steps_per_epoch_;
  if (order_epoch_ != epoch)
    order_ = Random(options_.seed, "epoch order", epoch).permutation(landscape_->samples());
  order_epoch_ = epoch;
  const Index place = steps_ % steps_per_epoch_;
  const auto rest = std::span<const Index>(order_).subspan(place * options_.batch_size);
  return place + 1 < steps_per_epoch_ ? rest.first(options_.batch_size) : rest;
}

void Trainer::step() {
  if (diverged_) return;
  const Minibatch batch{next_batch(), Random(options_.seed, "dropout", steps_).bits(), &state_};
  const bool first_order = is_first_order(options_.optimizer.method);
  Value value;
  if (floats_ != nullptr) {
    if (float_point_.empty()) float_point_.assign(point_.begin(), point_.end());
    float_gradient_.resize(float_point_.size());
    value = floats_->float_gradient(float_point_, batch, float_gradient_);
  } else if (first_order || !state_.empty()) {
    value = landscape_->minibatch_gradient(point_, batch, gradient_);
  }
  // The other methods probe the loss, so they get one fixed function of the batch, without dropout.
  LandscapePtr seen = landscape_;
  if (!first_order) {
    if (steps_per_epoch_ > 1) seen = landscape_->on_samples(batch.samples);
    value = seen->gradient(point_, gradient_);
  }

  if (steps_ % steps_per_epoch_ == 0) loss_sum_ = accuracy_sum_ = counted_ = 0;
  const double weight = std::max(value.counted, 1.0);
  loss_sum_ += weight * value.loss;
  accuracy_sum_ += weight * value.accuracy.value_or(std::nan(""));
  counted_ += weight;
  diverged_ = !std::isfinite(value.loss);
  if (diverged_) return;
  if (floats_ != nullptr) {
    optimizer_->step(float_gradient_, float_point_, rate_factor_);
    point_is_stale_ = true;
  } else {
    optimizer_->step({seen, value.loss, gradient_}, point_, rate_factor_);
  }
  ++steps_;
}

const Vector& Trainer::point() const {
  if (point_is_stale_) std::ranges::copy(float_point_, point_.begin());
  point_is_stale_ = false;
  return point_;
}

EpochSummary Trainer::epoch(const std::function<void()>& after_step) {
  do {
    step();
    if (after_step) after_step();
  } while (!diverged_ && steps_ % steps_per_epoch_ != 0);
  return summary();
}

EpochSummary Trainer::summary() const {
  const double accuracy = accuracy_sum_ / counted_;
  return {loss_sum_ / counted_, std::isnan(accuracy) ? std::nullopt : std::optional(accuracy)};
}

double Trainer::rate() const { return optimizer_->rate() * rate_factor_; }

Vector Trainer::snapshot() const {
  const Vector numbers{
      static_cast<double>(steps_), rate_factor_, diverged_ ? 1.0 : 0.0, loss_sum_, accuracy_sum_, counted_};
  return pack_vectors({numbers, point(), state_, optimizer_->snapshot()});
}

void Trainer::restore(ConstSpan snapshot) {
  const std::vector<ConstSpan> parts = packed_parts(snapshot);
  const ConstSpan numbers = parts[0];
  steps_ = static_cast<Index>(numbers[0]);
  rate_factor_ = numbers[1];
  diverged_ = numbers[2] != 0;
  loss_sum_ = numbers[3];
  accuracy_sum_ = numbers[4];
  counted_ = numbers[5];
  point_.assign(parts[1].begin(), parts[1].end());
  point_is_stale_ = false;
  float_point_.clear();
  state_.assign(parts[2].begin(), parts[2].end());
  optimizer_->restore(parts[3]);
}

}  // namespace lossland
