#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

// clang-format off
enum class Method {
  gd, momentum, nesterov, adagrad, rmsprop, adam, adamw,
  natural_gradient, newton, saddle_free_newton, perturbed_gd, lbfgs,
};
// clang-format on

enum class Schedule { constant, step, cosine };

// One optimiser. First-order methods follow PyTorch in their formulas, names and defaults. An absent number
// takes the method's own default, or is derived from the curvature.
struct OptimizerSettings {
  Method method = Method::gd;
  // As the user wrote it.
  std::string label;
  std::optional<double> lr;

  // gd, momentum, nesterov, rmsprop.
  std::optional<double> momentum;
  std::optional<double> dampening;
  // rmsprop.
  std::optional<double> alpha;
  // adam, adamw.
  std::optional<double> beta1, beta2;
  // adagrad, rmsprop, adam, adamw.
  std::optional<double> eps;
  // PyTorch's weight_decay: adamw shrinks the weights by lr * decay; the others add decay * w to the
  // gradient.
  std::optional<double> decay;

  // natural-gradient, newton, saddle-free-newton: what is added to the matrix's diagonal, and the most
  // products that one step may use.
  std::optional<double> damping, iterations;
  // lbfgs: the steps remembered.
  std::optional<double> history;
  // perturbed-gd: the ball's radius, the gradient norm that counts as small, the steps to wait after a
  // perturbation, and the fall in loss expected by then.
  std::optional<double> radius, threshold, wait, decrease;

  Schedule schedule = Schedule::constant;
  // step: the rate is multiplied by gamma every step-size steps.
  std::optional<double> step_size, gamma;
  // cosine: the final rate.
  std::optional<double> min_lr;
};

// A number of OptimizerSettings as users name it.
struct Coefficient {
  std::string_view name;
  std::optional<double> OptimizerSettings::*field;
  std::string_view help;
  enum class Range { positive, non_negative, fraction, count } range;
  // Bit m is set if Method m has it.
  unsigned methods;
  // The default, if it is a fixed number, and the methods that have another.
  std::optional<double> usual;
  unsigned exceptions = 0;
  double exceptional = 0;
};
std::span<const Coefficient> optimizer_coefficients();
// Its help, with its defaults.
std::string help_of(const Coefficient& coefficient);
// The number as it was given, or else its fixed default.
double value_of(const OptimizerSettings& settings, std::optional<double> OptimizerSettings::*field);

// Whether a step needs nothing but a gradient, which may then be a noisy one.
constexpr bool is_first_order(Method method) { return method <= Method::adamw; }
// Whether it divides by a running size of the gradient.
constexpr bool is_adaptive(Method method) { return method >= Method::adagrad && method <= Method::adamw; }

std::string_view name_of(Method method);
// "gd, sgd, momentum, ..."
std::string method_names();

// "adam", or "gd,adam:lr=0.01:beta1=0.8,momentum:schedule=cosine". Each optimiser takes from `shared` the
// coefficients that it has and does not set itself. Refuses unknown names, values out of range, and a
// coefficient that no optimiser it is meant for would use.
std::vector<OptimizerSettings> parse_optimizers(std::string_view list, const OptimizerSettings& shared = {});
// Refuses a list of more than one.
OptimizerSettings parse_optimizer(std::string_view text, const OptimizerSettings& shared = {});

// The rate of step 0, 1, ... of `total`, from the initial rate.
double scheduled_rate(const OptimizerSettings& settings, double initial, Index step, Index total);

}  // namespace lossland
