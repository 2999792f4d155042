#pragma once

#include <string>
#include <vector>

#include "analysis/runner.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "analysis/statistics.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/layer_groups.hpp"

namespace lossland {

inline constexpr Index kLayerTraceProducts = 30;

// Enough for a few Lanczos steps, a residual and a trace with an error.
inline constexpr Index kLeastLayerProducts = 8;

// Of the layer's own diagonal block of the matrix.
struct LayerCurvature {
  std::string name;
  Index parameters = 0;
  double top = 0;
  double top_residual = 0;
  Estimate trace;
  // Of the squared length of the whole matrix's top eigenvector; NaN if that was not given.
  double share = 0;
  Index products = 0;
  bool converged = false;
};

// `options` gives the tolerance, memory and seed, and the most products for each layer.
std::vector<LayerCurvature> layer_curvatures(const Landscape& landscape, const Vec& point, Matrix matrix,
                                             const Vec& top_vector, const EigenOptions& options,
                                             Runner& runner);

}  // namespace lossland
