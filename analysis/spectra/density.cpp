#include "analysis/spectra/density.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/solvers/lanczos.hpp"
#include "analysis/solvers/operators.hpp"

namespace lossland {
namespace {

constexpr Index kGridPoints = 1024;
// Shares of the spectrum's range and of its norm.
constexpr double kWidth = 0.004;
constexpr double kLeastMargin = 1e-3;
constexpr double kMostMargin = 2e-2;
constexpr double kRoundingMargin = 1e-6;

struct Range {
  double low, high;

  double norm() const { return std::max(std::abs(low), std::abs(high)); }
};

Range range_of(const std::vector<Quadrature>& probes) {
  Range range{probes.front().nodes.front(), probes.front().nodes.back()};
  for (const Quadrature& probe : probes) {
    range = {std::min(range.low, probe.nodes.front()), std::max(range.high, probe.nodes.back())};
  }
  return range;
}

// Most of a network's eigenvalues are almost 0, and the node that stands for them falls on either side by
// chance. The gap between the nodes around 0 keeps it out of the count.
double resolved_margin(const std::vector<Quadrature>& probes) {
  double widest = 0;
  for (const Quadrature& probe : probes) {
    const auto above = std::lower_bound(probe.nodes.begin(), probe.nodes.end(), 0.0);
    if (above != probe.nodes.begin() && above != probe.nodes.end())
      widest = std::max(widest, *above - above[-1]);
  }
  const double norm = range_of(probes).norm();
  return std::clamp(widest, kLeastMargin * norm, kMostMargin * norm);
}

// A margin that reaches most of the way to the lowest node would hide the negative eigenvalues altogether.
// All of them are then counted, and the error says how well.
double default_margin(const std::vector<Quadrature>& probes) {
  const Range range = range_of(probes);
  const double margin = resolved_margin(probes);
  return margin < -range.low / 2 ? margin : kRoundingMargin * range.norm();
}

// The mean over the probes of the integral of a function that is never negative.
template <class Function>
Estimate integrate(const std::vector<Quadrature>& probes, bool exact, Function function) {
  Vector integrals;
  for (const Quadrature& probe : probes) {
    double sum = 0;
    for (std::size_t i = 0; i < probe.nodes.size(); ++i) sum += probe.weights[i] * function(probe.nodes[i]);
    integrals.push_back(sum);
  }
  Estimate estimate = exact ? exactly(integrals.front()) : estimate_mean(integrals);
  estimate.low = std::max(estimate.low, 0.0);
  return estimate;
}

// By the Chebyshev-Markov-Stieltjes inequalities, a count up to -margin is known only to the weight of the
// nodes on either side of it, unless their eigenvalues keep clear of it. Every probe errs alike, so their
// spread does not show this. The node above stands for the zeros, and matters only inside the resolved
// margin.
double unresolved_share(const std::vector<Quadrature>& probes, double margin) {
  const bool among_zeros = margin < resolved_margin(probes) || -margin <= range_of(probes).low;
  double sum = 0;
  for (const Quadrature& probe : probes) {
    const Index above = std::ranges::lower_bound(probe.nodes, -margin) - probe.nodes.begin();
    const auto doubt = [&](Index i) {
      const bool reaches =
          i >= 0 && i < std::ssize(probe.nodes) && std::abs(probe.nodes[i] + margin) < probe.residuals[i];
      return reaches ? probe.weights[i] : 0;
    };
    sum += std::max(doubt(above - 1), among_zeros ? doubt(above) : 0);
  }
  return sum / static_cast<double>(probes.size());
}

Estimate share_below(const std::vector<Quadrature>& probes, double margin, bool exact) {
  const Estimate share = integrate(probes, exact, [&](double node) { return node < -margin ? 1 : 0; });
  const double unresolved = unresolved_share(probes, margin);
  return {share.value, std::hypot(share.error, unresolved), std::max(share.low - 2 * unresolved, 0.0),
          std::min(share.high + 2 * unresolved, 1.0)};
}

Density summarize(std::vector<Quadrature> probes, double margin, bool exact) {
  Density density{.probes = std::move(probes), .margin = margin};
  density.negative_share = share_below(density.probes, margin, exact);
  density.near_zero_share =
      integrate(density.probes, exact, [&](double node) { return std::abs(node) <= margin ? 1 : 0; }).value;

  const Range range = range_of(density.probes);
  // A spectrum of one point still gets a visible peak.
  const double extent = std::max(range.high - range.low, 1e-3 * range.norm());
  const double width = density.width = kWidth * (extent > 0 ? extent : 1);
  const double first = range.low - 5 * width, last = range.high + 5 * width;
  for (Index i = 0; i < kGridPoints; ++i) {
    const double x = std::lerp(first, last, static_cast<double>(i) / (kGridPoints - 1));
    const Estimate height = integrate(density.probes, exact, [&](double node) {
      const double z = (x - node) / width;
      return std::abs(z) < 10 ? std::exp(-z * z / 2) / (width * std::sqrt(2 * std::numbers::pi)) : 0;
    });
    density.grid.push_back(x);
    density.mean.push_back(height.value);
    density.low.push_back(height.low);
    density.high.push_back(height.high);
  }
  return density;
}

Quadrature quadrature_of(const Tridiagonal& t) {
  const Eigensystem ritz = tridiagonal_eigensystem(t.diagonal, t.off_diagonal);
  Quadrature quadrature{.nodes = ritz.values};
  for (Index i = 0; i < t.size(); ++i) {
    quadrature.weights.push_back(ritz.vectors(i, 0) * ritz.vectors(i, 0));
    quadrature.residuals.push_back(std::abs(ritz.vectors(i, t.size() - 1)) * t.off_diagonal.back());
  }
  return quadrature;
}

}  // namespace

Density estimate_density(const SymmetricOperator& matrix, const DensityOptions& options, Runner& runner) {
  const Index block = block_size(matrix.space(), 3, static_cast<double>(options.memory));
  Counted counted(matrix, "density", runner);
  counted.expect(static_cast<double>(options.steps * options.probes));
  std::vector<Quadrature> probes;
  for (Index first = 0; first < options.probes; first += block) {
    const Index count = std::min(block, options.probes - first);
    std::vector<Vec> starts;
    for (Index i = first; i < first + count; ++i)
      starts.push_back(
          random_signs(matrix.space(), {options.seed, "density", static_cast<std::uint64_t>(i)}));
    // Lost orthogonality repeats a node and splits its weight, which leaves the quadrature as it was.
    LanczosRecurrences lanczos(counted, std::move(starts));
    for (Index step = 0; step < options.steps && !lanczos.all_ended(); ++step) lanczos.step();
    for (const Tridiagonal& t : lanczos.tridiagonals()) probes.push_back(quadrature_of(t));
  }
  const double margin = options.margin.value_or(default_margin(probes));
  Density density = summarize(std::move(probes), margin, false);
  if (options.semidefinite) density.negative_share = exactly(0);
  density.products = counted.products();
  return density;
}

Density exact_density(const Vector& eigenvalues, std::optional<double> margin) {
  const std::vector<Quadrature> all{{eigenvalues,
                                     Vector(eigenvalues.size(), 1 / static_cast<double>(eigenvalues.size())),
                                     Vector(eigenvalues.size())}};
  return summarize(all, margin.value_or(kRoundingMargin * range_of(all).norm()), true);
}

}  // namespace lossland
