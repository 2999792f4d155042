#include <catch2/catch.hpp>

#include "analysis/solvers/operators.hpp"
#include "landscapes/core/parallel.hpp"
#include "tests/analysis/sampling/subjects.hpp"
#include "tests/support/sealed_backend.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

void check_right(const Llc& llc, double right, double largest_error) {
  CHECK(llc.fault == ChainFault::none);
  CHECK(std::abs(llc.value - right) < 3 * llc.error);
  CHECK(llc.error < largest_error * right);
}

// x[i] = memory x[i - 1] + noise, with variance 1.
std::vector<Doubles> autoregressive(double memory, Index length, std::uint64_t seed) {
  Random random(seed, "autoregression");
  std::vector<Doubles> chains(4);
  for (Doubles& chain : chains) {
    chain = {random.normal()};
    while (std::ssize(chain) < length)
      chain.push_back(memory * chain.back() + std::sqrt(1 - memory * memory) * random.normal());
  }
  return chains;
}

}  // namespace

TEST_CASE("the error of a chain's mean counts its autocorrelation") {
  // The autocorrelation time is (1 + memory) / (1 - memory) = 9.
  double error = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const ChainMean mean = chain_mean(autoregressive(0.8, 1000, seed));
    CHECK(mean.r_hat < 1.05);
    error += mean.error / 20;
  }
  CHECK(error > 0.97 * std::sqrt(9.0 / 4000));
  CHECK(error < 1.25 * std::sqrt(9.0 / 4000));
}

TEST_CASE("chains that disagree or drift are noticed") {
  std::vector<Doubles> apart = autoregressive(0, 200, 1), rising = apart;
  for (double& value : apart[0]) value += 4;
  CHECK(chain_mean(apart).r_hat > 1.8);
  CHECK(chain_mean(apart).error > 0.9);
  for (Doubles& chain : rising) add_scaled(chain, 1, spread(200, 0, 2));
  CHECK(chain_mean(rising).drift == Approx(1).margin(0.2));
  CHECK(chain_mean(rising).drift > 3 * chain_mean(rising).drift_error);
}

TEST_CASE("Hamiltonian chains give known coefficients") {
  for (const Minimum& minimum :
       {quadratic(geometric(10, 1e-4, 1)), formula("x1^2 + x2^4", 0.7491), formula("x1^2*x2^2", 0.4123),
        formula("abs(x1)", 1), regression(200, 4, 10, 1)})
    check_right(minimum.estimate({.draws = 2000}), minimum.llc, 0.08);
}

