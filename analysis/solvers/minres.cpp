#include "analysis/solvers/minres.hpp"

#include <Eigen/IterativeLinearSolvers>
#include <algorithm>
#include <cmath>
#include <functional>
// Needs the solvers' base classes, above. The module's own header would bring a dozen more solvers.
#include <unsupported/Eigen/src/IterativeSolvers/MINRES.h>

#include "analysis/spectra/operators.hpp"

namespace lossland {
namespace {
struct MatrixFree;
}  // namespace
}  // namespace lossland

// Eigen's documented way to give its solvers a matrix-free operator.
template <>
struct Eigen::internal::traits<lossland::MatrixFree> : Eigen::internal::traits<Eigen::SparseMatrix<double>> {
};

namespace lossland {
namespace {

struct MatrixFree : Eigen::EigenBase<MatrixFree> {
  using Scalar = double;
  using RealScalar = double;
  using StorageIndex = int;
  enum { ColsAtCompileTime = Eigen::Dynamic, MaxColsAtCompileTime = Eigen::Dynamic, IsRowMajor = 0 };

  Eigen::Index dimension = 0;
  std::function<void(ConstSpan, Span)> multiply;

  Eigen::Index rows() const { return dimension; }
  Eigen::Index cols() const { return dimension; }
  Eigen::VectorXd operator*(const Eigen::VectorXd& vector) const {
    Eigen::VectorXd result(dimension);
    multiply(ConstSpan(vector.data(), dimension), Span(result.data(), dimension));
    return result;
  }
};

// Eigen's solvers have no callback, so a product looks at the iterate and throws this.
struct Stop {};

// Moves `inside` towards `outside` as far as the sphere.
void move_to_radius(Span inside, ConstSpan outside, double radius) {
  Vector direction = moved(outside, -1, inside);
  normalize(direction);
  const double along = dot(inside, direction) / radius, length = norm(inside) / radius;
  add_scaled(inside, radius * (std::sqrt(along * along + std::max(0.0, 1 - length * length)) - along),
             direction);
}

}  // namespace

NewtonStep newton_step(const SymmetricOperator& hessian, ConstSpan gradient,
                       const NewtonStepOptions& options) {
  const Index size = hessian.size();
  NewtonStep result{.step = Vector(size), .residual = norm(gradient)};
  if (result.residual == 0) return result;

  // Eigen squares what it is given, so it solves (H / gain) x = -g / |g|, and s = x |g| / gain.
  const double length = result.residual;
  Eigen::VectorXd x = Eigen::VectorXd::Zero(size);
  const auto accept_iterate = [&] {
    const ConstSpan iterate(x.data(), size);
    const double unit = result.gradient_gain > 0 ? length / result.gradient_gain : 0;
    const double step_length = unit * norm(iterate);
    // A singular H can break MINRES down; the iterate before was then the least-squares solution.
    if (!std::isfinite(step_length)) return false;
    result.at_radius = step_length > options.radius;
    if (result.at_radius) {
      move_to_radius(result.step, moved(Vector(size), unit, iterate), options.radius);
    } else {
      Eigen::VectorXd::Map(result.step.data(), size) = unit * x;
    }
    return !result.at_radius;
  };

  Index calls = 0;
  MatrixFree matrix;
  matrix.dimension = size;
  matrix.multiply = [&](ConstSpan vector, Span image) {
    // The first call is for the residual of the guess, which is 0.
    if (calls++ == 0) return std::fill(image.begin(), image.end(), 0.0);
    if (!accept_iterate() || !all_finite(vector)) throw Stop{};
    hessian.multiply(vector, image);
    const double gain = norm(image);
    result.norm = std::max(result.norm, gain);
    if (result.gradient_gain == 0) result.gradient_gain = gain;
    if (result.gradient_gain == 0) throw Stop{};
    Eigen::VectorXd::Map(image.data(), size) /= result.gradient_gain;
  };

  Eigen::MINRES<MatrixFree, Eigen::Lower | Eigen::Upper, Eigen::IdentityPreconditioner> solver;
  solver.compute(matrix).setTolerance(options.tolerance).setMaxIterations(options.max_products);
  const Eigen::VectorXd right_side = Eigen::VectorXd::Map(gradient.data(), size) / -length;
  try {
    x = solver.solve(right_side);
    result.out_of_products = accept_iterate() && solver.info() != Eigen::Success;
  } catch (const Stop&) {
    // The step is the last iterate that was accepted.
  }

  const double residual = norm(moved(gradient, 1, product(hessian, result.step)));
  if (residual <= length) {
    result.residual = residual;
  } else {
    result.step.assign(size, 0);
  }
  return result;
}

}  // namespace lossland
