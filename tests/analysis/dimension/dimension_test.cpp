#include "analysis/dimension/dimension.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/model/initialization.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;
using Catch::Contains;

namespace {

constexpr Index kFeatures = 20;

enum class Targets { sum, sign, opposite_sign };

// Normal inputs, with the sum of each or its sign as the target.
Dataset sums(Targets kind, Index samples, std::uint64_t seed) {
  Doubles inputs(samples * kFeatures), totals(samples);
  Random(seed, "test").fill_normal(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) totals[i / kFeatures] += inputs[i];
  Indices labels;
  for (const double total : totals) labels.push_back((total > 0) == (kind == Targets::sign) ? 1 : 0);
  return {.inputs = {{"", column_in_memory(Array({samples, kFeatures}, inputs))}},
          .targets = column_in_memory(kind == Targets::sum ? Array({samples, 1}, totals)
                                                           : Array({samples}, labels))};
}

DimensionTask linear_task(Targets kind) {
  const Model model = make_architecture(kind == Targets::sum ? "mlp:20-1" : "mlp:20-2", nullptr);
  return {.landscape = make_network_landscape(model, sums(kind, 600, 1)),
          .held_out = make_network_landscape(model, sums(kind, 400, 2)),
          .fresh = [model](std::uint64_t seed) {
            return StartingPoint{host_vector(fresh_parameters(model, seed))};
          }};
}

// The weights that classify Targets::sign without error.
StartingPoint perfect_classifier() {
  Doubles point(2 * kFeatures + 2);
  std::fill_n(point.begin() + kFeatures, kFeatures, 1);
  return {host_vector(point)};
}

DimensionResult measured(const DimensionTask& task, DimensionOptions options) {
  Runner runner;
  options.training.batch_size = 32;
  return measure_dimension(task, options, runner);
}

DimensionResult of_formula(const std::string& formula, const DimensionOptions& options = {}) {
  const LandscapePtr landscape = make_function_landscape(make_function(formula));
  return measured({.landscape = landscape, .start = StartingPoint{landscape->space().zeros()}}, options);
}

}  // namespace

TEST_CASE("Ten constraints on a thousand variables take ten dimensions") {
  const auto projection = GENERATE(ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse);
  const DimensionResult result = of_formula("group-sums", {.projection = projection});
  CHECK(result.d90 == 10);
  CHECK(result.interval.value().high == 10);
  CHECK(result.levels.front().loss == Approx(385));
}

TEST_CASE("A formula that cannot reach the baseline has no d90, and one without a floor diverges") {
  const DimensionResult raised = of_formula("1 + (x1 - 1)^2 + (x2 + x3)^2");
  CHECK_FALSE(raised.d90);
  CHECK(raised.levels.back().dimension == 3);
  CHECK(raised.levels.back().score == Approx(std::exp(-1)));
  const DimensionResult falling = of_formula("1 + x1 + x2", {.dimensions = {1}});
  CHECK(falling.levels.back().runs.front().result.status == RunStatus::diverged);
  CHECK_FALSE(falling.d90);
}

TEST_CASE("Linear regression in a subspace removes the share of the loss that the dimension predicts") {
  // With isotropic inputs the loss is the squared distance to the solution, of which d of 21 random
  // directions remove d / 21 on average.
  const DimensionResult result = measured(linear_task(Targets::sum), {.dimensions = {7, 14, 21}, .seeds = 8});
  CHECK(result.score == Score::loss);
  CHECK(result.baseline.loss < 1e-2);
  for (const DimensionLevel& level : result.levels) {
    CHECK(level.score == Approx(static_cast<double>(level.dimension) / 21).margin(0.12));
  }
  CHECK(result.d90 == 21);
}

TEST_CASE("Results do not depend on threads, and the scored samples steer no run") {
  DimensionTask task = linear_task(Targets::sign);
  const DimensionOptions options{.dimensions = {5}, .seeds = 2};
  const auto last_run = [&] { return measured(task, options).levels.back().runs.back(); };
  const DimensionRun expected = last_run();
  for (const int threads : {1, 5}) {
    with_threads(threads, [&] { CHECK(last_run().score == expected.score); });
  }
  const StartingPoint solution = solution_of(task, options, {.from_fresh_weights = true}, expected);
  CHECK(task.held_out->value(solution.point).accuracy == expected.score);

  task.held_out = linear_task(Targets::opposite_sign).held_out;
  const DimensionRun opposite = last_run();
  CHECK(opposite.result.point.to_doubles() == expected.result.point.to_doubles());
  CHECK(opposite.score == Approx(1 - expected.score));
}

TEST_CASE("Without held-out data a tenth is set aside, and patience 0 runs exactly the epochs") {
  DimensionTask task = linear_task(Targets::sign);
  task.held_out = nullptr;
  const DimensionResult result = measured(
      task,
      {.dimensions = {30}, .seeds = 1, .baseline = 1, .lr = 0.01, .training = {.epochs = 15, .patience = 0}});
  CHECK(result.training_samples == 480);
  CHECK(result.validation_samples == 60);
  CHECK(result.scoring_samples == 60);
  const RunResult& run = result.levels.back().runs.front().result;
  CHECK(run.curve.back().epoch == 15);
  CHECK(run.curve.back().lr == 0.01);
  CHECK(run.status == RunStatus::still_improving);
}

TEST_CASE("A diverged run has no score") {
  const DimensionResult result = measured(
      linear_task(Targets::sum), {.dimensions = {21}, .baseline = 0, .lr = 1e9, .training = {.epochs = 2}});
  CHECK(result.levels.back().runs.front().result.status == RunStatus::diverged);
  CHECK(std::isnan(result.levels.back().score));
  CHECK_FALSE(result.d90);
}

TEST_CASE("A given start is scored by its gain, or replaced if it already solves the task") {
  const Targets targets = GENERATE(Targets::sign, Targets::opposite_sign);
  const bool solved = targets == Targets::sign;
  DimensionTask task = linear_task(targets);
  task.start = perfect_classifier();
  const DimensionResult result = measured(task, {.dimensions = {42}, .seeds = 1});
  CHECK(result.already_solved.has_value() == solved);
  CHECK(result.from_fresh_weights == solved);
  CHECK(result.score == (solved ? Score::accuracy : Score::gain));
  CHECK(result.d90 == 42);
}

TEST_CASE("Settings that cannot be measured are refused") {
  const DimensionTask task = linear_task(Targets::sign);
  CHECK_THROWS_WITH(measured(task, {.dimensions = {43}}), Contains("42 parameters"));
  CHECK_THROWS_WITH(measured(task, {.dimensions = {1}, .projection = ProjectionKind::structure_aware}),
                    Contains("at least 2"));
  CHECK_THROWS_WITH(measured(task, {.baseline = 98}), Contains("fraction"));
  CHECK_THROWS_WITH(measured(linear_task(Targets::sum), {.score = Score::accuracy}), Contains("no accuracy"));
  CHECK_THROWS_WITH(measured(linear_task(Targets::sum), {.baseline = 1e6}), Contains("no better"));
  CHECK_THROWS_WITH(
      measured({.landscape = task.landscape->on_samples(Indices{1, 2}), .fresh = task.fresh}, {}),
      Contains("too few"));
}
