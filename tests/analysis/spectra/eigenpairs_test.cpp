#include "analysis/solvers/eigenpairs.hpp"

#include <catch2/catch.hpp>

#include "analysis/solvers/lanczos.hpp"
#include "landscapes/core/parallel.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Runner runner;

// Checks all that the result claims against the true spectrum.
Eigenpairs solve_and_check_in(Precision precision, Doubles truth, const EigenOptions& options) {
  const WithSpectrum matrix(truth, precision);
  // The eigenvectors of a float32 matrix are stored in float32.
  const double overlap = precision == Precision::float32 ? epsilon_of(precision) : 1e-9;
  Eigenpairs found = extreme_eigenpairs(matrix, options, runner);
  CAPTURE(precision, found.products, options.memory / 8 / matrix.size(), options.tolerance);
  CHECK(found.converged);
  CHECK(found.products == matrix.calls);
  std::sort(truth.begin(), truth.end());
  // One tolerance for the residual, and one within which a missed repeat would not matter.
  const double allowed = 2 * options.tolerance * std::max(-truth.front(), truth.back());
  const Index size = matrix.size();
  CHECK(largest_difference(values_of(found.top),
                           Doubles(truth.rbegin(), truth.rbegin() + std::min(options.top, size))) <= allowed);
  CHECK(largest_difference(values_of(found.bottom), ConstSpan(truth).first(std::min(options.bottom, size))) <=
        allowed);
  for (const auto* end : {&found.top, &found.bottom}) {
    for (const Eigenpair& pair : *end) {
      const Doubles vector = pair.vector.to_doubles();
      const double residual = norm(moved(product(matrix, vector), -pair.value, vector));
      CHECK(pair.residual == Approx(residual).margin(1e-14 * found.norm));
      for (const Eigenpair& other : *end)
        CHECK(dot(pair.vector, other.vector) == Approx(&pair == &other).margin(overlap));
    }
  }
  return found;
}

// In float64 and, for a search that its range and digits suffice for, also in float32. A matrix of up to 64
// rows is formed instead of searched.
Eigenpairs solve_and_check(const Doubles& truth, const EigenOptions& options) {
  const double length = norm(truth);
  if (truth.size() > 64 && options.tolerance >= 1e-5 && (length == 0 || std::abs(std::log10(length)) < 30))
    solve_and_check_in(Precision::float32, truth, options);
  return solve_and_check_in(Precision::float64, truth, options);
}

Doubles like_a_network() {
  return spread(1500, -0.02, 0.05, {9, 6, 4, 3.5, 2, 1.9, 1, 0.6, 0.3, -0.25, -0.2, -0.1});
}

}  // namespace

TEST_CASE("thin QR and the eigensystems reproduce their matrices") {
  DenseMatrix a = gaussian_matrix(7, 3, 1);
  for (Index i = 0; i < 7; ++i) a(i, 1) = 2 * a(i, 0);
  const Qr qr = thin_qr(a);
  CHECK(largest_difference((qr.q * qr.r).entries(), a.entries()) < 1e-14);
  CHECK(largest_difference((transposed(qr.q) * qr.q).entries(), DenseMatrix::identity(3).entries()) < 1e-14);
  CHECK((qr.r(0, 0) > 0 && qr.r(2, 2) > 0 && qr.r(2, 0) == 0));

  for (const double unit : {1e-30, 1.0, 1e30}) {
    const Doubles values = tridiagonal_eigensystem(Doubles(3, 2 * unit), Doubles(2, unit)).values;
    CHECK(largest_difference(values, Doubles{(2 - std::sqrt(2)) * unit, 2 * unit,
                                             (2 + std::sqrt(2)) * unit}) < 1e-14 * unit);
  }
  CHECK(std::isnan(symmetric_eigenvalues(DenseMatrix(1, 1, Doubles{HUGE_VAL})).front()));
}

