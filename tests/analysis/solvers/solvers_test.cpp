#include <catch2/catch.hpp>
#include <cmath>

#include "analysis/solvers/eigenpairs.hpp"
#include "analysis/solvers/minres.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Runner runner;

// Solves with Spectra, and checks the result against the true eigenvalues and against our own solver.
Eigenpairs check_spectra(const PlainOperator& matrix, Doubles truth, EigenOptions options) {
  const Eigenpairs ours = extreme_eigenpairs(matrix, options, runner);
  matrix.calls = 0;
  options.solver = EigenSolver::spectra;
  Eigenpairs found = extreme_eigenpairs(matrix, options, runner);
  CAPTURE(found.products, ours.products, options.tolerance, values_of(found.top), values_of(found.bottom));
  CHECK((found.converged && ours.converged));
  CHECK(found.products == matrix.calls);

  std::ranges::sort(truth);
  const double length = std::max(-truth.front(), truth.back()), allowed = 2 * options.tolerance * length;
  CHECK(largest_difference(values_of(found.top), Doubles(truth.rbegin(), truth.rbegin() + options.top)) <=
        allowed);
  CHECK(largest_difference(values_of(found.bottom), ConstSpan(truth).first(options.bottom)) <= allowed);
  CHECK(largest_difference(values_of(found.top), values_of(ours.top)) <= allowed);
  CHECK(largest_difference(values_of(found.bottom), values_of(ours.bottom)) <= allowed);
  const double rounding = 8 * epsilon_of(solver_space(matrix.space(), options.tolerance).precision);
  std::vector<Eigenpair> all = found.top;
  all.insert(all.end(), found.bottom.begin(), found.bottom.end());
  for (const Eigenpair& pair : all) {
    const Doubles vector = pair.vector.to_doubles();
    CHECK(std::abs(norm(moved(matrix.times(vector), -pair.value, vector)) - pair.residual) <=
          rounding * length);
    for (const Eigenpair& other : all)
      CHECK(dot(pair.vector, other.vector) == Approx(&pair == &other).margin(1e-9 + rounding));
  }
  return found;
}

Eigenpairs check_spectra(const Doubles& truth, const EigenOptions& options,
                         Precision precision = Precision::float64) {
  return check_spectra(WithSpectrum(truth, precision), truth, options);
}

}  // namespace

TEST_CASE("Spectra finds both ends at any scale and in both precisions") {
  const double unit = GENERATE(1e-30, 1e-14, 1.0, 1e14, 1e30);
  const auto [precision, tolerance] = GENERATE(table<Precision, double>(
      {{Precision::float32, 1e-4}, {Precision::float64, 1e-4}, {Precision::float64, 1e-10}}));
  CAPTURE(unit, precision);
  Doubles truth = spread(500, -0.02, 0.05, {9, 6, 4, 3.5, 2, 1.9, 1, -0.25, -0.2, -0.1});
  scale(truth, unit);
  check_spectra(truth, {.top = 5, .bottom = 2, .tolerance = tolerance}, precision);
  check_spectra(truth, {.top = 0, .bottom = 1, .tolerance = tolerance}, precision);
}

TEST_CASE("Spectra agrees with the dense solver where there are no gaps") {
  const DenseMatrix dense = gaussian_symmetric(200, 3);
  check_spectra(Dense(dense), symmetric_eigenvalues(dense), {.top = 3, .bottom = 3, .tolerance = 1e-9});
}

TEST_CASE("Spectra copes with degenerate spectra") {
  const auto [precision, tolerance] = GENERATE(table<Precision, double>(
      {{Precision::float32, 1e-4}, {Precision::float64, 1e-4}, {Precision::float64, 1e-9}}));
  const Doubles truth = GENERATE(
      Doubles(300, 0), Doubles(300, -2), Doubles(65, 0.3), spread(70, 1, 1 + 1e-14), spread(70, 1, 1 + 1e-9),
      spread(70, 1, 1 + 1e-3), spread(100, 1, 1, {-1, 3}), spread(300, 0, 0, {5}),
      spread(100, -1, -1, Doubles(100, 1)), spread(400, -1, 1, {3, 3, 3, 2, 1.5, -2, -2, -1.5, -1.2}),
      spread(400, 10, 11, {13, 13, 12, 12, 9, 9, 9}));
  CAPTURE(precision, truth.size(), truth.back());
  for (std::uint64_t seed = 0; seed < 3; ++seed)
    check_spectra(truth, {.top = 4, .bottom = 3, .tolerance = tolerance, .seed = seed}, precision);
}

