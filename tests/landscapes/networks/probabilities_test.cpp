#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;
using Catch::Contains;
using graph::Tensor;
using layers::softmax;

namespace {

using Head = std::function<Tensor(Tensor)>;

// head(input * w), with a weight for each input.
Model model_of(const Shape& shape, const Head& head) {
  const auto graph = std::make_shared<graph::Graph>();
  const Tensor x = graph->sample_input(shape), w = graph->shared_input(shape);
  const Array ones(shape, Doubles(element_count(shape), 1));
  return {graph, {{"x", x.id}}, {{"w", ones, TensorKind::parameter, w.id}}, head(x * w).id};
}

auto landscape_of(const Model& model, const Array& inputs, const Array& targets,
                  std::optional<LossKind> loss = {}, Precision precision = Precision::float64) {
  const Dataset data{"data.h5", {{"", column_in_memory(inputs)}}, column_in_memory(targets)};
  return make_network_landscape(model, data, {.loss = loss, .precision = precision});
}

Tensor row(Tensor x, Index index) { return reshape(slice(x, 0, index, 1), {-1}); }
Tensor first(Tensor x) { return slice(row(x, 0), 0, 0, 1); }

// Each takes logits of shape (2, 3), and gives either three probabilities that sum to 1 or a single one.
const std::vector<std::pair<std::string, Head>> kHeads = {
    {"indexed softmax", [](Tensor z) { return row(softmax(z, 1), 1); }},
    {"permuted softmax",
     [](Tensor z) {
       return slice(transpose(softmax(z, 1), {1, 0}), 1, 0, 1);
     }},
    {"reordered classes",
     [](Tensor z) {
       return take(softmax(row(z, 0), 0), z.graph->constant(Array({3}, Indices{2, 0, 1})), 0);
     }},
    {"mean of softmaxes", [](Tensor z) { return mean(softmax(z, 1), {0}); }},
    {"ensemble", [](Tensor z) { return softmax(row(z, 0), 0) * 0.25 + softmax(row(z, 1), 0) * 0.75; }},
    {"stacked ensemble",
     [](Tensor z) {
       const Tensor a = softmax(slice(z, 0, 0, 1), 1), b = softmax(slice(z, 0, 1, 1), 1);
       return mean(graph::concatenate({a, b}, 0), {0});
     }},
    {"mixture of experts", [](Tensor z) { return sum(softmax(z, 1) * softmax(slice(z, 1, 0, 1), 0), {0}); }},
    {"exp of log-softmax", [](Tensor z) { return exp(layers::log_softmax(row(z, 0), 0)); }},
    {"indexed sigmoid", [](Tensor z) { return first(sigmoid(z)); }},
    {"one class of a softmax", [](Tensor z) { return first(softmax(z, 1)); }},
    {"mean of sigmoids",
     [](Tensor z) {
       return mean(sigmoid(z), {0, 1});
     }},
    {"complement", [](Tensor z) { return 1.0 - sigmoid(first(z)); }},
    {"clipped sigmoid", [](Tensor z) { return layers::clip(sigmoid(first(z)), 1e-7, 1 - 1e-7); }},
    {"largest sigmoid",
     [](Tensor z) {
       return reduce_max(sigmoid(z), {0, 1});
     }},
};

}  // namespace

TEST_CASE("the loss of probabilities is their negative log-likelihood, however they were rearranged") {
  constexpr Index kSamples = 6;
  Doubles logits(kSamples * 6), direction(6);
  Random(1, "logits").fill_normal(logits);
  Random(1, "direction").fill_normal(direction);
  const Array inputs({kSamples, 2, 3}, logits);
  const Indices labels = {0, 1, 1, 0, 1, 0};
  for (const auto& [name, head] : kHeads) {
    INFO(name);
    const Model model = model_of({2, 3}, head);
    const auto likelihood = [&](double step) {
      const Vector weights = moved(parameters_of(model), step, host_vector(direction));
      const Array p = predict(with_parameters(model, weights), {inputs}, Precision::float64);
      double loss = 0;
      for (Index i = 0; i < kSamples; ++i)
        loss -= std::log(p.size() > kSamples ? p[3 * i + labels[i]] : labels[i] == 1 ? p[i] : 1 - p[i]);
      return loss / kSamples;
    };
    const auto landscape = landscape_of(model, inputs, Array({kSamples}, labels));
    Vector gradient;
    CHECK(landscape->gradient(parameters_of(model), gradient).loss == Approx(likelihood(0)).epsilon(1e-12));
    const Vector product =
        *landscape->curvature(parameters_of(model), Matrix::hessian) * host_vector(direction);
    const double h = 1e-4, above = likelihood(h), below = likelihood(-h);
    CHECK(dot(gradient.to_doubles(), direction) == Approx((above - below) / (2 * h)).epsilon(1e-6));
    CHECK(dot(product.to_doubles(), direction) ==
          Approx((above - 2 * likelihood(0) + below) / (h * h)).epsilon(1e-4));
  }
}

TEST_CASE("probabilities that round to 0 or 1 keep their loss") {
  const Array inputs({1, 2}, Doubles{300, 500}), zero({1}, Indices{0});
  const auto loss_of = [&](const Head& head) {
    const Model model = model_of({2}, head);
    return landscape_of(model, inputs, zero, {}, Precision::float32)->value(parameters_of(model)).loss;
  };
  const auto both = [](Tensor z) {
    const Tensor p = sigmoid(slice(z, 0, 0, 1));
    return graph::concatenate({1.0 - p, p}, 0);
  };
  CHECK(loss_of(both) == Approx(300));
  CHECK(loss_of([](Tensor z) { return mean(sigmoid(z), {0}); }) == Approx(300 + std::log(2)));
  CHECK(loss_of([](Tensor z) { return slice(softmax(z, 0), 0, 1, 1); }) == Approx(200));
  CHECK(loss_of([](Tensor z) { return (softmax(z, 0) + softmax(z * 2.0, 0)) / 2.0; }) ==
        Approx(200 + std::log(2)));
}

TEST_CASE("a sigmoid that is scaled beyond 1 gives logits") {
  const Model model = model_of({2}, [](Tensor z) { return 10.0 * sigmoid(z); });
  const auto landscape = landscape_of(model, Array({1, 2}, Doubles{0, 1000}), Array({1}, Indices{0}));
  CHECK(landscape->value(parameters_of(model)).loss == Approx(std::log(1 + std::exp(5))));
}

TEST_CASE("a class axis that nothing in the model shows is refused") {
  const Model model = model_of({2, 2}, [](Tensor z) { return z; });
  CHECK_THROWS_WITH(landscape_of(model, Array({1, 2, 2}, Doubles(4)), Array({1, 2}, Indices{0, 1})),
                    Contains("class axis is ambiguous"));
}
