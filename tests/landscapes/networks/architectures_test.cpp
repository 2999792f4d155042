#include "landscapes/networks/model/architectures.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/initialization.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/vectors.hpp"

using namespace lossland;
using namespace lossland::testing;
using Catch::Contains;

namespace {

// Four samples of normal numbers.
Dataset labelled(Shape sample, Array targets = Array({4}, Indices{0, 2, 1, 0})) {
  sample.insert(sample.begin(), 4);
  Doubles values(element_count(sample));
  Random(1, "test").fill_normal(values);
  return {.source = "data.h5",
          .inputs = {{"", column_in_memory(Array(sample, values))}},
          .targets = column_in_memory(std::move(targets))};
}

const Array& tensor(const Model& model, const std::string& name) {
  const auto found = std::find_if(model.tensors.begin(), model.tensors.end(),
                                  [&](const ModelTensor& one) { return one.name == name; });
  REQUIRE(found != model.tensors.end());
  return found->values;
}

double mean_square(const Array& values) {
  const Doubles numbers = values.to_doubles();
  return dot(numbers, numbers) / static_cast<double>(numbers.size());
}

}  // namespace

TEST_CASE("Architectures have their published sizes and PyTorch's names") {
  const auto [name, parameters, example, shape] = GENERATE(table<std::string, Index, std::string, Shape>({
      {"mlp:784-200-200-10", 199'210, "fc1.weight", {200, 784}},
      {"lenet", 44'426, "conv2.weight", {16, 6, 5, 5}},
      {"resnet20", 272'474, "layer2.0.downsample.0.weight", {32, 16, 1, 1}},
      {"resnet56-noskip", 853'018, "layer3.8.bn2.running_var", {64}},
  }));
  const Model model = make_architecture(name, nullptr);
  CHECK(parameter_layout(model).size() == parameters);
  CHECK(tensor(model, example).shape() == shape);
}

TEST_CASE("The data gives the channels and the outputs") {
  const auto [sample, channels] = GENERATE(table<Shape, Index>(
      {{{16, 20}, 1}, {{3, 16, 20}, 3}, {{16, 20, 3}, 3}, {{17, 17, 1}, 1}, {{16, 16, 20}, 20}, {{256}, 1}}));
  const Dataset data = labelled(sample);
  const Model model = make_architecture("lenet", &data);
  CHECK(tensor(model, "conv1.weight").shape() == Shape{6, channels, 5, 5});
  CHECK(tensor(model, "fc3.bias").shape() == Shape{3});
  CHECK(std::isfinite(make_network_landscape(model, data)->value(parameters_of(model)).loss));
}

TEST_CASE("Target values and the loss decide the outputs") {
  const auto outputs = [](const Array& targets, std::optional<LossKind> loss) {
    const Dataset data = labelled({8, 8}, targets);
    return tensor(make_architecture("resnet8", &data, {.loss = loss}), "fc.bias").size();
  };
  CHECK(outputs(Array({4, 5}, Doubles(20)), {}) == 5);
  CHECK(outputs(Array({4}, Doubles{0, 3, 1, 2}), {}) == 1);
  CHECK(outputs(Array({4}, Doubles{0, 3, 1, 2}), LossKind::cross_entropy) == 4);
  CHECK(outputs(Array({4}, Indices{0, 1, 1, 0}), LossKind::binary_cross_entropy) == 1);
  CHECK(outputs(Array({4}, Indices{0, 0, 0, 0}), {}) == 2);
}

TEST_CASE("Bad architectures are refused with the cause") {
  const Dataset small = labelled({8, 8});
  const Dataset flat = labelled({10});
  for (const char* name :
       {"mlp:", "mlp:3", "mlp:3-", "mlp:3--2", "mlp:3-0-2", "mlp:3-x-2", "mlp:99999999999999999999-2"}) {
    CHECK_THROWS_WITH(make_architecture(name, nullptr), Contains("positive widths"));
  }
  CHECK_THROWS_WITH(make_architecture("mlp:60000-60000", nullptr), Contains("narrower"));
  CHECK_THROWS_WITH(make_architecture("resnet18", nullptr), Contains("6n + 2"));
  CHECK_THROWS_WITH(make_architecture("mlp:784-10", &small), Contains("mlp:64-"));
  CHECK_THROWS_WITH(make_architecture("lenet", &small), Contains("16x16"));
  CHECK_THROWS_WITH(make_architecture("lenet", &flat), Contains("takes images"));
  CHECK_THROWS_WITH(make_architecture("lenet", nullptr, {.normalization = "batchnorm"}), Contains("group"));
  CHECK_THROWS_WITH(make_architecture("lenet", nullptr, {.activation = "rely"}), Contains("relu"));
  CHECK_THROWS_WITH(make_architecture("mlp:2-2", nullptr, {.normalization = "instance"}),
                    Contains("positions"));
  CHECK_FALSE(is_architecture("resnet20.onnx"));
}

TEST_CASE("Only normalised layers ignore the scale of their weights") {
  const std::string normalization = GENERATE("none", "batch", "layer", "instance", "group", "weight");
  const Dataset data = labelled({8, 8});
  const Model model =
      make_architecture("resnet8", &data, {.normalization = normalization, .activation = "tanh"});
  const auto landscape = make_network_landscape(
      model, data, {.batch_norm = BatchNormMode::batch, .precision = Precision::float64});
  Doubles point = parameters_of(model).to_doubles();
  const double before = loss_at(*landscape, point);
  const Parameter& first = landscape->layout().tensors().at(normalization == "weight" ? 1 : 0);
  scale(Span(point).subspan(first.offset, first.size()), 3);
  CHECK((loss_at(*landscape, point) == Approx(before).epsilon(1e-4)) == (normalization != "none"));
}

TEST_CASE("Deep networks without normalisation start with outputs of a moderate size") {
  const std::string name = GENERATE("resnet56", "resnet20-noskip");
  const Dataset data = labelled({1, 16, 16});
  const auto outputs = [&](const char* normalization) {
    const Model model = make_architecture(name, &data, {.normalization = normalization});
    return mean_square(predict(model, {data.inputs[0].column->read(Indices{0, 1})}));
  };
  const double plain = outputs("none");
  CHECK(plain > 0.01);
  CHECK(plain < 100);
  CHECK(outputs("weight") == Approx(plain).epsilon(1e-3));
}

TEST_CASE("Fresh weights follow from each tensor's use, whatever its name, axis order and old values") {
  const auto graph = std::make_shared<graph::Graph>();
  Model model{.graph = graph};
  const auto add = [&](const char* name, const Shape& shape, TensorKind kind = TensorKind::parameter) {
    const graph::Tensor node = graph->shared_input(shape);
    model.tensors.push_back({name, Array(shape, std::vector<float>(element_count(shape), 7)), kind, node.id});
    return node;
  };
  graph::Tensor x = graph->sample_input({2});
  model.inputs.push_back({.node = x.id, .integer = true});
  x = graph::take(add("table", {300, 50}), x, 0);
  x = graph::matmul(x, add("inputs first", {50, 200}));
  x = graph::relu(x + add("offset", {200}));
  x = layers::batch_norm(x,
                         {add("gamma", {200}), add("beta", {200}), add("mean", {200}, TensorKind::statistic),
                          add("variance", {200}, TensorKind::statistic)});
  x = layers::standardize(x, {1}, 1e-5) * add("gain", {200});
  x = layers::leaky_relu(x, add("slope", {200})) * add("fixed", {200}, TensorKind::frozen);
  model.output = x.id;

  const Model fresh = reinitialized(model, 1);
  CHECK(mean_square(tensor(fresh, "table")) == Approx(1.0 / 50).epsilon(0.05));
  CHECK(mean_square(tensor(fresh, "inputs first")) == Approx(2.0 / 50).epsilon(0.05));
  const std::vector<std::pair<std::string, double>> constants{{"offset", 0},   {"gamma", 1},    {"beta", 0},
                                                              {"mean", 0},     {"variance", 1}, {"gain", 1},
                                                              {"slope", 0.25}, {"fixed", 7}};
  for (const auto& [name, value] : constants) CHECK(tensor(fresh, name).to_doubles() == Doubles(200, value));
  CHECK((fresh_parameters(model, 1) == fresh_parameters(fresh, 1)));
  CHECK((fresh_parameters(model, 1) != fresh_parameters(model, 2)));
}