TEST_CASE("Spectra is not misled by a cluster next to the end") {
  check_spectra(spread(20'000, 1, 1, {1.01}), {.top = 1});
  for (const Index vectors : {12, 1000}) {
    const Doubles truth = spread(20'000, 0, 0, {100, 50, 20, 10, 5, 3, 2, 1, -0.3});
    check_spectra(truth, {.top = 0, .bottom = 1, .memory = vectors * 8 * std::ssize(truth)});
  }
}

TEST_CASE("Spectra solves random spectra with repeats, from any start and in any memory") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Random random(seed, "spectra");
    Doubles truth(65 + random.below(100));
    const double shift = 3 * random.normal();
    for (double& value : truth) value = shift + std::pow(random.normal(), 3);
    std::ranges::sort(truth);
    truth[1 + random.below(2)] = truth[0];
    truth[truth.size() - 2 - random.below(2)] = truth.back();
    EigenOptions options{.top = 1 + random.below(4),
                         .bottom = random.below(4),
                         .tolerance = seed % 2 == 0 ? 1e-4 : 1e-8,
                         .max_products = 20'000,
                         .memory = std::ssize(truth) * 8 * random.below(500),
                         .seed = seed};
    options.start = check_spectra(truth, options).top.front().vector;
    check_spectra(truth, options);
  }
}

TEST_CASE("Spectra keeps to its budget, and what there is comes with honest residuals") {
  const bool is_degenerate = GENERATE(false, true);
  // Spectra takes an extra product each time that it runs into an invariant subspace.
  const Doubles truth = is_degenerate ? spread(500, 0, 0, {1, -1}) : spread(500, -1, 1);
  for (const Index budget : {2, 3, 4, 7, 15, 30, 40, 60, 100, 150}) {
    CAPTURE(is_degenerate, budget);
    const WithSpectrum matrix(truth);
    const Eigenpairs found = extreme_eigenpairs(
        matrix, {.top = 2, .bottom = 1, .max_products = budget, .solver = EigenSolver::spectra}, runner);
    CHECK((matrix.calls <= budget && found.products == matrix.calls));
    if (is_degenerate) continue;
    CHECK_FALSE(found.converged);
    REQUIRE(!found.top.empty());
    CHECK(found.top.front().residual > 1e-4);
    if (budget >= 4) CHECK(found.bottom.size() == 1);
    if (budget >= 60) CHECK((found.top.at(1).value > 0.8 && found.bottom.at(0).value < -0.8));
  }
}

TEST_CASE("each solver notices a dominant negative eigenvalue while it seeks the top") {
  const EigenSolver solver = GENERATE(EigenSolver::lanczos, EigenSolver::spectra);
  const Eigenpairs found =
      extreme_eigenpairs(WithSpectrum(spread(300, 0, 1, {2, -5})), {.solver = solver}, runner);
  CHECK(found.top.at(0).value == Approx(2));
  CHECK(found.lowest == Approx(-5).epsilon(1e-3));
}

TEST_CASE("the error of the products enters the residuals, which then cover the true eigenvalues") {
  const EigenSolver solver = GENERATE(EigenSolver::lanczos, EigenSolver::spectra);
  // The smaller matrix is formed.
  const Index size = GENERATE(20, 300);
  constexpr double kError = 1e-3;
  const WithSpectrum truth(spread(size, -1, 1, {4, -2}));
  // These products belong to a nearby symmetric matrix, so no recomputed residual can reveal their error.
  const auto biased = make_operator(
      truth.space(), [&](const Vector& x) { return moved(truth * x, 0.9 * kError * 4, x); }, kError);
  const Eigenpairs found =
      extreme_eigenpairs(*biased, {.top = 1, .bottom = 1, .tolerance = 1e-8, .solver = solver}, runner);
  CHECK((found.converged && found.product_error == kError));
  CHECK(std::abs(found.top.at(0).value - 4) <= found.top[0].residual);
  CHECK(std::abs(found.bottom.at(0).value + 2) <= found.bottom[0].residual);
  CHECK(found.bottom[0].residual == Approx(kError * 4).epsilon(0.01));
}

TEST_CASE("each iterate of MINRES is the least-squares solution in its Krylov space") {
  constexpr Index kSize = 40;
  const DenseMatrix matrix = gaussian_symmetric(kSize, GENERATE(1, 2, 3)), g = gaussian_matrix(kSize, 1, 9);
  // The rows are g, Hg, HHg, ...
  Doubles powers(g.entries().begin(), g.entries().end());
  for (Index steps = 1; steps <= 8; ++steps) {
    const DenseMatrix basis = thin_qr(transposed(DenseMatrix(steps, kSize, powers))).q;
    // With H basis = QR, the least |g + H basis y| has R y = -Q'g.
    const Qr image = thin_qr(matrix * basis);
    DenseMatrix y = transposed(image.q) * g;
    for (Index i = steps - 1; i >= 0; --i) {
      for (Index j = i + 1; j < steps; ++j) y(i, 0) += image.r(i, j) * y(j, 0);
      y(i, 0) /= -image.r(i, i);
    }
    const DenseMatrix expected = basis * y;

    const NewtonStep found = newton_step(Dense(matrix), host_vector(g.entries()), {.max_products = steps});
    CAPTURE(steps);
    CHECK(found.out_of_products);
    CHECK(largest_difference(found.step.to_doubles(), expected.entries()) < 1e-11);
    CHECK(found.residual ==
          Approx(norm(moved(g.entries(), 1, (matrix * expected).entries()))).epsilon(1e-11));
    std::ranges::copy(product(Dense(matrix), ConstSpan(powers).last(kSize)), std::back_inserter(powers));
  }
}
