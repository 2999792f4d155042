#pragma once

#include <string>
#include <vector>

#include "analysis/runner.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "analysis/spectra/density.hpp"
#include "analysis/statistics.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/layer_groups.hpp"

namespace lossland {

inline constexpr Index kLayerTraceProducts = 30;

// Enough for a few Lanczos steps, a residual and a trace with an error.
inline constexpr Index kLeastLayerProducts = 8;

// A smoothed density at evenly spaced eigenvalues.
struct DensityCurve {
  Doubles grid;
  Doubles heights;
};

// The square root of the Jensen-Shannon divergence in bits: 0 for equal densities, and 1 for disjoint ones.
// Zhang et al. (arXiv 2402.16788) compare the blocks of a Hessian by it.
double jensen_shannon_distance(const DensityCurve& p, const DensityCurve& q);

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
  // Empty unless it was asked for.
  DensityCurve density;
  // "convolution", "linear", "normalisation" or "bias"; "group" for several weights
  std::string kind;
};

struct LayerOptions {
  Matrix matrix = Matrix::hessian;
  // It gives the tolerance, memory and seed, and the most products for each layer's eigenvalue and trace.
  EigenOptions eigen;
  std::optional<DensityOptions> density;
};

// The layers are measured one at a time, so the memory does not grow with their number.
std::vector<LayerCurvature> layer_curvatures(const Landscape& landscape, const Vector& point,
                                             const std::vector<Layer>& layers, const Vector& top_vector,
                                             const LayerOptions& options, Runner& runner);

}  // namespace lossland