TEST_CASE("both ends are right at any scale, in both storage types") {
  const double unit = GENERATE(1e-150, 1e-14, 1.0, 1e14, 1e150);
  const double tolerance = GENERATE(1e-4, 1e-10);
  Doubles truth = like_a_network();
  scale(truth, unit);
  CHECK(solve_and_check(truth, {.top = 5, .bottom = 2, .tolerance = tolerance}).products < 60);
}

TEST_CASE("degenerate spectra") {
  const EigenOptions options{.top = 4, .bottom = 3, .tolerance = GENERATE(1e-4, 1e-9)};
  SECTION("zero") { solve_and_check(Doubles(300, 0), options); }
  SECTION("identity") { solve_and_check(Doubles(300, -2), options); }
  SECTION("rank one") { solve_and_check(spread(300, 0, 0, {5}), options); }
  SECTION("repeats at both ends") {
    solve_and_check(spread(400, -1, 1, {3, 3, 3, 2, 1.5, -2, -2, -1.5, -1.2}), options);
  }
  SECTION("repeats in a definite matrix") {
    solve_and_check(spread(400, 10, 11, {13, 13, 12, 12, 9, 9, 9}), options);
  }
  SECTION("more pairs than dimensions") { solve_and_check({1, -2}, options); }
}

TEST_CASE("an outlier above a multiple of the identity is not overlooked") {
  solve_and_check(spread(50'000, 1, 1, {1.01}), {.top = 1});
}

TEST_CASE("a cluster at zero does not pass for the end that lies just beyond it") {
  const double sign = GENERATE(1, -1);
  const Index pairs = GENERATE(1, 2);
  const Index vectors_of_memory = GENERATE(12, 1000);
  Doubles truth = spread(20'000, 0, 0, {100, 50, 20, 10, 5, 3, 2, 1, -0.3});
  if (pairs == 2) truth.push_back(-30);
  scale(truth, sign);
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    solve_and_check(truth, {.top = sign < 0 ? pairs : 0,
                            .bottom = sign > 0 ? pairs : 0,
                            .memory = vectors_of_memory * 8 * std::ssize(truth),
                            .seed = seed});
  }
}

TEST_CASE("a random vector's products come out the same piece by piece") {
  const Index size = 600'000;
  const Vector other = random_unit_vector({&host_backend(), size}, {1, "other"});
  CHECK(dots_with_random_unit_vector({7, "pieces", 2}, {&other, 1}).at(0) ==
        Approx(dot(other, random_unit_vector(other.space(), {7, "pieces", 2}))).epsilon(1e-10));
}

TEST_CASE("random spectra, with repeats, under random limits on memory") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Random random(seed, "spectra");
    Doubles truth(65 + random.below(200));
    const double shift = 3 * random.normal(), power = 1 + 2 * random.uniform();
    for (double& value : truth) value = shift + random.sign() * std::pow(std::abs(random.normal()), power);
    std::sort(truth.begin(), truth.end());
    for (Index i = random.below(5); i > 0; --i) {
      const Index place = random.below(4);
      truth[place + 1] = truth[place];
      truth[truth.size() - 1 - place] = truth[truth.size() - 2 - place];
    }
    solve_and_check(truth, {.top = random.below(6),
                            .bottom = 1 + random.below(5),
                            .tolerance = seed % 2 == 0 ? 1e-4 : 1e-8,
                            .max_products = 20'000,
                            .memory = std::ssize(truth) * 8 * (10 + random.below(100)),
                            .seed = seed});
  }
}

TEST_CASE("Lanczos agrees with the dense solver where there are no gaps") {
  const DenseMatrix dense = gaussian_symmetric(300, 3);
  const Doubles truth = symmetric_eigenvalues(dense);
  const Eigenpairs found =
      extreme_eigenpairs(Dense(dense), {.top = 3, .bottom = 3, .tolerance = 1e-9}, runner);
  CHECK((found.converged && found.all.empty()));
  CHECK(largest_difference(values_of(found.top), Doubles(truth.rbegin(), truth.rbegin() + 3)) < 1e-10);
  CHECK(largest_difference(values_of(found.bottom), ConstSpan(truth).first(3)) < 1e-10);
}

