#include <atomic>
#include <catch2/catch.hpp>
#include <thread>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/vectors.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Doubles normal_vector(Index size, std::uint64_t seed) {
  Doubles values(size);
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
  const Index size = landscape->size();
  const Vector point = parameters_of(model), drawn = host_vector(normal_vector(3 * size, 2));
  const std::vector vectors = {drawn.part(0, size), drawn.part(size, size), drawn.part(2 * size, size)};
  const auto results = [&] {
    Doubles all = gradient_of(*landscape, point);
    for (const Vector& product : landscape->curvature(point, Matrix::hessian)->multiply(vectors))
      std::ranges::copy(product.to_doubles(), std::back_inserter(all));
    const auto line = landscape->plane(point, std::span(vectors).first(1));
    for (const Value& value : line->values(Doubles{-0.01, 0, 0.01})) all.push_back(value.loss);
    return all;
  };
  const Doubles unlimited = results();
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
  const Doubles drawn = normal_vector(hessian->size(), 3);
  const Vector narrow = *hessian * hessian->space().upload(drawn);
  const Doubles expected = product(*hessian, drawn);
  CHECK(narrow.precision() == Precision::float32);
  CHECK(norm(moved(expected, -1, narrow.to_doubles())) < 1e-6 * norm(expected));
  const auto wide = landscape->in_precision(Precision::float64);
  CHECK((*wide->curvature(parameters_of(model), Matrix::hessian) * narrow).precision() == Precision::float64);
}

TEST_CASE("a model at another point shares the point's numbers, and keeps them when the point changes") {
  const Model model = make_architecture("mlp:600-500-3", nullptr);
  Vector point = parameters_of(model);
  const Model there = with_parameters(model, point);
  const auto shares = [&](Index tensor) {
    const Vector part = select_tensors(parameter_layout(model), Indices{tensor}, point);
    return there.tensors[tensor].values.bytes().data() == part.download().bytes().data();
  };
  CHECK((shares(0) && shares(1)));
  scale(point, 2);
  CHECK(!shares(0));
  CHECK((there.tensors[0].values.to_doubles() == model.tensors[0].values.to_doubles()));
}
