#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "analysis/critical_points/descent.hpp"
#include "analysis/needs.hpp"
#include "analysis/runner.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// A point is critical if a Newton step of at most this length removes its gradient. The part of the step that
// only undoes the rounding of a coordinate does not count.
inline constexpr double kCriticalRadius = 1e-6;
// Up to this many parameters the whole Hessian is formed, in float64.
inline constexpr Index kExactSize = 512;

enum class Verdict { minimum, maximum, saddle, inconclusive, not_critical };

// "minimum", ..., "not-critical".
std::string_view verdict_name(Verdict verdict);

struct ClassifyOptions {
  // How many eigenpairs to return. The verdict needs at least one of each.
  Index top = 1;
  Index bottom = 1;
  // By default, default_eigen_tolerance().
  std::optional<double> tolerance;
  // For all parts together.
  Index max_products = 4000;
  Index memory = Index{2} << 30;
  std::uint64_t seed = 0;
  // Of the Hessian at this point, as in EigenOptions.
  const Eigenpairs* known = nullptr;
  EigenSolver solver = EigenSolver::lanczos;
  // Called, and free to throw, once the point has turned out nearly critical. What follows takes about twice
  // the memory.
  std::function<void()> before_critical_test;
};

// How many eigenvalues have each sign. One within its error of zero has none.
struct Inertia {
  Index positive = 0;
  Index negative = 0;
  Index zero = 0;
};

struct Classification {
  Verdict verdict = Verdict::inconclusive;
  double loss = 0;
  double gradient_norm = 0;
  Eigenpairs eigenpairs;
  // Add it to a pair's residual. It is rounding and, at a critical point, how far the eigenvalues may be from
  // those of the exact critical point nearby.
  double eigenvalue_error = 0;
  // Where the whole spectrum is known. The rows of `eigenvectors` belong to eigenpairs.all.
  std::optional<Inertia> inertia;
  DenseMatrix eigenvectors;
  // For a minimum or maximum without the whole spectrum: bounds the chance of an unseen eigenvalue of the
  // other sign.
  std::optional<double> miss_chance;
  // The gradient jumps here, or is undefined nearby, so the Hessian does not describe the point.
  bool kink = false;
  // g'Hg / g'g, if the point is not critical.
  std::optional<double> gradient_curvature;
  // Along the gradient if the point is not critical, else along negative or flat curvature.
  std::optional<Descent> descent;
  Index products = 0;
  bool converged = false;
};

// -1 or +1, or 0 if the eigenvalue is within its error of zero.
int sign_of(const Eigenpair& pair, const Classification& result);

// max(1, |w|), the length against which optimisers measure their steps.
double length_scale(const Vector& point);

// Decides whether `point` is critical and, if so, of which kind. Scaling the loss or translating the
// function changes nothing. Throws NotFinite if the loss or its derivatives are not finite there.
Classification classify(const Landscape& landscape, const Vector& point, const ClassifyOptions& options,
                        Runner& runner);

// The test of a nearly critical point counts as a need like any other if `is_likely_critical`, if the loss
// has no samples, or if the whole Hessian is formed.
Needs classify_needs(const Landscape& landscape, const ClassifyOptions& options,
                     bool is_likely_critical = false);

}  // namespace lossland
