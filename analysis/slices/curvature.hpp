#pragma once

#include "analysis/slices/grid.hpp"
#include "analysis/solvers/eigenpairs.hpp"

namespace lossland {

// Unit eigenvectors of the Hessian, with what a quadratic model along them needs.
struct EigenAxes {
  std::vector<Vector> directions;
  Doubles eigenvalues;
  Doubles residuals;
  // The gradient's component along each.
  Doubles slopes;
  bool converged = false;
  // As Eigenpairs::product_error.
  double product_error = 0;
};

// `ranks` counts from the top (1, 2, ...) or from the bottom (-1, -2, ...); each names a different
// eigenvalue. They set options.top and options.bottom. The whole is one unit of work.
EigenAxes eigen_axes(const Landscape& landscape, const Vector& point, const Indices& ranks,
                     EigenOptions options, Runner& runner);

struct Reaches {
  // How far to go either way along each direction.
  Doubles lengths;
  // False if the loss bends upwards along a negative eigenvalue at every scale tried, as ReLU's kinks can
  // make it.
  bool shows_negative_curvature = true;
};

// Each axis ends where its curvature alone changes the loss by `change`, or at max(1, |point|). All are then
// halved, up to six times, if that makes the loss bend downwards along each negative eigenvalue. Last, an
// axis with a positive eigenvalue is lengthened until the minimum along it is in view.
Reaches fit_reaches(const Landscape& landscape, const Vector& point, const EigenAxes& axes, double change);

// The Hessian's extreme eigenvalues at each point of a grid; NaN where it overflows or is not yet computed.
struct CurvatureMap {
  Doubles lambda_min;
  Doubles lambda_max;
  std::vector<std::uint8_t> computed;
  Index unconverged = 0;
  Index products = 0;
  // The largest Eigenpairs::product_error at any point.
  double product_error = 0;

  // |lambda_min / lambda_max|, the convexity map of Li et al.
  Doubles ratio() const;
  // The share of points where lambda_min is at least -kNegligibleRatio lambda_max.
  double convex_share() const;
  static constexpr double kNegligibleRatio = 0.01;
};

// The Hessian in all parameters at the point with these coordinates. May be called concurrently.
using HessianAt = std::function<std::unique_ptr<SymmetricOperator>(ConstSpan coordinates)>;

struct CurvatureOptions {
  // For each point. Its `top`, `bottom` and `start` are not read.
  EigenOptions eigen;
  // After each round but the last.
  std::function<void(const CurvatureMap& so_far)> after_round;
  // After each point that is computed rather than recalled, on any thread, with the number after it.
  std::function<void(Index left)> after_point;
};

// Rows go coarse to fine. A unit of work is a fixed chain of neighbours in a row, along which each solve
// starts from the eigenvectors of the one before.
CurvatureMap curvature_map(const HessianAt& hessian, const Grid& grid, const CurvatureOptions& options,
                           Runner& runner);

}  // namespace lossland
