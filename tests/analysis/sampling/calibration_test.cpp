// These take minutes, so they are hidden from the usual run. `./run llc` runs them.
#include <catch2/catch.hpp>
#include <ctime>

#include "tests/analysis/sampling/subjects.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void check_within(double share, const std::string& name, const Minimum& minimum,
                  const LlcOptions& options = {}) {
  const double start = cpu_seconds();
  const Llc llc = minimum.estimate(options);
  fmt::print("{:<28} {:.4f} +- {:.4f}, right {:.4f}; R-hat {:.3f}, {} draws, {} gradients, {:.1f} CPU s\n",
             name, llc.value, llc.error, minimum.llc, llc.r_hat, llc.draws, llc.gradients,
             cpu_seconds() - start);
  std::fflush(stdout);
  INFO(name);
  CHECK(llc.fault == ChainFault::none);
  CHECK(llc.value == Approx(minimum.llc).epsilon(share));
}

void check_coverage(const std::string& name, const Minimum& minimum, LlcOptions options) {
  int covered = 0, converged = 0;
  double squares = 0, errors = 0;
  for (options.seed = 0; options.seed < 100; ++options.seed) {
    const Llc llc = minimum.estimate(options);
    covered += std::abs(llc.value - minimum.llc) <= 2 * llc.error ? 1 : 0;
    converged += llc.fault == ChainFault::none ? 1 : 0;
    squares += std::pow(llc.value - minimum.llc, 2) / 100;
    errors += llc.error / 100;
  }
  fmt::print("{:<28} {} of 100 covered, {} converged; error {:.4f} stated, {:.4f} in fact\n", name, covered,
             converged, errors, std::sqrt(squares));
  std::fflush(stdout);
  INFO(name);
  CHECK(covered >= 90);
  CHECK(errors < 3 * std::sqrt(squares));
}

}  // namespace

// The formulas' values are by quadrature. Those of the networks are from long runs of another sampler.
TEST_CASE("the defaults give known coefficients", "[.calibration][table]") {
  for (const auto& [text, llc] :
       {std::pair{"x1^2*x2^2", 0.4123}, {"x1^2*x2^4", 0.2358}, {"x1^2 + x2^4", 0.7491}})
    check_within(0.05, text, formula(text, llc));
  check_within(0.05, "quadratic, 1e-4 to 1", quadratic(geometric(10, 1e-4, 1)));
  check_within(0.05, "quadratic, 1 to 1e4", quadratic(geometric(50, 1, 1e4)));
  check_within(0.05, "quadratic, 1e-4 and 1", quadratic({1e-4, 1}));
  check_within(0.10, "regression, SGLD", regression(20'000, 20, 1000, 1), {.sampler = SamplerKind::sgld});
  check_within(0.05, "5-3-5, rank 0", deep_linear(5, 3, 0, 6.33));
  check_within(0.05, "5-3-5, rank 3", deep_linear(5, 3, 3, 10.47));
  check_within(0.05, "10-10-10, rank 5", deep_linear(10, 10, 5, 46.6));
}

TEST_CASE("two standard errors hold the truth with Hamiltonian chains", "[.calibration][coverage]") {
  check_coverage("HMC, quadratic", quadratic(geometric(10, 1e-2, 1)), {});
  check_coverage("HMC, x1^2*x2^2, 1000 draws", formula("x1^2*x2^2", 0.4123), {.draws = 1000});
}

TEST_CASE("two standard errors hold the truth with Langevin chains", "[.calibration][coverage]") {
  check_coverage("SGLD, quadratic", quadratic(geometric(10, 0.1, 1)), {.sampler = SamplerKind::sgld});
  check_coverage("SGLD, regression, 3000 draws", regression(1000, 5, 5, 1),
                 {.draws = 3000, .batch_size = 100});
}
