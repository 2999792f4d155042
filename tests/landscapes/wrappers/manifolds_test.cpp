#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/dense.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/wrappers/chart.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;
using Catch::Contains;

struct Case {
  const char* name;
  Index rows, columns, dimension;
};
constexpr Case kCases[] = {{"sphere", 2, 1, 1},      {"sphere", 5, 1, 4},        {"stiefel:5x3", 5, 3, 9},
                           {"stiefel:3x3", 3, 3, 3}, {"grassmann:5x2", 5, 2, 6}, {"grassmann:3x1", 3, 1, 2}};

Doubles normal(Index size, const char* purpose) {
  Doubles entries(size);
  Random(3, purpose).fill_normal(entries);
  return entries;
}

double gap(ConstSpan a, ConstSpan b) { return norm(moved(a, -1, b)); }

// A function of XX' that is not quadratic, plus, if `of_basis`, a term that tells bases apart.
LandscapePtr test_function(const Case& shape, bool of_basis) {
  std::string formula = of_basis ? "exp(x1 - x2)" : "0";
  Random random(5, "weights");
  for (Index i = 0; i < shape.rows; ++i) {
    for (Index j = 0; j <= i; ++j) {
      formula += fmt::format(" + sin(1 + {}*(0", random.normal());
      for (Index k = 1; k <= shape.columns; ++k)
        formula += fmt::format("+x{}*x{}", i * shape.columns + k, j * shape.columns + k);
      formula += "))";
    }
  }
  return make_function_landscape(make_function(formula));
}

struct Setting {
  explicit Setting(const Case& shape)
      : manifold(make_manifold(shape.name, shape.rows * shape.columns)),
        centre(manifold->nearest(normal(manifold->size(), "centre"))),
        chart(test_function(shape, shape.name[0] == 's'), manifold, host_vector(centre)) {}

  ManifoldPtr manifold;
  Doubles centre;
  Chart chart;
};

TEST_CASE("the tangent basis is orthonormal and spans what the projection keeps") {
  for (const Case& shape : kCases) {
    CAPTURE(shape.name);
    const auto [manifold, centre, chart] = Setting(shape);
    REQUIRE(chart.landscape()->size() == shape.dimension);
    const Doubles z = normal(shape.dimension, "z");
    const Vector tangent = chart.vector(host_vector(z));
    CHECK(norm(tangent) == Approx(norm(z)).epsilon(1e-13));
    CHECK(gap(chart.coordinates(tangent).to_doubles(), z) < 1e-13);
    Doubles any = normal(manifold->size(), "any");
    const Doubles through_basis = chart.vector(chart.coordinates(host_vector(any))).to_doubles();
    manifold->project(centre, any);
    CHECK(gap(through_basis, any) < 1e-13);
  }
}

TEST_CASE("the exponential map follows geodesics") {
  for (const Case& shape : kCases) {
    const auto [manifold, centre, chart] = Setting(shape);
    const Doubles velocity = chart.vector(host_vector(normal(shape.dimension, "z"))).to_doubles();
    for (const double t : {0.0, 0.01, 0.7, 40.0}) {
      CAPTURE(shape.name, t);
      const auto at = [&, &m = manifold, &x = centre](double time) {
        return m->exp(x, Moving{moved(Doubles(x.size()), time, velocity), velocity});
      };
      const Moving here = at(t);
      CHECK(manifold->distance(here.value) < 1e-12);
      CHECK(norm(here.rate) == Approx(norm(velocity)).epsilon(1e-10));
      CHECK(gap(moved(at(t - 1e-5).value, 2e-5, here.rate), at(t + 1e-5).value) < 1e-11);
      // A geodesic accelerates only along normal directions.
      Doubles acceleration = moved(at(t + 1e-5).rate, -1, at(t - 1e-5).rate);
      CHECK(norm(acceleration) > 1e-7);
      manifold->project(here.value, acceleration);
      CHECK(norm(acceleration) < 1e-10);
    }
  }
  CHECK(gap(make_manifold("sphere", 3)->exp(Doubles{1, 0, 0}, Doubles{0, 2, 0}),
            Doubles{std::cos(2), std::sin(2), 0}) < 1e-15);
}

