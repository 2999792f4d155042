#include "landscapes/wrappers/subspace.hpp"

#include <sys/resource.h>

#include <bit>
#include <catch2/catch.hpp>
#include <cmath>
#include <ctime>

#include "landscapes/backends/cpu/kernels/hadamard.hpp"
#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/vectors.hpp"
// After landscapes/backends/cpu/kernels/targets.hpp.
#include <hwy/targets.h>

using namespace lossland;
using namespace lossland::testing;

namespace {

constexpr auto kDouble = Precision::float64;
constexpr auto kFloat = Precision::float32;

Doubles normal_vector(Index size, std::uint64_t seed) {
  Doubles values(size);
  Random(seed, "test").fill_normal(values);
  return values;
}

double distance(ConstSpan a, ConstSpan b) { return norm(moved(a, -1, b)); }

std::unique_ptr<Projection> make(ProjectionKind kind, Index rows, Index columns, std::uint64_t seed,
                                 Index cache_bytes = kProjectionCacheBytes) {
  return host_backend().projection({kind, rows, columns, seed, cache_bytes});
}

Doubles lifted(const Projection& projection, Index rows, ConstSpan z, Precision precision = kDouble) {
  const Doubles out = projection.lift(z, {}, precision).to_doubles();
  REQUIRE(std::ssize(out) == rows);
  return out;
}

Doubles pulled(const Projection& projection, Index columns, ConstSpan g, Precision precision = kDouble) {
  const Doubles out = projection.adjoint(host_vector(g).in(precision));
  REQUIRE(std::ssize(out) == columns);
  return out;
}

Doubles column_of(const Projection& projection, Index rows, Index columns, Index column) {
  Doubles z(columns);
  z[column] = 1;
  return lifted(projection, rows, z);
}

template <class Body>
void on_each_target(const Body& body) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    INFO(hwy::TargetName(target));
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

const auto kLinearKinds = {ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse};

}  // namespace

TEMPLATE_TEST_CASE("The Hadamard transform follows its definition", "", float, double) {
  const Index size = GENERATE(1, 2, 4, 8, 16, 32, 128, 4096, 8192, 16384, 1 << 17);
  const Index ways = std::min<Index>(size, GENERATE(1, 2, 16));
  // Small whole numbers, so that every sum is exact.
  Random random(size, "test");
  std::vector<TestType> input(size);
  for (TestType& x : input) x = static_cast<TestType>(random.below(15) - 7);
  on_each_target([&] {
    std::vector<TestType> output = input;
    cpu::hadamard(std::span(output), ways);
    for (int probe = 0; probe < 8; ++probe) {
      const Index at = random.below(size);
      double expected = 0;
      for (Index j = at % ways; j < size; j += ways) {
        expected +=
            std::popcount(static_cast<std::uint64_t>(at / ways & j / ways)) % 2 == 0 ? input[j] : -input[j];
      }
      REQUIRE(output[at] == expected);
    }
  });
}

TEST_CASE("Projections have exact adjoints, and are the same in each precision and on each target") {
  const ProjectionKind kind = GENERATE(values(kLinearKinds));
  const auto sizes = GENERATE(table<Index, Index>(
      {{1, 1}, {3, 2}, {7, 7}, {100, 1}, {257, 257}, {1000, 10}, {1025, 1025}, {5003, 300}, {70001, 37}}));
  const Index rows = std::get<0>(sizes), columns = std::get<1>(sizes);
  CAPTURE(kind, rows, columns);
  const auto projection = make(kind, rows, columns, 5);
  const Doubles z = normal_vector(columns, 1), g = normal_vector(rows, 2);
  const Doubles pz = lifted(*projection, rows, z), ptg = pulled(*projection, columns, g);
  REQUIRE(norm(pz) > 0);
  CHECK(std::abs(dot(pz, g) - dot(z, ptg)) <= 1e-13 * norm(pz) * norm(g));
  on_each_target([&] {
    for (const Precision precision : {kFloat, kDouble}) {
      const double tolerance = precision == kFloat ? 1e-5 : 1e-13;
      const Doubles from_origin = projection->lift(z, host_vector(g), precision).to_doubles();
      CHECK(distance(from_origin, moved(pz, 1, g)) <= tolerance * norm(pz) + 1e-15 * norm(g));
      CHECK(distance(pulled(*projection, columns, g, precision), ptg) <= tolerance * norm(ptg));
    }
  });
}

