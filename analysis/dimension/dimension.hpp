#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/dimension/constant_predictor.hpp"
#include "analysis/dimension/run.hpp"
#include "analysis/dimension/search.hpp"
#include "analysis/needs.hpp"
#include "analysis/runner.hpp"
#include "landscapes/wrappers/subspace.hpp"

// The intrinsic dimension (Li et al. 2018): the smallest d for which training only z in w = w0 + P z, with P
// a random matrix of d columns, reaches a share of what direct training does.
namespace lossland {

struct StartingPoint {
  Vector point;
  State state;
};

struct DimensionTask {
  LandscapePtr landscape;
  // The same function on the samples that give the score. By default a seeded tenth of the landscape's.
  LandscapePtr held_out;
  // Where every run starts. Without it, each seed starts from fresh().
  std::optional<StartingPoint> start;
  // May be empty if there is a start. Called concurrently.
  std::function<StartingPoint(std::uint64_t seed)> fresh;
  // Optional. Scores the best constant prediction on some samples of `held_out`, or else of `landscape`.
  std::function<ConstantScore(std::span<const Index> samples)> best_constant;
};

// accuracy: held-out accuracy. gain: its share of the way from d = 0 to the baseline. loss: the same share of
// the held-out loss, which is also the gain where there is no accuracy. likelihood: exp(-loss).
// Where a constant prediction would come near the pass mark, gain and loss start from it instead of from d =
// 0, and gain replaces accuracy as the default.
enum class Score { accuracy, gain, loss, likelihood };

struct DimensionOptions {
  // Empty for a search. Dimension 0 is always scored.
  Indices dimensions;
  // Where a search gives up; by default SubspaceLimits::most_practical.
  std::optional<Index> most;
  Index seeds = 3;
  std::uint64_t seed = 0;
  ProjectionKind projection = ProjectionKind::fastfood;
  // By default: likelihood without samples, loss without accuracy, gain from a given start, else accuracy.
  std::optional<Score> score;
  double threshold = 0.9;
  // An accuracy, a loss or a likelihood, as the score needs. By default that of direct training; 1 for
  // likelihood.
  std::optional<double> baseline;
  // Of the subspace runs and of direct training. By default from short trials, one for each doubling of d.
  std::optional<double> lr;
  std::optional<double> baseline_lr;
  RunOptions training;
  // Bytes; limits how many runs go side by side, and changes no result.
  Index memory = Index{4} << 30;
};

struct DimensionRun {
  // The landscape's size for direct training.
  Index dimension = 0;
  std::uint64_t seed = 0;
  double score = kNotMeasured;
  // Its point is z. Runs at dimension 0 and direct ones keep none.
  RunResult result;
};

// Means over the seeds whose runs did not diverge.
struct DimensionLevel {
  Index dimension = 0;
  double score = 0;
  double score_error = kNotMeasured;
  double loss = 0;
  double accuracy = 0;
  std::vector<DimensionRun> runs;

  Index count(RunStatus status) const;
};

struct DimensionResult {
  Score score = Score::accuracy;
  // Ascending, from dimension 0.
  std::vector<DimensionLevel> levels;
  // Has no runs if its score was given.
  DimensionLevel baseline;
  // The score to reach.
  double target = 0;
  // The first level that reaches it.
  std::optional<Index> d90;
  std::optional<DimensionInterval> interval;
  bool from_fresh_weights = false;
  // Set if the baseline improved on the given start by less than a standard error, so that fresh weights were
  // measured instead: the accuracy or loss of that start, and the baseline's.
  std::optional<std::pair<double, double>> already_solved;
  // The accuracy or loss of the best constant prediction, if scores are the share of the way from there.
  std::optional<double> constant;
  // What the best constant prediction achieves, if the baseline is no better. The dimensions that were asked
  // for are then scored, but none is d90.
  std::optional<double> unbeaten_constant;
  // Whether the runs that decide d90 ended well. Reaching a limit on epochs that the caller set is no
  // failure.
  bool converged = false;
  Index training_samples = 0;
  Index validation_samples = 0;
  Index scoring_samples = 0;
};

// `so_far` is called after each round. Refuses a task that direct training does not improve from fresh
// weights either, where the score is a share of that improvement.
DimensionResult measure_dimension(const DimensionTask& task, const DimensionOptions& options, Runner& runner,
                                  const std::function<void(const DimensionResult&)>& so_far = {});

// The run with the highest score at d90, which must exist. It passes, since some run scores at least the
// mean.
const DimensionRun& best_run_at_d90(const DimensionResult& result);

// The weights and statistics that a run of `result` was scored at.
StartingPoint solution_of(const DimensionTask& task, const DimensionOptions& options,
                          const DimensionResult& result, const DimensionRun& run);

Needs dimension_needs(const DimensionTask& task, const DimensionOptions& options);

}  // namespace lossland