TEST_CASE("a budget is kept, and what there is comes with honest residuals") {
  const Doubles truth = spread(500, -1, 1);
  for (const Index budget : {2, 3, 4, 7, 15, 40}) {
    const WithSpectrum matrix(truth);
    const Eigenpairs found =
        extreme_eigenpairs(matrix, {.top = 5, .bottom = 2, .max_products = budget}, runner);
    CHECK((!found.converged && matrix.calls <= budget));
    REQUIRE(std::ssize(found.top) + std::ssize(found.bottom) == std::min<Index>(7, budget / 2));
    CHECK(found.bottom.empty() == (budget < 4));
    CHECK(found.top.front().residual > 1e-4);
  }
}

TEST_CASE("products too noisy for the tolerance are not called converged") {
  const WithSpectrum rounded(like_a_network(), Precision::float32);
  CHECK_FALSE(extreme_eigenpairs(rounded, {.tolerance = 1e-12}, runner).converged);
  CHECK_THROWS_AS(extreme_eigenpairs(WithSpectrum(Doubles(100, HUGE_VAL)), {}, runner), NotFinite);
}

TEST_CASE("a warm start saves products, and a wrong one does no harm") {
  const Doubles truth = spread(1000, 0, 1, {1.05, 1.02});
  const Eigenpairs cold = solve_and_check(truth, {.top = 1});
  const Vector right = sum_of_vectors(cold), wrong = solve_and_check(truth, {.top = 2}).top.back().vector;
  CHECK(solve_and_check(truth, {.top = 1, .start = right}).products < cold.products * 2 / 3);
  solve_and_check(truth, {.top = 1, .start = wrong});
}

TEST_CASE("eigenpairs do not depend on the number of threads") {
  const WithSpectrum matrix(spread(20'000, -1, 1, {3, 2, -2}));
  Eigenpairs one, five;
  with_threads(1, [&] { one = extreme_eigenpairs(matrix, {.top = 2, .bottom = 1}, runner); });
  with_threads(5, [&] { five = extreme_eigenpairs(matrix, {.top = 2, .bottom = 1}, runner); });
  CHECK(largest_difference(sum_of_vectors(one).to_doubles(), sum_of_vectors(five).to_doubles()) == 0);
}

TEST_CASE("a search misses an eigenvalue no more often than it says") {
  const WithSpectrum matrix(spread(200, 0.05, 1, {0}));
  const SearchOptions options{.below = Bound{1e-9, 0}, .chance = 0.2, .max_steps = 200};
  int misses = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    misses +=
        search_outside(matrix, random_unit_vector(matrix.space(), {seed, "test"}), options).found ? 0 : 1;
  }
  // The bound is nearly sharp for an eigenvalue on the fence.
  CHECK(misses > 20);
  CHECK(misses < 75);
}

// Needs 3 GB and a minute: test_analysis_spectra "[large]"
TEST_CASE("a diagonal of 25 million dimensions", "[.large]") {
  struct Diagonal final : PlainOperator {
    Diagonal() : PlainOperator({&host_backend(), 25'000'000}) {}
    Doubles times(Doubles x) const override {
      for (std::size_t i = 0; i < x.size(); ++i)
        x[i] *= i == 7 ? 1 : i == 12'345'678 ? -0.5 : static_cast<double>(i) / 50e6 - 0.2;
      return x;
    }
  };
  const Eigenpairs found = extreme_eigenpairs(Diagonal(), {.top = 1, .bottom = 1}, runner);
  CAPTURE(found.products, found.top.front().value - 1, found.bottom.front().value + 0.5);
  CHECK((found.converged && std::abs(found.top.front().value - 1) < 1e-5 &&
         std::abs(found.bottom.front().value + 0.5) < 5e-6));
}
