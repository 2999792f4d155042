#include "analysis/dimension/run.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/optimizers/minimize.hpp"
#include "analysis/training/training.hpp"

namespace lossland {
namespace {

constexpr Index kUsualFormulaSteps = 10'000;
constexpr Index kFormulaCurvePoints = 200;
constexpr double kSlowdown = 0.25;
constexpr Index kTrialSteps = 200;
constexpr double kTrialFactor = 3;
constexpr Index kMostTrialMoves = 8;

struct Checkpoint {
  Vector point;
  State state;
  Value value;
};

double accuracy_error(const Value& value) {
  const double accuracy = value.accuracy.value_or(0);
  return std::sqrt(accuracy * (1 - accuracy) / std::max(value.counted, 1.0));
}

RunResult scored(const RunLandscapes& landscapes, Vector point, State state) {
  const Value value = landscapes.scoring->with_state(state)->value(point);
  const double loss = landscapes.scoring->samples() > 0 ? value.data_loss : value.loss;
  Doubles losses, accuracies;
  for (const LandscapePtr& group : landscapes.groups) {
    const Value part = group->with_state(state)->value(point);
    losses.push_back(part.counted > 0 ? part.data_loss : kNotMeasured);
    accuracies.push_back(part.counted > 0 ? part.accuracy.value_or(kNotMeasured) : kNotMeasured);
  }
  return {.status = std::isfinite(loss) ? RunStatus::converged : RunStatus::diverged,
          .loss = loss,
          .loss_error = value.standard_error,
          .accuracy = value.accuracy.value_or(kNotMeasured),
          .accuracy_error = accuracy_error(value),
          .group_losses = std::move(losses),
          .group_accuracies = std::move(accuracies),
          .point = std::move(point),
          .state = std::move(state)};
}

// Tells progress on the validation samples from creep and noise.
class Progress {
 public:
  explicit Progress(const Value& start)
      : first_loss_(start.data_loss), loss_(start.data_loss), accuracy_(start.accuracy.value_or(0)) {}

  // Gains too small to count add up until they do.
  bool made_by(const Value& value) {
    const double fallen = first_loss_ - value.data_loss;
    // On separable classes the loss falls by a steady share for ever.
    const double floor = value.accuracy ? 1e-3 : 1e-3 * fallen;
    const bool lower = loss_ - value.data_loss > 0.01 * std::min(std::abs(value.data_loss), fallen) + floor &&
                       value.data_loss < loss_;
    const bool higher = value.accuracy && *value.accuracy > accuracy_ + 0.002;
    if (lower || higher) {
      loss_ = std::min(loss_, value.data_loss);
      accuracy_ = std::max(accuracy_, value.accuracy.value_or(0));
    }
    return lower || higher;
  }

  // A lower rate must be given time while it recovers, even if an earlier check was luckier.
  void measure_from(const Value& value) {
    loss_ = value.data_loss;
    accuracy_ = value.accuracy.value_or(0);
  }

  // Too high a rate often leaves a loss that is huge but finite.
  bool exploded(const Value& value, double training_loss) const {
    const double limit = 10 * std::abs(first_loss_) + (value.accuracy ? 1 : 0);
    return !std::isfinite(value.data_loss) || (value.data_loss > limit && training_loss > limit);
  }

 private:
  double first_loss_;
  double loss_;
  double accuracy_;
};

// A trainer that stops at checks.
class CheckedTrainer {
 public:
  CheckedTrainer(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options, double lr)
      : validation_(landscapes.validation),
        tick_(start.tick),
        trainer_(landscapes.training, start.point, training_options(options, lr, start.seed)) {
    check_steps_ = std::clamp(trainer_.steps_per_epoch(), kLeastCheckSteps, kMostCheckSteps);
    total_steps_ =
        options.epochs ? *options.epochs * trainer_.steps_per_epoch() : kUsualChecks * check_steps_;
  }

  Trainer& trainer() { return trainer_; }
  Index total_steps() const { return total_steps_; }
  Index usual_patience() const { return std::max(kLeastPatience, ceil_div(kPatienceSteps, check_steps_)); }
  Index next_check_steps() const {
    // What is left joins the last check rather than making a short one, which would show no progress.
    const Index left = total_steps_ - trainer_.steps();
    return left < 2 * check_steps_ ? left : check_steps_;
  }

  // The mean of the iterates.
  Vector advance(Index steps) {
    Vector mean = trainer_.point().space().in(Precision::float64).zeros();
    for (Index step = 0; step < steps && !trainer_.diverged(); ++step) {
      tick_();
      trainer_.step();
      add_scaled(mean, 1 / static_cast<double>(steps), trainer_.point());
    }
    return mean.in(trainer_.point().precision());
  }

  Checkpoint check(Vector point) const {
    Value value{.data_loss = kNotMeasured};
    if (!trainer_.diverged()) value = validation_->with_state(trainer_.state())->value(point);
    return {std::move(point), trainer_.state(), value};
  }

 private:
  static TrainingOptions training_options(const RunOptions& options, double lr, std::uint64_t seed) {
    TrainingOptions training{options.optimizer, options.epochs.value_or(kUsualChecks), options.batch_size,
                             seed};
    training.optimizer.lr = lr;
    return training;
  }

