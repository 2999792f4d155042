#include "analysis/training/training.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/packing.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {

Index steps_per_epoch(Index samples, Index batch_size) {
  if (batch_size == 0 || batch_size >= samples) return 1;
  return ceil_div(batch_size > 1 ? samples - 1 : samples, batch_size);
}

Space training_space(const Landscape& landscape, const OptimizerSettings& optimizer) {
  return landscape.space().in(is_first_order(optimizer.method) ? landscape.precision() : Precision::float64);
}

Trainer::Trainer(LandscapePtr landscape, const Vector& start, const TrainingOptions& options)
    : landscape_(std::move(landscape)),
      options_(options),
      steps_per_epoch_(lossland::steps_per_epoch(landscape_->samples(), options.batch_size)),
      point_(training_space(*landscape_, options.optimizer).adopt(start)),
      state_(landscape_->state()) {
  const Method method = options.optimizer.method;
  if (steps_per_epoch_ > 1 && (method == Method::lbfgs || method == Method::perturbed_gd))
    refuse("{} compares losses between steps, so it needs all samples in each; use --batch-size 0",
           name_of(method));
  // Lightly damped, a second-order step would fit each minibatch at the expense of the others.
  if (steps_per_epoch_ > 1 && !options.optimizer.damping) options_.optimizer.damping = 1;
  optimizer_ = make_optimizer(options_.optimizer,
                              {point_.space(), nullptr, options.epochs * steps_per_epoch_, options.seed});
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
  Vector gradient;
  if (first_order || !state_.empty()) {
    value = landscape_->minibatch_gradient(point_, batch, gradient);
  }
  // The other methods probe the loss, so they get one fixed function of the batch, without dropout.
  LandscapePtr seen = landscape_;
  if (!first_order) {
    if (steps_per_epoch_ > 1) seen = landscape_->on_samples(batch.samples);
    value = seen->gradient(point_, gradient);
  }

  if (steps_ % steps_per_epoch_ == 0) loss_sum_ = accuracy_sum_ = counted_ = 0;
  const double weight = std::max(value.counted, 1.0);
  loss_sum_ += weight * value.loss;
  accuracy_sum_ += weight * value.accuracy.value_or(std::nan(""));
  counted_ += weight;
  diverged_ = !std::isfinite(value.loss);
  if (diverged_) return;
  optimizer_->step({seen, value.loss, gradient}, point_, rate_factor_);
  ++steps_;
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

Record Trainer::snapshot() const {
  const Doubles numbers{
      static_cast<double>(steps_), rate_factor_, diverged_ ? 1.0 : 0.0, loss_sum_, accuracy_sum_, counted_};
  Record record = optimizer_->snapshot();
  record.numbers = pack_lists({numbers, state_, record.numbers});
  record.vectors.push_back(point_);
  return record;
}

void Trainer::restore(const Record& snapshot) {
  const std::vector<ConstSpan> parts = packed_parts(snapshot.numbers);
  const ConstSpan numbers = parts[0];
  steps_ = static_cast<Index>(numbers[0]);
  rate_factor_ = numbers[1];
  diverged_ = numbers[2] != 0;
  loss_sum_ = numbers[3];
  accuracy_sum_ = numbers[4];
  counted_ = numbers[5];
  state_.assign(parts[1].begin(), parts[1].end());
  point_ = point_.space().adopt(snapshot.vectors.back());
  optimizer_->restore(
      {{parts[2].begin(), parts[2].end()}, {snapshot.vectors.begin(), snapshot.vectors.end() - 1}});
}

Needs trainer_needs(const Landscape& landscape, const TrainingOptions& options) {
  const Space space = training_space(landscape, options.optimizer);
  const OptimizerMemory optimizer = optimizer_memory(options.optimizer, landscape, space);
  const Index all = landscape.samples(),
              batch = options.batch_size == 0 ? all : std::min(options.batch_size, all);
  const double gradient = space.bytes();
  Needs needs{.result = space.bytes() + optimizer.state};
  needs.runs(landscape, {.kind = all > 0 ? Work::Kind::minibatch : Work::Kind::gradient, .count = batch});
  if (!landscape.state().empty()) needs.suggests("a lower --batch-size", needs.engine);
  needs.calls(optimizer.step, needs.result + gradient + shuffling_bytes(landscape));
  needs.suggests("an --optimizer that keeps less, such as sgd", optimizer.state);
  return needs;
}

}  // namespace lossland
