#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/needs.hpp"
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
  // Whether training descends this very loss. It does not if it uses dropout or other BatchNorm statistics,
  // or if it moves more parameters.
  bool is_training_loss = true;
  // With no bottom pair asked for, one is still computed if it dominates the top and memory allows.
  bool follows_negative_end = true;
  // What counts as a layer, as for groups_of().
  std::vector<std::string> group_by;
  // Whether each layer gets a density too, if the whole matrix does.
  bool has_layer_densities = false;
};

struct Spectrum {
  Eigenpairs eigenpairs;
  // Where no bottom pair was computed, but the search for the top saw a negative eigenvalue of larger size:
  // the lowest eigenvalue is at most this.
  std::optional<double> bottom_bound;
  // Gradient descent with a step above 2 / lambda_max diverges along the top eigenvector. This is set only
  // for the Hessian of the training loss.
  std::optional<double> stable_step;
  // g'Ag / g'g
  std::optional<double> gradient_curvature;
  // Where both ends are known and have one sign beyond their errors.
  std::optional<double> condition_number;
  // Stands in for it where the lower end or the density was measured. See estimate_spread().
  std::optional<Estimate> spread;
  std::optional<Estimate> trace;
  std::optional<Density> density;
  std::optional<SubsetCheck> subset;
  std::vector<LayerCurvature> layers;
  Index products = 0;
  // The parts that did not converge or lacked products, by name.
  std::vector<std::string> unfinished;
};

// Everything that is asked of one curvature matrix. Throws NotFinite.
Spectrum measure_spectrum(const Landscape& landscape, const Vector& point, const SpectrumOptions& options,
                          Runner& runner);

// 2 / lambda_max for these pairs of a Hessian, if lambda_max is positive beyond its error.
std::optional<double> stable_step(const Eigenpairs& pairs, Precision precision);

// How far rounding in the products may move an eigenvalue of a matrix of this norm.
double rounding_error(Precision precision, double norm);

Needs spectrum_needs(const Landscape& landscape, const SpectrumOptions& options);

}  // namespace lossland
