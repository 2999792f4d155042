#include "analysis/solvers/eigenvalues.hpp"

#include <catch2/catch.hpp>

#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Eigenpairs without_vectors(const SymmetricOperator& matrix, EigenOptions options) {
  Runner runner;
  options.needs_vectors = false;
  return extreme_eigenpairs(matrix, options, runner);
}

}  // namespace

TEST_CASE("the recurrence's residuals bound its errors, long after the top has formed copies") {
  const Precision precision = GENERATE(Precision::float32, Precision::float64);
  const double tolerance = default_eigen_tolerance(precision);
  const WithSpectrum matrix(spread(1000, -1, 1, {-1.05, 30, 100}), precision);
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const Eigenpairs found = without_vectors(matrix, {.bottom = 1, .tolerance = tolerance, .seed = seed});
    REQUIRE(found.converged);
    CHECK(found.top[0].vector.empty());
    CHECK(std::abs(found.top[0].value - 100) <= found.top[0].residual);
    CHECK(std::abs(found.bottom[0].value + 1.05) <= found.bottom[0].residual);
    CHECK(std::max(found.top[0].residual, found.bottom[0].residual) <= tolerance * found.norm);
  }
}

TEST_CASE("the recurrence does not stop on a cluster that hides an outlier") {
  const WithSpectrum matrix(spread(20'000, -1e-6, 1e-6, spread(30, 0.05, 1, {-2e-3})), Precision::float32);
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const Eigenpairs found = without_vectors(matrix, {.top = 0, .bottom = 1, .seed = seed});
    CHECK(found.bottom[0].value == Approx(-2e-3).margin(1e-4));
  }
}

TEST_CASE("the recurrence says when products or precision do not suffice") {
  const WithSpectrum matrix(spread(1000, -1, 1, {3}), Precision::float32);
  const Eigenpairs cut = without_vectors(matrix, {.max_products = 3});
  CHECK((!cut.converged && cut.products == 3 && matrix.calls == 3));
  CHECK_FALSE(without_vectors(matrix, {.tolerance = 1e-9}).converged);
  CHECK(without_vectors(WithSpectrum(Doubles(100)), {}).top[0].value == 0);
  CHECK(eigen_memory(matrix.space(), {.needs_vectors = false}).ample == matrix.space().bytes(3));
}
