#include <atomic>
#include <catch2/catch.hpp>
#include <thread>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "landscapes/float_products.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;

namespace {

Vector normal_vector(Index size, std::uint64_t seed) {
  Vector values(size);
  Random(seed, "memory test").fill_normal(values);
  return values;
}

Dataset seeded_data(const Shape& shape) {
  Indices labels = index_range(shape[0]);
  for (Index& label : labels) label %= 3;
  return {"data",
          {{"", column_in_memory(Array(shape, normal_vector(element_count(shape), 1)))}},
          column_in_memory(Array({shape[0]}, labels))};
}

}  // namespace

TEST_CASE("loans share what is offered, and give it back") {
  CHECK(Loan(1'000'000, 1'000'000).count() == 1'000'000);
  const SpareMemory spare(100, 0);
  {
    const Loan first(30, 2), second(15, 5, 10);
    CHECK(first.count() == 2);
    CHECK(second.count() == 2);
    CHECK(Loan(11, 1).count() == 0);
    const SpareMemory more(5, 0);
    CHECK(Loan(11, 3).count() == 1);
  }
  Loan replaced(50, 1);
  replaced = Loan(10, 1);
  CHECK(unlent_memory() == 90);
}

TEST_CASE("no more tasks run at once than there is memory for") {
  const SpareMemory spare(150, 100);
  std::atomic<int> running = 0, done = 0, too_many = 0;
  with_threads(6, [&] {
    parallel_tasks(40, [&](Index /*task*/) {
      if (++running > 2) ++too_many;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --running;
      ++done;
    });
  });
  CHECK(done == 40);
  CHECK(too_many == 0);
}

TEST_CASE("gradients, products and planes are the same with any spare memory") {
  const auto [name, shape, mode] = GENERATE(table<std::string, Shape, BatchNormMode>({
      {"mlp:40-64-3", {700, 40}, BatchNormMode::stored},
      {"resnet8", {40, 3, 8, 8}, BatchNormMode::stored},
      {"resnet8", {40, 3, 8, 8}, BatchNormMode::batch},
  }));
  const Dataset data = seeded_data(shape);
  const Model model = make_architecture(name, &data);
  const auto landscape = make_network_landscape(model, data, {.batch_norm = mode, .batch_norm_samples = 16});
  const Vector point = parameters_of(model), vectors = normal_vector(3 * landscape->size(), 2);
  const auto results = [&] {
    Vector all(4 * point.size());
    landscape->gradient(point, Span(all).first(point.size()));
    landscape->curvature(point, Matrix::hessian)->multiply(vectors, Span(all).last(vectors.size()));
    const auto line = landscape->plane(point, {ConstSpan(vectors).first(point.size())});
    for (const Value& value : line->values(Vector{-0.01, 0, 0.01})) all.push_back(value.loss);
    return all;
  };
  const Vector unlimited = results();
  for (const Index bytes : {0, 300'000, 4'000'000}) {
    const SpareMemory spare(bytes, 0);
    with_threads(3, [&] { CHECK(results() == unlimited); });
    CHECK(unlent_memory() == bytes);
  }
}

TEST_CASE("products of floats are those of doubles") {
  const Dataset data = seeded_data({50, 10});
  const Model model = make_architecture("mlp:10-8-3", &data);
  const auto landscape = make_network_landscape(model, data, {.weight_decay = 0.25});
  const auto hessian = landscape->curvature(parameters_of(model), Matrix::hessian);
  const Vector drawn = normal_vector(hessian->size(), 3);
  const std::vector<float> vector(drawn.begin(), drawn.end());
  std::vector<float> product(vector.size());
  Vector expected(vector.size());
  float_products_of(*hessian)->multiply_floats(vector, product);
  hessian->multiply(drawn, expected);
  CHECK(norm(moved(expected, -1, Vector(product.begin(), product.end()))) < 1e-6 * norm(expected));
  const auto wide = landscape->in_precision(Precision::float64);
  CHECK(float_products_of(*wide->curvature(parameters_of(model), Matrix::hessian)) == nullptr);
}

TEST_CASE("a model shares its arrays with the same model, and with no other") {
  const Model model = make_architecture("mlp:600-500-3", nullptr);
  Vector point = parameters_of(model);
  const auto shares = [&](Index tensor) {
    return with_parameters(model, point).tensors[tensor].values.bytes().data() ==
           model.tensors[tensor].values.bytes().data();
  };
  CHECK(shares(0));
  point[model.tensors[0].values.size() - 1] += 1;
  CHECK(!shares(0));
  CHECK(shares(1));
}
