#include "analysis/sampling/plan.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/packing.hpp"
#include "analysis/solvers/lanczos.hpp"
#include "analysis/solvers/operators.hpp"

namespace lossland {
namespace {

// One chain's budget is about this many multiply-adds, which take a core some ten seconds.
constexpr double kChainWork = 2e11;
constexpr double kFewestGradients = 4000, kMostGradients = 3e6;
// With fewer gradients than this, Hamiltonian chains get little further than their warm-up.
constexpr double kHamiltonianGradients = 30'000;
constexpr double kFormulaCall = 2e4, kNetworkCall = 4e5;
// The cost of a sample's loss, and of a parameter's update.
constexpr double kSampleOverhead = 100, kParameterOverhead = 30;

constexpr Index kProbeSteps = 30;
// A chain is to last this many times 1 / (step localization), in which a flat direction's variance settles.
constexpr double kSettlingTimes = 6;

double affordable_gradients(const Landscape& landscape, Index samples, const GradientCost& cost) {
  const auto size = static_cast<double>(landscape.size());
  return kChainWork /
         (cost.per_call.value_or(samples > 0 ? kNetworkCall : kFormulaCall) + kParameterOverhead * size +
          static_cast<double>(samples) * (cost.per_sample.value_or(size) + kSampleOverhead));
}

// Lanczos quadrature gives the Ritz values, and the number of eigenvalues that each stands for.
std::vector<Doubles> rough_density(const SymmetricOperator& hessian, std::uint64_t seed, Runner& runner) {
  Counted counted(hessian, "curvature", runner);
  counted.expect(kProbeSteps);
  LanczosRecurrences lanczos(counted, {random_unit_vector(hessian.space(), {seed, "llc probe"})});
  try {
    for (Index i = 0; i < std::min(kProbeSteps, hessian.size()) && !lanczos.all_ended(); ++i) lanczos.step();
  } catch (const NotFinite&) {
    // The loss has a cusp here. Chains need no Hessian, and find their step while they warm up.
    return {{0.0}, {0.0}};
  }
  const Tridiagonal& matrix = lanczos.tridiagonals()[0];
  Eigensystem system = tridiagonal_eigensystem(matrix.diagonal, matrix.off_diagonal);
  Doubles counts;
  for (Index i = 0; i < matrix.size(); ++i) {
    system.values[i] = std::max(system.values[i], 0.0);
    counts.push_back(static_cast<double>(hessian.size()) * std::pow(system.vectors(i, 0), 2));
  }
  return {system.values, counts};
}

double gradient_noise(const Landscape& landscape, const Vector& center, const Minibatches& batches) {
  const Index count = std::min(kProbeBatches, batches.size());
  double squares = 0;
  Vector previous, gradient;
  for (Index batch = 0; batch < count && count > 1; ++batch, std::swap(previous, gradient)) {
    batches.select(landscape, batch)->gradient(center, gradient);
    if (batch > 0) squares += std::pow(norm(moved(gradient, -1, previous)), 2);
  }
  return squares > 0 ? squares / static_cast<double>(2 * (count - 1)) : 0;
}

}  // namespace

double default_nbeta(Index samples) {
  const auto n = static_cast<double>(samples);
  return samples == 0 ? kFormulaNbeta : n / std::max(std::log(n), 1.0);
}

SamplerKind choose_sampler(const Landscape& landscape, const LlcOptions& options) {
  if (options.sampler != SamplerKind::automatic) return options.sampler;
  if (options.step_size || options.batch_size) return SamplerKind::sgld;
  return landscape.samples() == 0 ||
                 affordable_gradients(landscape, landscape.samples(), options.cost) >= kHamiltonianGradients
             ? SamplerKind::hmc
             : SamplerKind::sgld;
}

Index batch_samples(const Landscape& landscape, const LlcOptions& options) {
  if (choose_sampler(landscape, options) == SamplerKind::hmc) return landscape.samples();
  return std::min(landscape.samples(), options.batch_size.value_or(kUsualBatch));
}

double gradient_budget(const Landscape& landscape, const LlcOptions& options) {
  const bool is_hamiltonian = choose_sampler(landscape, options) == SamplerKind::hmc;
  return std::clamp(affordable_gradients(landscape, batch_samples(landscape, options), options.cost),
                    is_hamiltonian ? kHamiltonianGradients : kFewestGradients, kMostGradients);
}

Geometry::Geometry(const Landscape& landscape, const Vector& center, const Minibatches& batches,
                   std::uint64_t seed, const std::string& name, Runner& runner) {
  const auto measure = [&](Index /*unit*/) {
    const std::vector<Doubles> density = rough_density(
        *batches.select(landscape, 0, kProbeBatches)->curvature(center, Matrix::hessian), seed, runner);
    return pack_lists({density[0], density[1], Doubles{gradient_noise(landscape, center, batches)}});
  };
  const std::vector<Doubles> lists =
      unpack_lists(runner.run({.name = name, .units = 1, .compute = measure})[0].numbers);
  eigenvalues_ = lists[0];
  counts_ = lists[1];
  noise_ = lists[2][0];
}

double Geometry::top_eigenvalue() const { return eigenvalues_.back(); }

double Geometry::quadratic_llc(double nbeta, double localization) const {
  double llc = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i)
    llc += counts_[i] / 2 * nbeta * eigenvalues_[i] / (nbeta * eigenvalues_[i] + localization);
  return llc;
}

// A chain is stable below 4 / stiffness, but the curvature is higher on some batches and at some points.
StepLimits Geometry::step_limits(double nbeta, double localization) const {
  return {1 / stiffness(nbeta, localization), quadratic_llc(nbeta, localization) / 2};
}

double Geometry::langevin_step(double nbeta, double localization) const {
  const double bias_rate = nbeta * (dot(counts_, eigenvalues_) + nbeta * noise_) / 8;
  return step_limits(nbeta, localization).step_for(quadratic_llc(nbeta, localization), bias_rate);
}

double Geometry::least_localization(double nbeta, double steps) const {
  // Far beyond the loss's own stiffness, a greater localization shortens the step as much as the way.
  for (double power = 1;; power *= 10) {
    for (const double localization : {power, 3 * power}) {
      if (!(localization < nbeta * top_eigenvalue()) ||
          langevin_step(nbeta, localization) * localization * steps >= kSettlingTimes)
        return localization;
    }
  }
}

}  // namespace lossland