TEST_CASE("Taylor remainders have slopes 2 and 3, at the centre and away from it") {
  for (const Case& shape : kCases) {
    const Setting setting(shape);
    const Landscape& f = *setting.chart.landscape();
    const Doubles direction = normal(shape.dimension, "direction");
    const Doubles other = normal(shape.dimension, "other");
    for (const double offset : {0.0, 0.2, 1.5}) {
      CAPTURE(shape.name, offset);
      const Doubles z = moved(setting.chart.origin().to_doubles(), offset, other);
      const double value = loss_at(f, z);
      const Doubles gradient = gradient_of(f, z), product = product_of(f, z, Matrix::hessian, direction),
                    other_product = product_of(f, z, Matrix::hessian, other);
      const auto slope = [&](double curvature) {
        const auto remainder = [&](double t) {
          return loss_at(f, moved(z, t, direction)) - value - t * dot(gradient, direction) -
                 t * t / 2 * curvature;
        };
        return std::log2(remainder(1e-3) / remainder(5e-4));
      };
      CHECK(slope(0) == Approx(2).margin(0.05));
      CHECK(slope(dot(direction, product)) == Approx(3).margin(0.05));
      CHECK(dot(other, product) == Approx(dot(direction, other_product)).epsilon(1e-10));
    }
  }
}

TEST_CASE("a chart measures coordinates' metric on the tangent space") {
  const Chart chart(make_function_landscape(make_function("x1", "x1, 2*x2, 3*x3")),
                    make_manifold("sphere", 3), host_vector(Doubles{1, 0, 0}));
  const auto matrix = chart.landscape()->curvature(chart.origin(), Matrix::gauss_newton);
  DenseMatrix metric(2, 2);
  for (const Index row : {0, 1})
    std::ranges::copy(product(*matrix, DenseMatrix::identity(2).row(row)), metric.row(row).begin());
  CHECK(gap(symmetric_eigenvalues(metric), Doubles{4, 9}) < 1e-13);
}

TEST_CASE("the Euclidean chart is the landscape itself") {
  const LandscapePtr f = make_function_landscape(make_function("beale"));
  const Chart chart(f, nullptr, host_vector(Doubles{1, 2}));
  CHECK(chart.landscape() == f);
  CHECK(chart.origin().to_doubles() == Doubles{1, 2});
  CHECK(chart.point(host_vector(Doubles{3, 4})).to_doubles() == Doubles{3, 4});
}

TEST_CASE("what does not fit a manifold is refused") {
  const ManifoldPtr sphere = make_manifold("sphere", 2);
  CHECK_THROWS_WITH(require_on_manifold(*sphere, Doubles{3, 4}), Contains("is 4.") && Contains("0.6,0.8"));
  CHECK_THROWS_WITH(require_on_manifold(*sphere, Doubles{0, 0}), Contains("is 1.") && !Contains("nearest"));
  CHECK_THROWS_WITH(require_on_manifold(*make_manifold("stiefel:2x2", 4), Doubles{4, 0, 0, 5}),
                    Contains("is 5."));
  CHECK(norm(require_on_manifold(*sphere, Doubles{0.7071068, 0.7071068})) == Approx(1).epsilon(1e-15));

  CHECK_THROWS_WITH(make_manifold("torus", 6), Contains("unknown manifold"));
  for (const char* name :
       {"stiefel", "stiefel:", "stiefel:6", "stiefel:2x3", "grassmann:3x0", "stiefel:3x2x"})
    CHECK_THROWS_WITH(make_manifold(name, 6), Contains("NxP"));
  CHECK_THROWS_WITH(make_manifold("stiefel:4x2", 6), Contains("there are 6"));
  CHECK_THROWS_WITH(make_manifold("grassmann:2x2", 4), Contains("no direction"));

  for (const Case& shape : std::span(kCases).last(2)) {
    const Setting setting(shape);
    CHECK_THROWS_WITH(Chart(test_function(shape, true), setting.manifold, host_vector(setting.centre)),
                      Contains("two bases"));
  }
}

}  // namespace
}  // namespace lossland
