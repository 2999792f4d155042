#include <catch2/catch.hpp>
#include <cmath>

#include "analysis/spectra/spectrum.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Runner runner;

// Of a quadratic with the eigenvalues `lowest`, 187, and 200 in between.
Spectrum with_lowest(double lowest, const SpectrumOptions& options = {}) {
  std::string text = fmt::format("({})*x1^2/2+187*x2^2/2", lowest);
  for (int i = 3; i <= 202; ++i) text += fmt::format("+{}*x{}^2", 0.05 * i, i);
  return measure_spectrum(*make_function_landscape(make_function(text)), host_vector(Doubles(202)), options,
                          runner);
}

}  // namespace

TEST_CASE("a dominant negative eigenvalue is reported though only the top was asked for") {
  const Spectrum found = with_lowest(-206);
  CHECK(found.eigenpairs.top.at(0).value == Approx(187));
  CHECK(found.eigenpairs.bottom.at(0).value == Approx(-206));
  CHECK((found.unfinished.empty() && !found.bottom_bound));

  for (const SpectrumOptions& frugal :
       {SpectrumOptions{.follows_negative_end = false}, SpectrumOptions{.eigen = {.memory = 0}}}) {
    const Spectrum bounded = with_lowest(-206, frugal);
    CHECK(bounded.eigenpairs.bottom.empty());
    CHECK((bounded.bottom_bound.value() >= -206.001 && bounded.bottom_bound.value() < -187));
  }
  const Spectrum mild = with_lowest(-20);
  CHECK((mild.eigenpairs.bottom.empty() && !mild.bottom_bound));
}

TEST_CASE("the stable step comes only from the Hessian of the training loss") {
  CHECK(with_lowest(1).stable_step.value() == Approx(2.0 / 187));
  CHECK_FALSE(with_lowest(1, {.is_training_loss = false}).stable_step);
}

TEST_CASE("slight negative eigenvalues are counted, or the error says that they may exist") {
  const double slightest = GENERATE(1e-3, 1e-4, 2e-5);
  const bool gapped = GENERATE(true, false);
  const Doubles truth = spread(420, -2 * slightest, -slightest, spread(580, gapped ? 1 : 0, 2));
  const Density density = estimate_density(WithSpectrum(truth), {}, runner);
  CAPTURE(slightest, gapped, density.negative_share.value, density.negative_share.error);
  CHECK(density.margin < slightest);
  CHECK(density.negative_share.value == Approx(0.42).margin(2 * density.negative_share.error));
  if (gapped) CHECK(density.negative_share.error < 0.02);
}

TEST_CASE("a spectrum clear of zero has no negative share and no doubt about it") {
  const Density density = estimate_density(WithSpectrum(spread(500, 1, 2)), {}, runner);
  CHECK((density.negative_share.value == 0 && density.negative_share.error == 0));
}

TEST_CASE("ELU's derivatives at 0 are PyTorch's") {
  // With zero weights, the loss is (v act(b) + c - 1)^2 in the hidden bias b, so L'' = 2 act'^2 - 2 act''.
  const auto [activation, slope] =
      GENERATE(table<std::string, double>({{"elu", 1}, {"selu", 1.7580993408473766}}));
  const ColumnPtr one = column_in_memory(Array({1, 1}, Doubles{1}));
  const auto landscape = make_network_landscape(
      make_architecture("mlp:1-1-1", nullptr, {.activation = activation}),
      {.inputs = {{"", one}}, .targets = one}, {.loss = LossKind::mse, .precision = Precision::float64});
  const Vector point = host_vector(Doubles{0, 0, 1, 0});
  CHECK(product(*landscape->curvature(point, Matrix::hessian), Doubles{0, 1, 0, 0})[1] ==
        Approx(2 * slope * slope));
  // One sample has no spread.
  CHECK(std::isnan(landscape->value(point).standard_error));
}
