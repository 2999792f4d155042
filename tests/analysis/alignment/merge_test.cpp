#include "analysis/alignment/merge.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "analysis/alignment/repair.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;

namespace {

constexpr Index kSamples = 96;

Array random_inputs(Shape shape) {
  shape.insert(shape.begin(), kSamples);
  Doubles values(element_count(shape));
  Random(0, "inputs").fill_normal(values);
  return {shape, values};
}

Dataset dataset_of(const Array& inputs) {
  return {
      "inputs", {{"", column_in_memory(inputs)}}, column_in_memory(Array({kSamples}, Indices(kSamples, 1)))};
}

// A fresh model has equal biases and scales, which would hide a mistake in their correction.
Model noisy(const char* name, const Dataset& data, const char* normalization, std::uint64_t seed) {
  const Model model = make_architecture(name, &data, {normalization, "", {}, seed});
  const Vector point = parameters_of(model, Precision::float64);
  return with_parameters(model, moved(point, 0.1, point.space().random({seed, "noise"})));
}

// The mean and the standard deviation of each channel of a node, computed here from its values.
std::pair<Doubles, Doubles> channel_moments(Model model, graph::NodeId node, const Array& inputs) {
  model.output = node;
  const Array values = predict(model, {inputs}, Precision::float64);
  const Index channels = values.shape()[2], positions = values.size() / kSamples / channels;
  Doubles mean(channels), deviation(channels);
  for (Index i = 0; i < values.size(); ++i)
    mean[i / positions % channels] += values[i] / (kSamples * positions);
  for (Index i = 0; i < values.size(); ++i)
    deviation[i / positions % channels] +=
        std::pow(values[i] - mean[i / positions % channels], 2) / (kSamples * positions);
  for (double& value : deviation) value = std::sqrt(value);
  return {mean, deviation};
}

}  // namespace

TEST_CASE("Repair gives every layer's units the weighted mean of the models' means and deviations") {
  const auto [name, normalization] = GENERATE(table<const char*, const char*>({{"mlp:256-12-12-12-2", "none"},
                                                                               {"mlp:256-12-12-2", "layer"},
                                                                               {"lenet", "none"},
                                                                               {"lenet", "weight"},
                                                                               {"lenet", "group"}}));
  CAPTURE(name, normalization);
  const Array inputs = random_inputs({1, 16, 16});
  const Dataset data = dataset_of(inputs);
  const std::vector<Model> models{noisy(name, data, normalization, 1), noisy(name, data, normalization, 2)};
  const Doubles shares{0.3, 0.7};
  const Model mixed = with_parameters(
      models[0], combination(shares, std::vector{parameters_of(models[0], Precision::float64),
                                                 parameters_of(models[1], Precision::float64)}));
  const Probe probe(mixed, data, index_range(kSamples), host_backend(), Precision::float64);
  const Model repaired = Repair(models, probe)(mixed, shares);

  // Each layer ends by adding a bias or a shift.
  const graph::Graph& graph = *mixed.graph;
  Index checked = 0;
  for (graph::NodeId id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    if (node.op != graph::Op::add || !node.per_sample || graph[node.operands[1]].per_sample ||
        graph[node.operands[1]].op == graph::Op::fill)
      continue;
    const auto a = channel_moments(models[0], id, inputs), b = channel_moments(models[1], id, inputs);
    const auto [mean, deviation] = channel_moments(repaired, id, inputs);
    for (std::size_t unit = 0; unit < mean.size(); ++unit) {
      CHECK(mean[unit] == Approx(0.3 * a.first[unit] + 0.7 * b.first[unit]).margin(1e-8));
      CHECK(deviation[unit] == Approx(0.3 * a.second[unit] + 0.7 * b.second[unit]).margin(1e-8));
    }
    ++checked;
  }
  CHECK(checked >= 4);
}

TEST_CASE("Repair leaves each of the models as it is") {
  const char* normalization = GENERATE("none", "batch");
  const Dataset data = dataset_of(random_inputs({1, 8, 8}));
  const std::vector<Model> models{noisy("resnet8", data, normalization, 1),
                                  noisy("resnet8", data, normalization, 2)};
  const Repair repair(models,
                      Probe(models[0], data, index_range(kSamples), host_backend(), Precision::float64));
  CHECK(repair.layers() == 10);
  const Vector point = parameters_of(models[1], Precision::float64);
  CHECK(norm(moved(parameters_of(repair(models[1], Doubles{0, 1}), Precision::float64), -1, point)) <
        1e-10 * norm(point));
}

TEST_CASE("Merging a model with shuffled copies of itself gives that model") {
  const Model model = make_architecture("mlp:5-9-7-3", nullptr, {.seed = 1});
  const Symmetry symmetry = symmetry_of(model);
  Random random(0, "orders");
  const auto shuffled = [&] {
    return reordered(model, symmetry, {random.permutation(9), random.permutation(7)});
  };
  const Probe probe(model, 0, host_backend());
  Runner runner;
  const std::vector<MergeStage> stages =
      merge({model, shuffled(), shuffled()}, {"b", "c"}, &probe, {}, runner);
  const auto distance = [&](const MergeStage& stage) {
    return norm(moved(parameters_of(stage.model), -1, parameters_of(model)));
  };
  REQUIRE(stages.size() == 2);
  CHECK(distance(stages.front()) > 1);
  CHECK(distance(stages.back()) == 0);
}
