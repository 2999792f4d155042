#include <catch2/catch.hpp>
#include <cmath>

#include "analysis/dimension/dimension.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/model/initialization.hpp"

using namespace lossland;

namespace {

ConstantScore score_of(const Array& targets, const Task& task) {
  return best_constant(*column_in_memory(targets), index_range(targets.shape()[0]), task);
}

// A linear model on 20 normal inputs, whose target is a function of their standardised sum.
template <class Target>
DimensionTask task_with(const Target& target, const std::string& architecture) {
  const auto data = [&](Index samples, std::uint64_t number) {
    Doubles inputs(samples * 20), totals(samples);
    Random(number, "test").fill_normal(inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) totals[i / 20] += inputs[i] / std::sqrt(20);
    for (double& total : totals) total = target(total);
    return Dataset{.inputs = {{"", column_in_memory(Array({samples, 20}, inputs))}},
                   .targets = column_in_memory(Array({samples, 1}, totals))};
  };
  const Model model = make_architecture(architecture, nullptr);
  const Dataset test = data(1000, 1);
  const auto scoring = make_network_landscape(model, test);
  return {
      .landscape = make_network_landscape(model, data(1000, 0)),
      .held_out = scoring,
      .fresh =
          [model](std::uint64_t number) {
            return StartingPoint{host_vector(fresh_parameters(model, number))};
          },
      .best_constant =
          [=](std::span<const Index> rows) { return best_constant(*test.targets, rows, scoring->task()); }};
}

DimensionResult measured(const DimensionTask& task, const DimensionOptions& options) {
  Runner runner;
  return measure_dimension(task, options, runner);
}

}  // namespace

TEST_CASE("The best constant prediction has its closed form for each kind of target") {
  const double entropy = -0.75 * std::log(0.75) - 0.25 * std::log(0.25);
  const Task classes{.loss = LossKind::cross_entropy, .classes = 3};
  for (const Array& targets :
       {Array({4}, Indices{2, 2, 0, 2}), Array({2, 3}, Indices{2, -100, 2, 0, 2, -100}),
        Array({4, 3}, Doubles{0, 0, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1}),
        Array({1, 3, 4}, Doubles{0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 0, 1})}) {
    CHECK(score_of(targets, classes).accuracy == 0.75);
    CHECK(score_of(targets, classes).loss == Approx(entropy));
  }
  const ConstantScore flags =
      score_of(Array({4, 2}, Doubles{1, 0, 1, 0, 1, 0, 0, 0}), {LossKind::binary_cross_entropy, 2});
  CHECK(flags.accuracy == Approx(0.875));
  CHECK(flags.loss == Approx(entropy / 2));
  const ConstantScore values = score_of(Array({2, 2}, Doubles{1e9 - 1, 0, 1e9 + 1, 6}), {LossKind::mse});
  CHECK(values.loss == 5);
  CHECK(std::isnan(values.accuracy));
}

TEST_CASE("Unbalanced classes do not pass with a constant prediction") {
  const DimensionTask task = task_with([](double sum) { return sum > 1.4 ? 1 : 0; }, "mlp:20-2");
  DimensionOptions options{.dimensions = {12, 42}, .seeds = 2};
  const DimensionResult result = measured(task, options);
  CHECK(result.score == Score::gain);
  CHECK(result.constant.value() == Approx(0.919).margin(0.02));
  CHECK(result.levels[1].score < 0.5);
  CHECK(result.levels[2].score > 0.7);

  options.score = Score::accuracy;
  CHECK_FALSE(measured(task, options).constant);
  CHECK_THROWS_WITH(measured(task, {.baseline = 0.85}), Catch::Contains("constant prediction"));
}

TEST_CASE("Balanced classes keep their accuracy as the score") {
  const DimensionResult result = measured(task_with([](double sum) { return sum > 0 ? 1 : 0; }, "mlp:20-2"),
                                          {.dimensions = {4}, .seeds = 1});
  CHECK((result.score == Score::accuracy && !result.constant));
}

TEST_CASE("Removing the offset of a regression's targets earns nothing") {
  const DimensionResult result = measured(task_with([](double sum) { return sum + 10; }, "mlp:20-1"),
                                          {.dimensions = {21}, .seeds = 1, .baseline = 0});
  CHECK(result.constant.value() == Approx(1).epsilon(0.15));
  CHECK(result.levels.back().score == Approx(1 - result.levels.back().loss / *result.constant));
}

TEST_CASE("The interval includes the sampling error of the scored samples") {
  // All seeds agree, and each group leads or trails by 0.1, which leaves a doubt of 3.18 * 0.058 = 0.18.
  DimensionCurve curve{.baseline = {1}, .seeds = 2};
  for (const auto& [dimension, score] : {std::pair(0, 0.0), {10, 0.7}, {20, 0.8}, {30, 1.0}, {40, 1.1}})
    curve.runs[dimension] = {score, score};
  CHECK((crossing_interval(curve).low == 21 && crossing_interval(curve).high == 30));
  for (const auto& [dimension, runs] : curve.runs)
    curve.groups[dimension] = {runs[0] - 0.1, runs[0] - 0.1, runs[0] + 0.1, runs[0] + 0.1};
  CHECK((crossing_interval(curve).low == 11 && crossing_interval(curve).high == 40));
}
