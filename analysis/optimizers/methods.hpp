#pragma once

#include "analysis/optimizers/optimizer.hpp"

// The families of make_optimizer(), one to a file.
namespace lossland {

std::unique_ptr<Optimizer> make_first_order(const OptimizerSettings& settings,
                                            const OptimizerContext& context);
std::unique_ptr<Optimizer> make_second_order(const OptimizerSettings& settings,
                                             const OptimizerContext& context);
std::unique_ptr<Optimizer> make_perturbed_descent(const OptimizerSettings& settings,
                                                  const OptimizerContext& context);
std::unique_ptr<Optimizer> make_lbfgs(const OptimizerSettings& settings, const OptimizerContext& context);

// Their parts of optimizer_memory().
OptimizerMemory first_order_memory(const OptimizerSettings& settings, const Space& space);
OptimizerMemory second_order_memory(const OptimizerSettings& settings, const Landscape& landscape,
                                    const Space& space);
OptimizerMemory perturbed_descent_memory(const Landscape& landscape, const Space& space);
OptimizerMemory lbfgs_memory(const OptimizerSettings& settings, const Space& space);

// On a quadratic, a first-order method is stable while the top eigenvalue of P^-1 H stays below `limit`.
// The diagonal of P is sqrt(second moment) root_scale + offset.
struct StabilityRule {
  double limit = 0;
  double root_scale = 0;
  double offset = 1;
};

// An adaptive method must have taken at least one step.
StabilityRule stability_rule(const OptimizerSettings& settings, double rate, Index steps);

// The most matrix products in a step of a method that solves for it, unless its settings say otherwise.
Index default_iterations(Method method, Index size);

// Whether a step is lost in the rounding of `point`.
bool is_negligible(double step_length, const Vector& point, Precision precision);

}  // namespace lossland