TEST_CASE("Langevin chains tune their step to curvature and noise") {
  const Minimum smooth = quadratic(geometric(10, 0.1, 1));
  check_right(smooth.estimate({.sampler = SamplerKind::sgld}), smooth.llc, 0.04);
  // The Hessian is 0, so only the chains can find the step.
  check_right(formula("x1^4 + x2^4").estimate({.sampler = SamplerKind::sgld, .draws = 20'000}), 0.4983, 0.05);
  const Minimum quiet = regression(1000, 5, 2, 0.1), noisy = regression(1000, 5, 2, 3);
  const LlcOptions options{.draws = 6000, .batch_size = 128};
  const Llc from_quiet = quiet.estimate(options), from_noisy = noisy.estimate(options);
  check_right(from_quiet, quiet.llc, 0.05);
  check_right(from_noisy, noisy.llc, 0.1);
  CHECK(from_noisy.step_size < from_quiet.step_size / 3);
}

TEST_CASE("a given step is kept, and its bias is measured") {
  // With a = nbeta h + localization, the chain's variance is 1 / (a (1 - step a / 4)).
  const Minimum minimum = quadratic(Doubles(20, 1));
  for (const double step : {8e-5, 4e-5}) {
    const Llc llc = minimum.estimate({.draws = 10'000, .step_size = step});
    const double heated = minimum.llc / (1 - step * 10'001 / 4);
    CHECK(llc.step_size == step);
    CHECK(llc.value == Approx(heated).epsilon(0.01));
    CHECK(llc.step_bias == Approx(heated - minimum.llc).epsilon(0.02));
    CHECK(llc.error >= llc.step_bias);
  }
}

TEST_CASE("chains that cannot be trusted say why") {
  const auto check_refused = [](const Llc& llc, ChainFault fault) {
    CHECK(llc.fault == fault);
    CHECK(std::isnan(llc.value));
  };
  const Minimum bowl = quadratic({1, 1});
  check_refused(bowl.estimate({.step_size = 1e-3}), ChainFault::diverged);
  check_refused(bowl.estimate({.sampler = SamplerKind::hmc, .step_size = 1}), ChainFault::stuck);
  CHECK(bowl.estimate({.draws = 1000, .step_size = 3e-4}).fault == ChainFault::biased);
  for (const SamplerKind sampler : {SamplerKind::hmc, SamplerKind::sgld}) {
    check_refused(formula("x1^2 - x2^2").estimate({.sampler = sampler}), ChainFault::sank);
    check_refused(formula("x1^2 + (x2^2 - 1)^2").estimate({.sampler = sampler}), ChainFault::sank);
    check_refused(formula("x1^2", NAN, {0.1}).estimate({.sampler = sampler}), ChainFault::sank);
  }
  // The loss is level at 0.5 while the chains have hardly begun on the shallow direction, which adds 0.45.
  CHECK(quadratic({1, 1e-3}).estimate({.sampler = SamplerKind::sgld, .draws = 500}).fault ==
        ChainFault::drifting);
  CHECK_THROWS_AS(formula("log(x1)").estimate(), NotFinite);
}

TEST_CASE("a constant has the coefficient 0") {
  for (const SamplerKind sampler : {SamplerKind::hmc, SamplerKind::sgld}) {
    const Llc llc = formula("3 + 0*x1").estimate({.sampler = sampler});
    CHECK(llc.fault == ChainFault::none);
    CHECK(llc.value == 0);
  }
}

TEST_CASE("the coefficient follows nbeta and the tensors that move") {
  const Minimum minimum = regression(200, 4, 1, 1);
  Runner runner;
  const LlcEstimator estimator(minimum.landscape, minimum.point, {.draws = 1000}, runner);
  CHECK(estimator.options().sampler == SamplerKind::hmc);
  const double nbeta = 200 / std::log(200);
  CHECK(*estimator.options().nbeta == Approx(nbeta));
  // The bias alone has the curvature 2.
  check_right(estimator.estimate_for(Indices{1}, "bias"), quadratic_llc({2}, nbeta), 0.08);
  const Minimum bowl = quadratic({1, 2});
  check_right(LlcEstimator(bowl.landscape, bowl.point, {.draws = 2000}, runner).estimate_at(1),
              quadratic_llc({1, 2}, 1), 0.05);
}

TEST_CASE("costly gradients get minibatches, and a localization that the budget can fill") {
  const Minimum minimum = regression(20'000, 2, 1, 10);
  Runner runner;
  const LlcEstimator cheap(minimum.landscape, minimum.point, {}, runner);
  const LlcEstimator costly(minimum.landscape, minimum.point, {.cost = {.per_sample = 1e6}}, runner);
  CHECK(cheap.options().sampler == SamplerKind::hmc);
  CHECK(cheap.options().localization == 1);
  CHECK(costly.options().sampler == SamplerKind::sgld);
  CHECK(*costly.options().localization > 100);
}

TEST_CASE("chains depend on neither the threads nor the backend") {
  for (const SamplerKind sampler : {SamplerKind::hmc, SamplerKind::sgld}) {
    const LlcOptions options{.sampler = sampler, .chains = 2, .draws = 16, .warmup = 16, .batch_size = 16};
    Llc one, three;
    with_threads(1, [&] { one = regression(60, 30, 1, 1).estimate(options); });
    with_threads(3, [&] { three = regression(60, 30, 1, 1).estimate(options); });
    CHECK(one.traces == three.traces);
    CHECK(one.traces[0] != one.traces[1]);
    CHECK(regression(60, 30, 1, 1, sealed_backend()).estimate(options).traces == one.traces);
  }
  // Only the three scores of each sample leave the device, and never its 301 parameters.
  const Minimum sealed = regression(20, 300, 1, 1, sealed_backend());
  const Minimum at_zero{sealed.landscape, sealed.point.space().zeros()};
  sealed_backend().take_longest_download();
  for (const SamplerKind sampler : {SamplerKind::hmc, SamplerKind::sgld})
    at_zero.estimate({.sampler = sampler, .chains = 1, .draws = 8, .warmup = 8});
  CHECK(sealed_backend().take_longest_download() <= 61);
}