TEST_CASE("Over seeds, columns have squared norm 1 and are orthogonal") {
  const ProjectionKind kind = GENERATE(values(kLinearKinds));
  const auto [rows, columns] =
      GENERATE(table<Index, Index>({{1, 1}, {5, 5}, {77, 1}, {300, 300}, {4500, 21}}));
  CAPTURE(kind, rows, columns);
  const int seeds = rows < 100 ? 2000 : 100;
  Doubles squares, products;
  for (int seed = 0; seed < seeds; ++seed) {
    const auto projection = make(kind, rows, columns, seed);
    const Doubles last = column_of(*projection, rows, columns, columns - 1);
    squares.push_back(dot(last, last) - 1);
    if (columns > 1) products.push_back(dot(last, column_of(*projection, rows, columns, 0)));
  }
  for (const Doubles& errors : {squares, products}) {
    // Within four standard errors of 0.
    CHECK(std::abs(dot(errors, Doubles(errors.size(), 1))) <= 4 * norm(errors));
  }
}

TEST_CASE("With d = D a projection reaches every point") {
  const ProjectionKind kind = GENERATE(values(kLinearKinds));
  const Index size = GENERATE(2, 3, 33, 70);
  CAPTURE(kind, size);
  const auto projection = make(kind, size, size, 3);
  // Gram-Schmidt leaves something of each column.
  std::vector<Doubles> basis;
  for (Index j = 0; j < size; ++j) {
    Doubles column = column_of(*projection, size, size, j);
    for (const Doubles& unit : basis) add_scaled(column, -dot(unit, column), unit);
    REQUIRE(norm(column) > 1e-6);
    scale(column, 1 / norm(column));
    basis.push_back(column);
  }
}

TEST_CASE("A projection depends on its seed, but not on threads, caching or further columns") {
  constexpr Index kRows = 150'001, kColumns = 40;
  const ProjectionKind kind = GENERATE(values(kLinearKinds));
  const Doubles z = normal_vector(kColumns, 1), g = normal_vector(kRows, 2);
  const auto products = [&](const std::unique_ptr<Projection>& projection) {
    return std::pair(lifted(*projection, kRows, z, kFloat), pulled(*projection, kColumns, g, kFloat));
  };
  const auto expected = products(make(kind, kRows, kColumns, 9));
  for (const int threads : {1, 5}) {
    with_threads(threads, [&] { CHECK((products(make(kind, kRows, kColumns, 9)) == expected)); });
  }
  CHECK((products(make(kind, kRows, kColumns, 10)) != expected));
  if (kind == ProjectionKind::dense) CHECK((products(make(kind, kRows, kColumns, 9, 1 << 16)) == expected));
  if (kind == ProjectionKind::sparse) CHECK((products(make(kind, kRows, kColumns, 9, 1 << 12)) == expected));
  Doubles longer = z;
  longer.resize(kColumns + 3);
  CHECK((lifted(*make(kind, kRows, kColumns + 3, 9), kRows, longer, kFloat) == expected.first));
}

