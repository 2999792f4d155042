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
  Doubles integrals;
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

// How widely the eigenvalues that a node stands for may be spread: over the gap to its nearest neighbour,
// unless it has converged.
double spread_of(const Quadrature& probe, std::size_t i) {
  double spread = probe.residuals[i];
  if (i > 0) spread = std::min(spread, probe.nodes[i] - probe.nodes[i - 1]);
  if (i + 1 < probe.nodes.size()) spread = std::min(spread, probe.nodes[i + 1] - probe.nodes[i]);
  return spread;
}

// The probe's density at x, per decade. Each node is a Gaussian in log10|x| on its own side of 0, and what
// falls below the resolution is mirrored back, so that the curve's integral is the weight beyond it.
double height_per_decade(const Quadrature& probe, double x, double resolution) {
  double height = 0;
  for (std::size_t i = 0; i < probe.nodes.size(); ++i) {
    const double node = probe.nodes[i];
    if (std::abs(node) <= resolution || (node < 0) != (x < 0)) continue;
    const double width =
        std::max(kLogDensityWidth, 0.6 * std::log10(1 + spread_of(probe, i) / std::abs(node)));
    const double centre = std::log10(std::abs(node) / resolution), at = std::log10(std::abs(x) / resolution);
    for (const double z : {(at - centre) / width, (at + centre) / width})
      height += std::abs(z) < 10
                    ? probe.weights[i] * std::exp(-z * z / 2) / (width * std::sqrt(2 * std::numbers::pi))
                    : 0;
  }
  return height;
}

// Keeps each new Lanczos vector orthogonal to all before it. Without that, copies of the large eigenvalues
// would use up the steps that the small ones need.
LanczosRecurrences::Projection against_all_earlier(Vector start) {
  normalize(start);
  return [basis = std::vector{std::move(start)}](Vector& next) mutable {
    // A second pass removes what rounding left of the first.
    project_out(next, basis);
    project_out(next, basis);
    normalize(basis.emplace_back(next));
  };
}

}  // namespace

LogDensity log_density(const std::vector<Quadrature>& probes, double rounding) {
  constexpr double kPointsPerDecade = 40;
  const Range range = range_of(probes);
  const double least = std::max(rounding * range.norm(), 1e-290);
  double unresolved = 0, smallest = range.norm();
  for (const Quadrature& probe : probes) {
    for (std::size_t i = 0; i < probe.nodes.size(); ++i) {
      const double size = std::abs(probe.nodes[i]), spread = spread_of(probe, i);
      // Such a node does not place its eigenvalues to within a third of a decade.
      if (spread > size / 2) unresolved = std::max(unresolved, size + spread / 2);
      smallest = std::min(smallest, size);
    }
  }
  LogDensity log{.resolution = std::max({least, unresolved, smallest / 10}),
                 .limited_by_rounding = unresolved <= least};
  const bool exact = probes.size() == 1;
  log.unresolved_share =
      integrate(probes, exact, [&](double node) { return std::abs(node) <= log.resolution ? 1 : 0; }).value;
  log.grid = {0};
  for (const auto& [sign, end] : {std::pair{-1.0, -range.low}, {1.0, range.high}}) {
    const double decades =
        end > log.resolution ? std::log10(end / log.resolution) + 4 * kLogDensityWidth : -1;
    for (int i = 0; i <= decades * kPointsPerDecade; ++i)
      log.grid.push_back(sign * log.resolution * std::pow(10.0, i / kPointsPerDecade));
  }
  std::ranges::sort(log.grid);
  for (const double x : log.grid) {
    Doubles heights;
    for (const Quadrature& probe : probes)
      heights.push_back(x == 0 ? NAN : height_per_decade(probe, x, log.resolution));
    const Estimate height = exact || x == 0 ? exactly(heights[0]) : estimate_mean(heights);
    log.mean.push_back(height.value);
    log.low.push_back(std::max(height.low, 0.0));
    log.high.push_back(height.high);
  }
  return log;
}

bool is_exact(const DensityOptions& options, Index size) {
  // The matrix must take no more products than the probes would, and its eigenvalues only seconds.
  constexpr Index kLargest = 2000;
  return options.logarithmic && size <= std::min(options.steps * options.probes, kLargest);
}

Density estimate_density(const SymmetricOperator& matrix, const DensityOptions& options, Runner& runner) {
  Counted counted(matrix, "density", runner);
  if (is_exact(options, matrix.size())) {
    counted.expect(static_cast<double>(matrix.size()));
    Density density = exact_density(symmetric_eigenvalues(dense_matrix(counted)), options.margin);
    density.products = counted.products();
    return density;
  }
  const Index block =
      options.logarithmic ? 1 : block_size(matrix.space(), 3, static_cast<double>(options.memory));
  counted.expect(static_cast<double>(options.steps * options.probes));
  std::vector<Quadrature> probes;
  for (Index first = 0; first < options.probes; first += block) {
    const Index count = std::min(block, options.probes - first);
    std::vector<Vector> starts;
    for (Index i = first; i < first + count; ++i)
      starts.push_back(
          random_signs(matrix.space(), {options.seed, "density", static_cast<std::uint64_t>(i)}));
    // Lost orthogonality repeats a node and splits its weight, which leaves the quadrature as it was.
    auto projection = options.logarithmic ? against_all_earlier(starts[0]) : nullptr;
    LanczosRecurrences lanczos(counted, std::move(starts), std::move(projection));
    const Index steps = options.logarithmic ? std::min(options.steps, matrix.size()) : options.steps;
    for (Index step = 0; step < steps && !lanczos.all_ended(); ++step) lanczos.step();
    for (const Tridiagonal& t : lanczos.tridiagonals()) probes.push_back(quadrature_of(t));
  }
  const double margin = options.margin.value_or(default_margin(probes));
  Density density = summarize(std::move(probes), margin, false);
  if (options.semidefinite) density.negative_share = exactly(0);
  density.products = counted.products();
  return density;
}

Density exact_density(const Doubles& eigenvalues, std::optional<double> margin) {
  const std::vector<Quadrature> all{{eigenvalues,
                                     Doubles(eigenvalues.size(), 1 / static_cast<double>(eigenvalues.size())),
                                     Doubles(eigenvalues.size())}};
  return summarize(all, margin.value_or(kRoundingMargin * range_of(all).norm()), true);
}

}  // namespace lossland
