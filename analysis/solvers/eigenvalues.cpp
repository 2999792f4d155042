#include "analysis/solvers/eigenvalues.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/solvers/lanczos.hpp"
#include "analysis/solvers/stopping_rules.hpp"

namespace lossland {
namespace {

// One end of the spectrum. It stays as it is once it has converged, since copies of it then form.
struct End {
  bool is_done = false;
  Eigenpair pair;

  void update(const Tridiagonal& t, const Eigensystem& ritz, Index place, Index size, double resolution) {
    if (is_done) return;
    pair = {ritz.values[place], std::abs(ritz.vectors(place, t.size() - 1)) * t.off_diagonal.back()};
    const bool is_settled = pair.residual <= kHeadroom * resolution && t.size() >= kLeastSteps;
    is_done = t.off_diagonal.back() == 0 ||
              (is_settled && (t.size() >= kAmpleSteps ||
                              !hides_outliers(pair.residual, ritz.vectors(place, 0), size, resolution)));
  }
};

}  // namespace

bool recurrence_suffices(const EigenOptions& options) {
  return !options.needs_vectors && options.top <= 1 && options.bottom <= 1 &&
         options.solver == EigenSolver::lanczos;
}

Eigenpairs extreme_eigenvalues(const SymmetricOperator& matrix, const EigenOptions& options, Runner& runner) {
  Counted counted(matrix, "eigenvalues", runner);
  const Space space = solver_space(matrix.space(), options.tolerance);
  std::vector<Vector> starts;
  starts.push_back(random_unit_vector(space, {options.seed, "eigenpairs"}));
  LanczosRecurrences lanczos(counted, std::move(starts));
  End top{.is_done = options.top == 0}, bottom{.is_done = options.bottom == 0};
  Eigenpairs result;
  while (!(top.is_done && bottom.is_done) && counted.products() < options.max_products) {
    lanczos.step();
    const Tridiagonal& t = lanczos.tridiagonals().front();
    // Solving T takes size^3 operations, which must not outweigh the steps between.
    const Index stride = 1 + std::min(t.size() * t.size() / (8 * space.size), t.size() / 16);
    if (t.size() % stride != 0 && t.size() < options.max_products && !lanczos.all_ended()) continue;
    const Eigensystem ritz = tridiagonal_eigensystem(t.diagonal, t.off_diagonal);
    result.norm = std::max(-ritz.values.front(), ritz.values.back());
    result.lowest = std::min(ritz.values.front(), 0.0);
    top.update(t, ritz, t.size() - 1, space.size, options.tolerance * result.norm);
    bottom.update(t, ritz, 0, space.size, options.tolerance * result.norm);
    const double progress = std::log(std::max(top.pair.residual, bottom.pair.residual) / result.norm) /
                            std::log(options.tolerance);
    if (progress > 0.3) counted.expect(static_cast<double>(t.size()) / progress);
  }
  result.product_error = matrix.error();
  result.products = counted.products();
  // No product of its own measures the rounding, as it does for an eigenvector.
  const double rounding = 8 * epsilon_of(matrix.space().precision);
  result.converged = top.is_done && bottom.is_done && rounding <= (1 - kHeadroom) * options.tolerance;
  for (End* end : {&top, &bottom}) end->pair.residual += (rounding + result.product_error) * result.norm;
  if (options.top > 0 && result.products > 0) result.top = {top.pair};
  if (options.bottom > 0 && result.products > 0) result.bottom = {bottom.pair};
  return result;
}

}  // namespace lossland
