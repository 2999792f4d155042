#include "analysis/solvers/minres.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "analysis/solvers/operators.hpp"

namespace lossland {
namespace {

// Moves `inside` along a direction as far as the sphere.
void move_to_radius(Vector& inside, Vector direction, double radius) {
  normalize(direction);
  const double along = dot(inside, direction) / radius, length = norm(inside) / radius;
  add_scaled(inside, radius * (std::sqrt(along * along + std::max(0.0, 1 - length * length)) - along),
             direction);
}

struct Rotation {
  double cosine = 1, sine = 0;
};

// Lanczos vectors v make H tridiagonal, Givens rotations make that triangular, and each step moves along a
// column p of V R^-1. To keep all numbers near 1, it solves (H / gain) x = -g / |g|, and s = x |g| / gain.
void iterate(const SymmetricOperator& hessian, const Vector& gradient, const NewtonStepOptions& options,
             NewtonStep& result) {
  const double length = result.residual;
  Vector v = result.step.space().adopt(gradient), last_v = result.step, p = last_v, last_p = last_v;
  divide(v, length);
  Rotation rotation, last_rotation;
  // `left` is the residual's share of |g|, with a sign.
  double beta = 0, left = -1;
  for (Index products = 0; std::abs(left) > options.tolerance; ++products) {
    result.out_of_products = products == options.max_products;
    if (result.out_of_products) return;
    Vector next = v.space().adopt(hessian * v);
    const double gain = norm(next);
    result.norm = std::max(result.norm, gain);
    if (products == 0) result.gradient_gain = gain;
    if (result.gradient_gain == 0) return;
    divide(next, result.gradient_gain);
    add_scaled(next, -beta, last_v);
    const double alpha = dot(next, v);
    add_scaled(next, -alpha, v);
    const double next_beta = normalize(next);

    const double far = last_rotation.sine * beta;
    const double near = rotation.sine * alpha + rotation.cosine * last_rotation.cosine * beta;
    const double pivot = rotation.cosine * alpha - rotation.sine * last_rotation.cosine * beta;
    const double diagonal = std::hypot(pivot, next_beta);
    last_rotation = std::exchange(rotation, {pivot / diagonal, next_beta / diagonal});
    add_combination(last_p, std::array{1 / diagonal, -near / diagonal}, std::array{v, p}, -far / diagonal);
    std::swap(p, last_p);

    const double factor = rotation.cosine * left * (length / result.gradient_gain);
    Vector step = moved(result.step, factor, p);
    const double step_length = norm(step);
    // A singular H can break MINRES down. The iterate before was then the least-squares solution.
    if (!std::isfinite(step_length)) return;
    result.at_radius = step_length > options.radius;
    if (result.at_radius)
      return move_to_radius(result.step, scaled(std::copysign(1, factor), p), options.radius);
    result.step = std::move(step);
    left *= -rotation.sine;
    beta = next_beta;
    last_v = std::exchange(v, std::move(next));
  }
}

}  // namespace

NewtonStep newton_step(const SymmetricOperator& hessian, const Vector& gradient,
                       const NewtonStepOptions& options) {
  NewtonStep result{.step = solver_space(hessian.space(), options.tolerance).zeros(),
                    .residual = norm(gradient)};
  if (result.residual == 0) return result;
  iterate(hessian, gradient, options, result);
  const double residual = norm(moved(gradient, 1, hessian * result.step));
  if (residual <= result.residual) {
    result.residual = residual;
  } else {
    scale(result.step, 0);
  }
  return result;
}

}  // namespace lossland