TEST_CASE("A structure-aware subspace scales each layer's step, and counts the scales") {
  const Layout layout({{"a.weight", {4, 5}}, {"b.weight", {9}}, {"a.bias", {4}}});
  const Doubles origin = normal_vector(layout.size(), 1);
  const Subspace aware(layout, host_vector(origin), ProjectionKind::structure_aware, 5, 7);
  const Doubles step =
      lifted(*make(ProjectionKind::fastfood, layout.size(), 3, 7), layout.size(), Doubles{1, 2, 3});
  const Doubles point = aware.lift(Doubles{1, 2, 3, 0.5, -3}, kDouble).to_doubles();
  for (Index i = 0; i < layout.size(); ++i) {
    CHECK(point[i] == Approx(origin[i] + (i >= 20 && i < 29 ? -2 : 1.5) * step[i]));
  }
  CHECK_THROWS_AS(Subspace(layout, host_vector(origin), ProjectionKind::structure_aware, 2, 7), InputError);
  CHECK_THROWS_AS(Subspace(layout, host_vector(origin), ProjectionKind::fastfood, 34, 7), InputError);
}

TEST_CASE("A subspace landscape's gradient and Hessian match finite differences") {
  const auto kind = GENERATE(ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse,
                             ProjectionKind::structure_aware);
  CAPTURE(kind);
  const Dataset data{.inputs = {{"", column_in_memory(Array({12, 3}, normal_vector(36, 1)))}},
                     .targets = column_in_memory(Array({12, 2}, normal_vector(24, 2)))};
  const Model model = make_architecture("mlp:3-5-2", &data, {.activation = "tanh"});
  const LandscapePtr whole = make_network_landscape(model, data, {.precision = kDouble});
  const LandscapePtr landscape = make_subspace_landscape(
      whole, std::make_shared<Subspace>(whole->layout(), parameters_of(model), kind, 7, 4));
  CHECK(loss_at(*landscape, Doubles(7)) == whole->value(parameters_of(model)).loss);

  const Doubles z = normal_vector(7, 3), v = normal_vector(7, 4);
  constexpr double kStep = 1e-5;
  const Doubles ahead = gradient_of(*landscape, moved(z, kStep, v)),
                behind = gradient_of(*landscape, moved(z, -kStep, v));
  const double rise = loss_at(*landscape, moved(z, kStep, v)) - loss_at(*landscape, moved(z, -kStep, v));
  CHECK(dot(gradient_of(*landscape, z), v) == Approx(rise / (2 * kStep)).epsilon(1e-7));
  const Doubles product = product_of(*landscape, z, Matrix::hessian, v);
  Doubles change = moved(ahead, -1, behind);
  scale(change, 1 / (2 * kStep));
  CHECK(distance(product, change) < 1e-7 * norm(product));

  const Indices some{1, 4, 9};
  Vector of_batch;
  landscape->minibatch_gradient(host_vector(z), {.samples = some}, of_batch);
  CHECK(distance(of_batch.to_doubles(), gradient_of(*landscape->on_samples(some), z)) <
        1e-12 * norm(of_batch));
}

// Hidden, for its 2 GB. Run it with "[large]".
TEST_CASE("Fastfood lifts to 100 million parameters in under 4 GB", "[.large]") {
  constexpr Index kRows = 100'000'000, kColumns = 10'000;
  const auto timed = [](const char* what, const auto& work) {
    const std::clock_t start = std::clock();
    work();
    fmt::print("{}: {:.2f} CPU seconds\n", what, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  };
  const Doubles z = normal_vector(kColumns, 1);
  const Vector origin = Space{&host_backend(), kRows, kFloat}.zeros();
  Vector point;
  Doubles back;
  std::unique_ptr<Projection> projection;
  timed("draw", [&] { projection = make(ProjectionKind::fastfood, kRows, kColumns, 0); });
  timed("lift", [&] { point = projection->lift(z, origin, kFloat); });
  timed("adjoint", [&] { back = projection->adjoint(point); });
  CHECK(dot(z, back) == Approx(dot(point, point)).epsilon(1e-5));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("peak memory: {} MB\n", usage.ru_maxrss / 1000);
  CHECK(usage.ru_maxrss < 3'900'000);
}
