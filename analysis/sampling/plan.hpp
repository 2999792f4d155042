#pragma once

#include <cstdint>
#include <optional>

#include "analysis/sampling/langevin.hpp"

// What is decided before a chain starts: the sampler, the temperature, the localization and the budget.
namespace lossland {

enum class SamplerKind { automatic, sgld, hmc };

// A formula has no number of samples from which to take nbeta.
inline constexpr double kFormulaNbeta = 10'000;
inline constexpr Index kUsualBatch = 256;
// The curvature and the noise are measured on so many batches.
inline constexpr Index kProbeBatches = 4;
// The diagnostics cut each chain into quarters, and need a variance in each.
inline constexpr Index kLeastDraws = 8;

// What a gradient costs, in the multiply-adds of a forward pass that take as long. The budget follows from
// these and not from a clock, so that results can be repeated.
struct GradientCost {
  // By default, that of this library's own formulas or networks.
  std::optional<double> per_call;
  // By default, the number of parameters.
  std::optional<double> per_sample;
};

// What is left open is chosen.
struct LlcOptions {
  SamplerKind sampler = SamplerKind::automatic;
  std::optional<double> nbeta;
  std::optional<double> localization;
  Index chains = 4;
  // Of each chain, after its warm-up. By default, chains run until the error is small or the budget is spent.
  std::optional<Index> draws;
  // It needs `draws`, and is as long by default.
  std::optional<Index> warmup;
  // Giving either of these makes the automatic sampler SGLD.
  std::optional<double> step_size;
  std::optional<Index> batch_size;
  std::uint64_t seed = 0;
  GradientCost cost;
};

// n / ln n for n samples (Watanabe 2013).
double default_nbeta(Index samples);
// It is never `automatic`.
SamplerKind choose_sampler(const Landscape& landscape, const LlcOptions& options);
// The most samples in one gradient of that sampler. It is 0 for a formula.
Index batch_samples(const Landscape& landscape, const LlcOptions& options);
// The gradients that one chain may take if the options do not say how many draws it makes.
double gradient_budget(const Landscape& landscape, const LlcOptions& options);

// The curvature and the gradient's noise at the center, roughly, from a few batches.
class Geometry {
 public:
  // `name` tells this measurement from the others of a run.
  Geometry(const Landscape& landscape, const Vector& center, const Minibatches& batches, std::uint64_t seed,
           const std::string& name, Runner& runner);

  double top_eigenvalue() const;
  // The greatest curvature of U.
  double stiffness(double nbeta, double localization) const {
    return nbeta * top_eigenvalue() + localization;
  }
  StepLimits step_limits(double nbeta, double localization) const;
  // The Langevin step that would be tuned if the loss were quadratic.
  double langevin_step(double nbeta, double localization) const;
  // The least of 1, 3, 10, 30, ... at which Langevin chains fill the flat directions within `steps`.
  double least_localization(double nbeta, double steps) const;

 private:
  // The coefficient of the quadratic model.
  double quadratic_llc(double nbeta, double localization) const;

  // The Hessian has about counts_[i] eigenvalues near eigenvalues_[i]. Negative ones are raised to 0.
  Doubles eigenvalues_, counts_;
  // The trace of the covariance of a batch's gradient.
  double noise_ = 0;
};

}  // namespace lossland
