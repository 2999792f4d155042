#include "analysis/optimizers/curvature_range.hpp"

#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {

CurvatureRange curvature_range(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                               const Vector& point, Index memory) {
  const Chart chart(landscape, manifold, point);
  const auto hessian = chart.landscape()->curvature(chart.origin(), Matrix::hessian);
  Runner silent;
  try {
    const Eigenpairs ends =
        extreme_eigenpairs(*hessian, {.top = 1, .bottom = 1, .max_products = 100, .memory = memory}, silent);
    return {ends.bottom.empty() ? 0 : ends.bottom.front().value,
            ends.top.empty() ? 0 : ends.top.front().value};
  } catch (const NotFinite&) {
    return {};
  }
}

}  // namespace lossland
