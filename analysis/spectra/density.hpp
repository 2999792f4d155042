#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/runner.hpp"
#include "analysis/statistics.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// Small eigenvalues appear only once the steps have found the large ones, so they need many steps.
inline constexpr Index kLogDensitySteps = 500;
inline constexpr Index kLogDensityProbes = 4;
// The standard deviation of their smoothing in decades, where the nodes allow it.
inline constexpr double kLogDensityWidth = 0.1;

struct DensityOptions {
  Index steps = 80;
  Index probes = 10;
  // Eigenvalues count as negative below -margin. The default is as near to zero as the steps can resolve,
  // unless that would leave out the negative end of the spectrum.
  std::optional<double> margin;
  Index memory = Index{2} << 30;
  std::uint64_t seed = 0;
  // The matrix is known to have no negative eigenvalue.
  bool semidefinite = false;
  // Resolves small eigenvalues too, for Density::log. Each probe then holds one vector for each step.
  bool logarithmic = false;
};

// Whether the eigenvalues come from the whole matrix.
bool is_exact(const DensityOptions& options, Index size);

// Weights that sum to 1 on ascending nodes.
struct Quadrature {
  Doubles nodes;
  Doubles weights;
  // Of each node as a Ritz value: about how widely the eigenvalues that it stands for are spread.
  Doubles residuals;
};

// The share of the eigenvalues per decade of their size, for each sign.
struct LogDensity {
  // Nothing is said of the eigenvalues nearer to 0 than this, but their share.
  double resolution = 0;
  double unresolved_share = 0;
  // Otherwise more steps would resolve more.
  bool limited_by_rounding = false;
  // The grid ascends, and the curves are NaN at its point 0. The band is 95% over the probes.
  Doubles grid, mean, low, high;
};

struct Density {
  // The unsmoothed estimate is their mean.
  std::vector<Quadrature> probes;
  // Smoothed by a Gaussian of standard deviation `width`, with a 95% band over the probes.
  Doubles grid, mean, low, high;
  double width = 0;
  double margin = 0;
  // Its error covers the probes and the spacing of the nodes.
  Estimate negative_share;
  // The share within the margin on either side of zero, whose sign is left open.
  double near_zero_share = 0;
  Index products = 0;
  std::optional<LogDensity> log;
};

// The distribution of all eigenvalues, by stochastic Lanczos quadrature: for a random probe z, the Ritz
// values with the squared first entries of T's eigenvectors match 2 steps - 1 moments of sum (z'v_i)^2
// delta(lambda_i).
Density estimate_density(const SymmetricOperator& matrix, const DensityOptions& options, Runner& runner);

// The same from all eigenvalues, ascending: one probe and no error.
Density exact_density(const Doubles& eigenvalues, std::optional<double> margin);

// `rounding` is the error of the matrix's products, as a share of its norm.
LogDensity log_density(const std::vector<Quadrature>& probes, double rounding);

}  // namespace lossland
