#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/solvers/eigenpairs.hpp"
#include "analysis/spectra/density.hpp"
#include "analysis/spectra/layers.hpp"
#include "analysis/spectra/subset.hpp"
#include "analysis/spectra/trace.hpp"

namespace lossland {

struct SpectrumOptions {
  Matrix matrix = Matrix::hessian;
  // Its memory and seed serve every part.
  EigenOptions eigen;
  // For all parts together. They are served in this order: eigenpairs, trace, density, subset, layers.
  std::optional<Index> max_products;
  // Each part runs if it is given.
  std::optional<Index> trace_products;
  std::optional<DensityOptions> density;
  // The most for each layer.
  std::optional<Index> layer_products;
  // Whether the samples are a subset of the data, so that the eigenvalues have a sampling error.
  bool is_subset = false;
};

struct Spectrum {
  Eigenpairs eigenpairs;
  // 2 / lambda_max: gradient descent with a longer step diverges along the top eigenvector.
  std::optional<double> stable_step;
  // g'Ag / g'g
  std::optional<double> gradient_curvature;
  // Where both ends are known and have one sign beyond their errors.
  std::optional<double> condition_number;
  std::optional<Estimate> trace;
  std::optional<Density> density;
  std::optional<SubsetCheck> subset;
  std::vector<LayerCurvature> layers;
  Index products = 0;
  // The parts that did not converge or lacked products, by name.
  std::vector<std::string> unfinished;
};

// Everything that is asked of one curvature matrix. Throws NotFinite.
Spectrum measure_spectrum(const Landscape& landscape, ConstSpan point, const SpectrumOptions& options,
                          Runner& runner);

// How far rounding in the products may move an eigenvalue of a matrix of this norm.
double rounding_error(Precision precision, double norm);

}  // namespace lossland
