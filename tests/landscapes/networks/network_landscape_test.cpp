#include "landscapes/networks/network_landscape.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "tests/support/vectors.hpp"

using namespace lossland;
using namespace lossland::testing;
using Catch::Contains;
using graph::Tensor;

namespace {

const NetworkOptions kWide{.precision = Precision::float64};

Doubles normal_vector(Index size, std::uint64_t seed, double deviation = 1) {
  Doubles values(size);
  Random(seed, "network test").fill_normal(values);
  scale(values, deviation);
  return values;
}

Dataset dataset(const Array& inputs, const Array& targets) {
  return {"data.h5", {{"", column_in_memory(inputs)}}, column_in_memory(targets)};
}

Dataset seeded_data(const Shape& shape) {
  Indices labels = index_range(shape[0]);
  for (Index& label : labels) label %= 3;
  return dataset(Array(shape, normal_vector(element_count(shape), 1)), Array({shape[0]}, labels));
}

// head(input * w) with w = 1.
Model tiny_model(
    const Shape& shape, const std::function<Tensor(Tensor)>& head = [](Tensor x) { return x; }) {
  const auto graph = std::make_shared<graph::Graph>();
  const Tensor x = graph->sample_input(shape), w = graph->shared_input({1});
  return {graph, {{"x", x.id}}, {{"w", Array({1}, Doubles{1}), TensorKind::parameter, w.id}}, head(x * w).id};
}

Value value_of(const Model& model, const Dataset& data, std::optional<LossKind> loss = {}) {
  return make_network_landscape(model, data, {.loss = loss, .precision = Precision::float64})
      ->value(parameters_of(model));
}

double distance(ConstSpan a, ConstSpan b) { return norm(moved(a, -1, b)) / norm(b); }

auto close_to(double value) { return Approx(value).epsilon(1e-11); }

}  // namespace

TEST_CASE("losses have their closed forms") {
  const Array logits({2, 2}, Doubles{0, std::log(3), 1000, 0}), labels({2}, Indices{1, 1});
  const double expected = (std::log(4.0 / 3) + 1000) / 2;
  const auto softmax = [](Tensor x) { return layers::softmax(x, 0); };
  for (const Model& model : {tiny_model({2}), tiny_model({2}, softmax),
                             tiny_model({2}, [&](Tensor x) { return log(softmax(x)); })}) {
    for (const Array& targets :
         {labels, labels.reshaped({2, 1}).as(Dtype::float32), Array({2, 2}, Indices{0, 1, 0, 1})}) {
      const Value value = value_of(model, dataset(logits, targets));
      CHECK(value.loss == close_to(expected));
      CHECK(value.accuracy == 0.5);
      CHECK(value.standard_error == close_to(1000 - expected));
    }
  }
  const Dataset soft = dataset(logits, Array({2, 2}, Doubles{0.5, 0.5, 1, 0}));
  CHECK(value_of(tiny_model({2}), soft, LossKind::cross_entropy).loss == close_to(std::log(16.0 / 3) / 4));
  CHECK(value_of(tiny_model({2}), soft).loss ==
        close_to((0.25 + std::pow(std::log(3) - 0.5, 2) + 999.0 * 999) / 4));
  const Dataset binary = dataset(Array({2, 1}, Doubles{std::log(3), -1000}), labels);
  CHECK(value_of(tiny_model({1}, graph::sigmoid), binary).loss == close_to(expected));
  CHECK(value_of(tiny_model({1}), binary, LossKind::binary_cross_entropy).accuracy == 0.5);
}

TEST_CASE("a per-token loss is the mean over the tokens that count") {
  const Array logits({2, 3, 2}, Doubles{0, 0, 5, 5, 9, 1, 0, std::log(3), 7, 2, 2, 7});
  const Value value =
      value_of(tiny_model({3, 2}), dataset(logits, Array({2, 3}, Indices{0, 1, -100, 1, -100, -100})));
  CHECK(value.loss == close_to((2 * std::log(2) + std::log(4.0 / 3)) / 3));
  CHECK(value.accuracy == close_to(2.0 / 3));
  CHECK((value.samples == 2 && value.counted == 3));
}