  LandscapePtr validation_;
  std::function<void()> tick_;
  Trainer trainer_;
  Index check_steps_ = 0;
  Index total_steps_ = 0;
};

// With `surely`, the lead must exceed the standard error, if that is known.
bool is_better(const Value& a, const Value& b, bool by_accuracy, bool surely) {
  if (by_accuracy) return a.accuracy.value_or(0) - (surely ? accuracy_error(a) : 0) > b.accuracy.value_or(0);
  return a.data_loss + (surely ? std::fmax(a.standard_error, 0) : 0) < b.data_loss;
}

RunResult minimize_run(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options) {
  Minimized minimized = minimize(
      landscapes.training, start.point,
      {.max_steps = options.epochs.value_or(kUsualFormulaSteps), .after_step = [&](Index) { start.tick(); }});
  RunResult result = scored(landscapes, std::move(minimized.point), {});
  if (!minimized.converged && result.status != RunStatus::diverged)
    result.status = RunStatus::still_improving;
  const Index count = std::ssize(minimized.losses);
  const Index stride = ceil_div(count, kFormulaCurvePoints);
  for (Index step = 0; step < count; ++step) {
    if (step % stride != 0 && step != count - 1) continue;
    result.curve.push_back({.epoch = static_cast<double>(step), .training_loss = minimized.losses[step]});
  }
  return result;
}

}  // namespace

Record RunResult::packed() const {
  Doubles numbers{static_cast<double>(status),
                  loss,
                  loss_error,
                  accuracy,
                  accuracy_error,
                  static_cast<double>(curve.size()),
                  static_cast<double>(group_losses.size())};
  for (const RunCheck& check : curve) {
    numbers.insert(numbers.end(), {check.epoch, check.lr, check.training_loss, check.validation_loss,
                                   check.validation_accuracy});
  }
  for (const Doubles* part : {&group_losses, &group_accuracies, &state})
    numbers.insert(numbers.end(), part->begin(), part->end());
  return {numbers, {point}};
}

RunResult RunResult::unpacked(const Record& record, const Backend& backend) {
  const Doubles& numbers = record.numbers;
  auto next = numbers.begin();
  RunResult result{static_cast<RunStatus>(static_cast<int>(*next++)), *next++, *next++, *next++, *next++};
  result.curve.resize(static_cast<std::size_t>(*next++));
  const auto groups = static_cast<Index>(*next++);
  for (RunCheck& check : result.curve) check = {*next++, *next++, *next++, *next++, *next++};
  result.group_losses.assign(next, next + groups);
  result.group_accuracies.assign(next + groups, next + 2 * groups);
  result.point = record.vector(0, backend);
  result.state.assign(next + 2 * groups, numbers.end());
  return result;
}

RunResult untrained_run(const RunLandscapes& landscapes, const Vector& point) {
  return scored(landscapes, point, landscapes.training->state());
}

RunResult train_run(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options,
                    double lr, bool by_accuracy) {
  if (landscapes.training->samples() == 0) return minimize_run(landscapes, start, options);
  CheckedTrainer run(landscapes, start, options, lr);
  Trainer& trainer = run.trainer();
  const Index patience = options.patience.value_or(run.usual_patience());
  const bool adaptive = patience > 0;
  Checkpoint last = run.check(trainer.point());
  Progress progress(last.value);
  std::optional<Checkpoint> best;
  std::vector<RunCheck> curve;
  const auto record = [&](double rate, double training_loss) {
    curve.push_back({static_cast<double>(trainer.steps()) / static_cast<double>(trainer.steps_per_epoch()),
                     rate, training_loss, last.value.data_loss, last.value.accuracy.value_or(kNotMeasured)});
  };
  record(lr, kNotMeasured);

  Index idle_checks = 0;
  bool worth_slowing = true;
  bool improving = true;
  while (run.next_check_steps() > 0 && std::isfinite(last.value.data_loss)) {
    const double rate = trainer.rate();
    const Vector mean = run.advance(run.next_check_steps());
    last = run.check(adaptive ? mean : trainer.point());
    record(rate, trainer.summary().loss);
    if (adaptive && (!best || is_better(last.value, best->value, by_accuracy, false))) best = last;
    improving = progress.made_by(last.value);
    worth_slowing |= improving;
    idle_checks = improving ? 0 : idle_checks + 1;
    if (!adaptive || idle_checks < patience) continue;
    if (!worth_slowing) break;
    trainer.scale_rate(kSlowdown);
    progress.measure_from(last.value);
    worth_slowing = false;
    idle_checks = 0;
  }

  if (progress.exploded(last.value, curve.back().training_loss)) {
    return {.status = RunStatus::diverged, .curve = std::move(curve), .point = trainer.point()};
  }
  // The best of many checks is partly luck, so it must be clearly ahead of the best-trained one.
  if (best && is_better(best->value, last.value, by_accuracy, true)) last = std::move(*best);
  RunResult result = scored(landscapes, std::move(last.point), std::move(last.state));
  if (improving && result.status != RunStatus::diverged) result.status = RunStatus::still_improving;
  result.curve = std::move(curve);
  return result;
}

double try_rates(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options,
                 double guess) {
  const auto loss_at = [&](double lr) {
    CheckedTrainer run(landscapes, start, options, lr);
    const Index steps = std::clamp<Index>(run.total_steps() / 4, 4, kTrialSteps);
    run.advance(steps / 2);
    const double loss = run.check(run.advance(steps - steps / 2)).value.data_loss;
    return std::isfinite(loss) ? loss : std::numeric_limits<double>::infinity();
  };
  double rate = guess;
  double lowest = loss_at(rate);
  for (const double factor : {1 / kTrialFactor, kTrialFactor}) {
    for (Index move = 0; move < kMostTrialMoves; ++move) {
      const double loss = loss_at(rate * factor);
      if (loss >= lowest && (std::isfinite(lowest) || factor > 1)) break;
      lowest = loss;
      rate *= factor;
    }
    if (rate != guess) break;
  }
  return rate;
}

}  // namespace lossland
