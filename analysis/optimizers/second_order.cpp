#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/optimizers/line_search.hpp"
#include "analysis/optimizers/methods.hpp"
#include "analysis/solvers/krylov.hpp"
#include "analysis/solvers/minres.hpp"
#include "analysis/solvers/operators.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {
namespace {

struct Limits {
  double damping;
  // Of a residual, relative to the gradient.
  double tolerance;
  Index products;
};

std::unique_ptr<SymmetricOperator> damped(const SymmetricOperator& matrix, double damping) {
  return make_operator(matrix.space(),
                       [&matrix, damping](const Vector& x) { return moved(matrix * x, damping, x); });
}

// -(F + damping)^-1 g by conjugate gradients, as far as the matrix is positive.
Vector natural_step(const SymmetricOperator& metric, const Vector& gradient, const Limits& limits) {
  const auto matrix = damped(metric, limits.damping);
  Vector residual = solver_space(metric.space(), limits.tolerance).adopt(gradient),
         step = residual.space().zeros();
  const double length = normalize(residual);
  Vector direction = residual;
  double squared = 1;
  double largest = 0;
  for (Index i = 0; i < limits.products && std::sqrt(squared) > limits.tolerance; ++i) {
    const Vector image = *matrix * direction;
    const double curvature = dot(direction, image);
    const double quotient = curvature / dot(direction, direction);
    largest = std::max(largest, quotient);
    if (!(quotient > 1e-14 * largest)) return i > 0 ? step : moved(step, -1, gradient);
    add_scaled(step, -length * squared / curvature, direction);
    add_scaled(residual, -squared / curvature, image);
    const double before = std::exchange(squared, dot(residual, residual));
    add_scaled(direction, 1, residual, squared / before);
  }
  return step;
}

// -(|H| + damping)^-1 g in the Krylov subspace of g (Dauphin et al. 2014).
Vector saddle_free_step(const SymmetricOperator& hessian, const Vector& gradient, const Limits& limits) {
  const Index capacity = std::min(limits.products, hessian.size());
  Vector start = solver_space(hessian.space(), limits.tolerance).adopt(gradient);
  const double length = normalize(start);
  Krylov krylov(hessian, std::move(start));
  const Tridiagonal& t = krylov.tridiagonal();
  while (t.size() < capacity && t.off_diagonal.back() > limits.tolerance * norm(t.diagonal)) krylov.extend();
  const Eigensystem ritz = tridiagonal_eigensystem(t.diagonal, t.off_diagonal);
  const double largest = std::max(-ritz.values.front(), ritz.values.back());
  // Without any curvature, it is a step of plain descent.
  const double least = largest + limits.damping > 0 ? 100 * limits.tolerance * largest : 1;
  Doubles weights(t.size());
  for (Index i = 0; i < t.size(); ++i) {
    const double curvature = std::max(std::abs(ritz.values[i]) + limits.damping, least);
    add_scaled(weights, -length * ritz.vectors(i, 0) / curvature, ritz.vectors.row(i));
  }
  return combination(weights, krylov.basis());
}

// Steps along -M^-1 g. Newton's method seeks any critical point, so it takes the step as it is. So do the
// others if a rate is given; if not, they shorten a step that does not lower the loss.
class SecondOrder : public Optimizer {
 public:
  using Optimizer::Optimizer;

 private:
  Vector full_step(const Landscape& landscape, const Vector& point, const Vector& gradient) const {
    const Method method = settings().method;
    // A network's matrices are singular.
    const double damping = landscape.samples() > 0 && method != Method::newton ? 0.001 : 0;
    const Limits limits{
        settings().damping.value_or(damping), landscape.precision() == Precision::float32 ? 1e-6 : 1e-13,
        static_cast<Index>(settings().iterations.value_or(default_iterations(method, landscape.size())))};
    const auto matrix = landscape.curvature(
        point, method == Method::natural_gradient ? Matrix::gauss_newton : Matrix::hessian);
    Runner silent;
    const Counted finite(*matrix, {}, silent);
    if (method == Method::natural_gradient) return natural_step(finite, gradient, limits);
    if (method == Method::saddle_free_newton) return saddle_free_step(finite, gradient, limits);
    return newton_step(*damped(finite, limits.damping), gradient, {limits.tolerance, limits.products}).step;
  }

  Move advance(const Iterate& here, double rate, Vector& point) override {
    const Chart chart(here.landscape, manifold(), point);
    const Landscape& local = *chart.landscape();
    const Vector gradient = chart.coordinates(here.gradient);
    if (norm(gradient) == 0) return Move::finished;
    Vector step;
    try {
      step = full_step(local, chart.origin(), gradient);
    } catch (const NotFinite&) {
      scale(point, std::nan(""));
      return Move::stepped;
    }
    if (is_negligible(norm(step), point, local.precision())) return Move::finished;
    if (settings().method != Method::newton && !settings().lr && rate > 0) {
      rate = search_line(local, {chart.origin(), step, here.loss, dot(gradient, step)}, rate, rate);
      if (rate == 0) return Move::finished;
    }
    scale(step, rate);
    follow_geodesic(manifold(), point, chart.vector(step));
    return Move::stepped;
  }
};

}  // namespace

Index default_iterations(Method method, Index size) {
  // The saddle-free step also decomposes its Krylov matrix, in cubic time.
  const Index largest_solved = method == Method::saddle_free_newton ? 100 : 1000;
  return size <= largest_solved ? std::max<Index>(500, 2 * size) : 30;
}

std::unique_ptr<Optimizer> make_second_order(const OptimizerSettings& settings,
                                             const OptimizerContext& context) {
  return std::make_unique<SecondOrder>(settings, context);
}

OptimizerMemory second_order_memory(const OptimizerSettings& settings, const Landscape& landscape,
                                    const Space& space) {
  // Conjugate gradients hold the residual, the step, the direction, and its product before and after damping.
  constexpr double kConjugateGradientVectors = 5;
  // Beside the basis are Lanczos's residual and product, and the step.
  constexpr double kBesideBasis = 3;
  const Method method = settings.method;
  const double basis =
      std::min<double>(settings.iterations.value_or(default_iterations(method, space.size)), space.size);
  const double solver = method == Method::saddle_free_newton ? basis + kBesideBasis
                        : method == Method::newton           ? kMinresVectors
                                                             : kConjugateGradientVectors;
  const double step_and_trial = 2;
  OptimizerMemory memory{0, {.vectors = space.bytes(solver + step_and_trial)}};
  memory.step.runs(landscape, {Work::Kind::curvature,
                               method == Method::natural_gradient ? Matrix::gauss_newton : Matrix::hessian});
  return memory;
}

}  // namespace lossland