TEST_CASE("where both axes of the output could hold the classes, the last layer decides") {
  using graph::transpose;
  const auto identity = [](Tensor x) { return x.graph->constant(Array({2, 2}, Doubles{1, 0, 0, 1})); };
  const auto pointwise = [&](Tensor x) {
    return layers::convolution(reshape(x, {1, 2, 2}), reshape(identity(x), {2, 2, 1}), {}) + 1.0;
  };
  const std::vector<std::pair<bool, std::function<Tensor(Tensor)>>> heads = {
      {true, pointwise},
      {true, [](Tensor x) { return layers::log_softmax(x, 0); }},
      {true,
       [&](Tensor x) {
         return transpose(matmul(transpose(x, {1, 0}), identity(x)), {1, 0});
       }},
      {false, [&](Tensor x) { return matmul(x, identity(x)); }},
      {false, [](Tensor x) { return layers::softmax(x, 1); }},
      {false, [&](Tensor x) {
         return transpose(pointwise(transpose(x, {1, 0})), {0, 2, 1});
       }}};
  const Dataset data = dataset(Array({1, 2, 2}, Doubles{0, std::log(3), 0, 0}), Array({1, 2}, Indices{1, 1}));
  for (const auto& [classes_first, head] : heads) {
    CHECK(value_of(tiny_model({2, 2}, head), data).loss ==
          close_to((std::log(2) + std::log(classes_first ? 4 : 4.0 / 3)) / 2));
  }
}

TEST_CASE("one-hot targets may have their classes at the other end than the output") {
  const Array first({1, 2, 3}, Indices{1, 0, 0, 0, 1, 1}), last({1, 3, 2}, Indices{1, 0, 0, 1, 0, 1});
  const double expected = std::log(1 + std::exp(-1));
  CHECK(value_of(tiny_model({2, 3}), dataset(first, last)).loss == close_to(expected));
  CHECK(value_of(tiny_model({3, 2}), dataset(last, first)).loss == close_to(expected));
}

TEST_CASE("samples are scaled, normalised by channel and transposed to the model's input") {
  Model model = tiny_model({2, 1, 3});
  model.preprocessing = {.mean = {0.2, 0.4}, .std = {0.5}};
  const Array pixels({1, 1, 3, 2}, std::vector<std::uint8_t>{0, 51, 102, 153, 204, 255});
  CHECK(value_of(model, dataset(pixels, Array({1, 6}, Doubles{-0.4, 0.4, 1.2, -0.4, 0.4, 1.2}))).loss <
        1e-28);
}

TEST_CASE("data that does not fit is refused, with its source and the cause") {
  const Array inputs({1, 2}, Doubles{0, 1}), label({1}, Indices{1});
  const auto refused = [](const Model& model, const Dataset& data, const std::string& cause) {
    CHECK_THROWS_WITH(value_of(model, data), Contains("data.h5") && Contains(cause));
  };
  refused(tiny_model({3}), dataset(inputs, label), "shape");
  refused(tiny_model({2, 6}), dataset(Array({1, 3, 4}, Doubles(12)), label), "shape");
  refused(tiny_model({2}), dataset(inputs, Array({1}, Indices{2})), "out of range");
  refused(tiny_model({2}), dataset(inputs, Array({1}, Indices{-100})), "ignore");
  refused(tiny_model({2}), dataset(inputs, Array({2}, Indices{0, 1})), "2 targets");
  refused(tiny_model({2}), dataset(inputs, Array({1, 2}, Indices{1, 1})), "sum to 1");
  refused(tiny_model({2}), dataset(Array({1, 2}, Doubles{0, NAN}), label), "NaN");
  refused(tiny_model({2}), dataset(inputs, Array({1, 2}, Doubles{INFINITY, 0})), "finite");
  refused(tiny_model({1}), dataset(Array({1, 1}, Doubles{0}), Array({1}, Indices{2})), "--loss");
}

TEST_CASE("a sample count that fills no tile gives the exact mean") {
  const Dataset data = seeded_data({131, 5});
  const Model model = make_architecture("mlp:5-7-3", &data);
  const auto landscape = make_network_landscape(model, data, kWide);
  const Doubles point = parameters_of(model).to_doubles(), vector = normal_vector(landscape->size(), 2);
  double loss = 0;
  Doubles gradient(point.size()), fisher(point.size());
  for (Index sample = 0; sample < 131; ++sample) {
    Vector found;
    loss += landscape->on_samples({&sample, 1})->gradient(host_vector(point), found).loss / 131;
    const Doubles own = found.to_doubles();
    add_scaled(gradient, 1.0 / 131, own);
    add_scaled(fisher, dot(own, vector) / 131, own);
  }
  CHECK(loss_at(*landscape, point) == close_to(loss));
  CHECK(distance(gradient_of(*landscape, point), gradient) < 1e-13);
  CHECK(distance(product_of(*landscape, point, Matrix::empirical_fisher, vector), fisher) < 1e-13);
}

