#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "analysis/optimizers/settings.hpp"
#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"

// One run of training, in a subspace or directly.
namespace lossland {

inline constexpr double kNotMeasured = std::numeric_limits<double>::quiet_NaN();

enum class RunStatus { converged, still_improving, diverged };

// A point of a run's curve. For a formula, `epoch` counts steps and only the training loss is measured.
struct RunCheck {
  double epoch = 0;
  double lr = kNotMeasured;
  double training_loss = kNotMeasured;
  double validation_loss = kNotMeasured;
  double validation_accuracy = kNotMeasured;
};

struct RunResult {
  RunStatus status = RunStatus::converged;
  // On the samples that give the score.
  double loss = kNotMeasured;
  double loss_error = kNotMeasured;
  double accuracy = kNotMeasured;
  double accuracy_error = kNotMeasured;
  // The loss and the accuracy on each of RunLandscapes::groups.
  Doubles group_losses;
  Doubles group_accuracies;
  std::vector<RunCheck> curve;
  // What was scored.
  Vector point;
  State state;

  // As a unit of work returns it.
  Record packed() const;
  static RunResult unpacked(const Record& record, const Backend& backend);
};

// One function on three disjoint sets of samples. Without samples, the three are the same.
struct RunLandscapes {
  LandscapePtr training;
  // Chooses the learning rate and when to stop.
  LandscapePtr validation;
  LandscapePtr scoring;
  // Random, equal parts of `scoring`. Their spread gives the sampling error of a difference between runs.
  std::vector<LandscapePtr> groups;
};

// A run is checked once per epoch, within these bounds on the steps. What is checked is the mean of the
// iterates since the last check, which shows progress that minibatch noise would hide.
inline constexpr Index kLeastCheckSteps = 100, kMostCheckSteps = 500;
// The default length of a run, and the checks and steps that the default patience covers at least.
inline constexpr Index kUsualChecks = 100, kLeastPatience = 2, kPatienceSteps = 400;

struct RunOptions {
  // Adam by default. `lr` is not used.
  OptimizerSettings optimizer{.method = Method::adam, .label = "adam"};
  // The most that it trains. For a formula, these are steps of L-BFGS.
  std::optional<Index> epochs;
  // After this many checks without progress the rate is quartered; when that brings none, the run ends.
  // With 0 it runs all its epochs, and the last iterate is checked and scored.
  std::optional<Index> patience;
  Index batch_size = 128;
};

struct RunStart {
  Vector point;
  std::uint64_t seed = 0;
  // Called at every step; may throw to interrupt.
  std::function<void()> tick = [] {};
};

// The point itself, scored.
RunResult untrained_run(const RunLandscapes& landscapes, const Vector& point);

// `by_accuracy` says whether accuracy or loss decides that an earlier check was better than the last.
// A landscape without samples is minimised by L-BFGS, whatever the optimiser and rate.
RunResult train_run(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options,
                    double lr, bool by_accuracy);

// The rate guess * 3^k that has the lowest validation loss after a short run, found by climbing from k = 0.
double try_rates(const RunLandscapes& landscapes, const RunStart& start, const RunOptions& options,
                 double guess);

}  // namespace lossland