TEST_CASE("gradient, Hessian, plane and subset agree with the loss in each BatchNorm mode") {
  const Dataset data = seeded_data({13, 8, 8});
  const Model model = make_architecture("resnet8", &data, {.activation = "gelu"});
  const auto mode = GENERATE(BatchNormMode::stored, BatchNormMode::batch);
  const auto whole = make_network_landscape(
      model, data,
      {.weight_decay = 0.01, .batch_norm = mode, .batch_norm_samples = 6, .precision = Precision::float64});
  const Doubles full = moved(parameters_of(model).to_doubles(), 1, normal_vector(whole->size(), 3, 0.02));
  const Indices some = {0, 1, 3, 5};
  for (const bool part : {false, true}) {
    const LandscapePtr landscape = part ? whole->restricted(some, host_vector(full)) : whole;
    const Doubles point = part ? select_tensors(whole->layout(), some, host_vector(full)).to_doubles() : full;
    const Doubles v = normal_vector(landscape->size(), 4, 0.01),
                  u = normal_vector(landscape->size(), 5, 0.01);
    constexpr double kStep = 1e-5;
    const Doubles ahead = moved(point, kStep, v), behind = moved(point, -kStep, v);
    CHECK(loss_at(*landscape, point) == close_to(loss_at(*whole, full)));
    CHECK(dot(gradient_of(*landscape, point), v) ==
          Approx((loss_at(*landscape, ahead) - loss_at(*landscape, behind)) / (2 * kStep)).epsilon(1e-6));
    Doubles bend = moved(gradient_of(*landscape, ahead), -1, gradient_of(*landscape, behind));
    scale(bend, 0.5 / kStep);
    CHECK(distance(product_of(*landscape, point, Matrix::hessian, v), bend) < 1e-6);
    CHECK(plane_through(*landscape, point, {v, u})->values(Doubles{0, 0, 0.7, -2})[1].loss ==
          close_to(loss_at(*landscape, moved(moved(point, 0.7, v), -2, u))));
  }
}

TEST_CASE("a plane with its first layer hoisted gives the loss at each point, whatever the memory") {
  const Dataset data = seeded_data({70, 60});
  const Model model = make_architecture("mlp:60-9-3", &data);
  const Doubles point = parameters_of(model).to_doubles(), v = normal_vector(std::ssize(point), 4, 0.1),
                u = normal_vector(std::ssize(point), 5, 0.1);
  const auto kept = make_network_landscape(model, data),
             recomputed = make_network_landscape(model, data, {.memory = 0});
  const double loss = plane_through(*kept, point, {v, u})->values(Doubles{1, 1, 0.7, -2})[1].loss;
  CHECK(loss == Approx(loss_at(*kept->in_precision(Precision::float64), moved(moved(point, 0.7, v), -2, u)))
                    .epsilon(1e-6));
  CHECK(loss == plane_through(*recomputed, point, {v, u})->values(Doubles{0.7, -2})[0].loss);
}

TEST_CASE("Gauss-Newton is the Hessian of a linear model, without weight decay") {
  const Dataset data = seeded_data({20, 4});
  const Model model = make_architecture("mlp:4-3", &data);
  const auto landscape =
      make_network_landscape(model, data, {.weight_decay = 0.5, .precision = Precision::float64});
  const Doubles point = parameters_of(model).to_doubles(), v = normal_vector(landscape->size(), 4);
  CHECK(distance(moved(product_of(*landscape, point, Matrix::gauss_newton, v), 0.5, v),
                 product_of(*landscape, point, Matrix::hessian, v)) < 1e-13);
}

TEST_CASE("BatchNorm's statistics are those of the batch") {
  const auto graph = std::make_shared<graph::Graph>();
  const Tensor x = graph->sample_input({1}), w = graph->shared_input({1}), mean = graph->shared_input({1}),
               variance = graph->shared_input({1});
  const Tensor y =
      layers::batch_norm(x, {.scale = w, .mean = mean, .variance = variance, .axis = 0, .epsilon = 0});
  const Array one({1}, Doubles{1});
  const Model model{graph,
                    {{"x", x.id}},
                    {{"w", one, TensorKind::parameter, w.id},
                     {"mean", one, TensorKind::statistic, mean.id},
                     {"variance", one, TensorKind::statistic, variance.id}},
                    y.id};
  // Mean 3, variance 14/3, unbiased 7.
  const Dataset data = dataset(Array({3, 1}, Doubles{1, 2, 6}), Array({3, 1}, Doubles(3)));
  const auto in_mode = [&](BatchNormMode mode) {
    return make_network_landscape(model, data, {.batch_norm = mode, .precision = Precision::float64});
  };
  const Vector point = host_vector(Doubles{1});
  CHECK(in_mode(BatchNormMode::stored)->value(point).loss == close_to(26.0 / 3));
  CHECK(in_mode(BatchNormMode::batch)->value(point).loss == close_to(1));
  CHECK(in_mode(BatchNormMode::recompute)->value(point).loss == close_to(2.0 / 3));
  State state = {1, 1};
  Vector gradient;
  CHECK(in_mode(BatchNormMode::stored)
            ->minibatch_gradient(point, {Indices{0, 1, 2}, 0, &state}, gradient)
            .loss == close_to(1));
  CHECK(distance(state, Doubles{1.2, 1.6}) < 1e-14);
}

TEST_CASE("dropout acts only in training, and keeps the mean") {
  const Model model = tiny_model({4000}, [](Tensor x) { return mean(layers::dropout(x, 0.25), {0}, true); });
  const auto landscape = make_network_landscape(
      model, dataset(Array({1, 4000}, Doubles(4000, 1)), Array({1, 1}, Doubles{0})), kWide);
  Vector gradient;
  const auto training = [&](std::uint64_t seed) {
    return landscape->minibatch_gradient(host_vector(Doubles{1}), {Indices{0}, seed}, gradient).loss;
  };
  CHECK(loss_at(*landscape, Doubles{1}) == close_to(1));
  CHECK(training(1) == Approx(1).margin(0.06));
  CHECK(training(1) != training(2));
}

TEST_CASE("a black image leaves ReLU exactly at its kink in a convolution that could use Winograd's method") {
  const auto graph = std::make_shared<graph::Graph>();
  const Tensor x = graph->sample_input({1, 24, 8, 8}), w = graph->shared_input({24, 24, 3, 3});
  const Tensor y = relu(layers::convolution(x, w, {.pad_before = {1, 1}, .pad_after = {1, 1}}));
  const Model model{graph,
                    {{"x", x.id}},
                    {{"w", Array(w.shape(), normal_vector(w.size(), 1)), TensorKind::parameter, w.id}},
                    y.id};
  // Only the first row is lit. The second layer of a real network sees such tiles at the edge of a figure.
  Doubles image = normal_vector(x.size(), 2);
  for (Index i = 0; i < x.size(); ++i) image[i] *= i % 64 < 8 ? 1 : 0;
  Doubles far_targets(y.size());
  for (Index i = 0; i < y.size(); ++i) far_targets[i] = i % 64 >= 16 ? 1e6 : 0;
  const auto gradient_for = [&](const Doubles& targets) {
    return gradient_of(
        *make_network_landscape(model, dataset(Array(x.shape(), image), Array(y.shape(), targets))),
        parameters_of(model));
  };
  CHECK(gradient_for(far_targets) == gradient_for(Doubles(y.size())));
}

TEST_CASE("network results are bit-identical on 1, 2 and 5 threads") {
  const auto [name, samples] = GENERATE(std::pair("lenet", 77), std::pair("resnet8", 21));
  const Dataset data = seeded_data({samples, 20, 20});
  const Model model = make_architecture(name, &data);
  const Doubles point = parameters_of(model).to_doubles(), v = normal_vector(std::ssize(point), 4, 0.01);
  std::vector<std::vector<Doubles>> results;
  for (const int threads : {1, 2, 5}) {
    with_threads(threads, [&] {
      const auto landscape = make_network_landscape(model, data);
      Vector training;
      landscape->minibatch_gradient(host_vector(point), {index_range(data.samples())}, training);
      results.push_back({gradient_of(*landscape, point),
                         product_of(*landscape, point, Matrix::hessian, v),
                         training.to_doubles(),
                         {plane_through(*landscape, point, {v})->values(Doubles{1, 2, 3})[2].loss}});
    });
  }
  CHECK((results[0] == results[1] && results[0] == results[2]));
}
