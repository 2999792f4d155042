#include "analysis/spectra/spectrum.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/spectra/spread.hpp"

namespace lossland {
namespace {

// Fewer steps would say nothing of the spectrum's shape.
constexpr Index kLeastDensitySteps = 4;

std::optional<double> condition_number(const Eigenpairs& pairs, double rounding) {
  double low = 0, high = 0, error = rounding;
  if (!pairs.all.empty()) {
    low = pairs.all.front();
    high = pairs.all.back();
  } else if (pairs.converged && !pairs.top.empty() && !pairs.bottom.empty()) {
    low = pairs.bottom.front().value;
    high = pairs.top.front().value;
    error += std::max(pairs.top.front().residual, pairs.bottom.front().residual);
  }
  if (low > error) return high / low;
  if (high < -error) return low / high;
  return std::nullopt;
}

// Runs the parts and keeps their account of products.
class Measurement {
 public:
  Measurement(const Landscape& landscape, const Vector& point, const SpectrumOptions& options, Runner& runner)
      : landscape_(landscape), point_(point), options_(options), runner_(runner) {}

  Spectrum take() {
    // A mistyped pattern is refused before any work.
    const std::vector<Layer> groups =
        options_.layer_products ? groups_of(landscape_.layout(), options_.group_by) : std::vector<Layer>();
    {
      const auto matrix = landscape_.curvature(point_, options_.matrix);
      // Before there are eigenvectors to hold, unless its product may be needed more.
      if (!options_.max_products) gradient_curvature(*matrix);
      eigenpairs(*matrix);
      if (options_.trace_products) trace(*matrix);
      if (options_.density) density(*matrix);
      if (result_.density && options_.density->logarithmic)
        result_.density->log = log_density(
            result_.density->probes, std::max(rounding_error(landscape_.precision(), 1), matrix->error()));
      if (options_.max_products) gradient_curvature(*matrix);
      if (!result_.condition_number) spread(*matrix);
    }
    // These build matrices of their own, so the first has given back its memory.
    if (options_.is_subset && landscape_.samples() >= 2) subset();
    if (options_.layer_products) layers(groups);
    return std::move(result_);
  }

 private:
  Index left() const {
    return options_.max_products.value_or(std::numeric_limits<Index>::max()) - result_.products;
  }

  EigenOptions eigen_options(Index most) const {
    EigenOptions options = options_.eigen;
    options.max_products = std::min(most, left());
    return options;
  }

  // For the parts that run while the eigenvectors are held.
  Index spare_memory() const {
    EigenOptions found = options_.eigen;
    found.top = std::ssize(result_.eigenpairs.top);
    found.bottom = std::ssize(result_.eigenpairs.bottom);
    const double held = eigenvector_bytes(landscape_.space(), found);
    return std::max<Index>(0, options_.eigen.memory - static_cast<Index>(held));
  }

  void account(const char* part, Index products, bool finished) {
    result_.products += products;
    if (!finished) result_.unfinished.emplace_back(part);
  }

  void eigenpairs(const SymmetricOperator& matrix) {
    const Eigenpairs& pairs = result_.eigenpairs =
        extreme_eigenpairs(matrix, eigen_options(options_.eigen.max_products), runner_);
    result_.products += pairs.products;
    if (pairs.bottom.empty() && !pairs.top.empty()) negative_end(matrix);
    account("eigenvalues", 0, pairs.converged);
    if (options_.matrix == Matrix::hessian && options_.is_training_loss)
      result_.stable_step = stable_step(pairs, landscape_.precision());
    result_.condition_number = condition_number(pairs, rounding_error(landscape_.precision(), pairs.norm));
  }

  // Follows up a negative Ritz value that is larger in size than the top eigenvalue.
  void negative_end(const SymmetricOperator& matrix) {
    Eigenpairs& pairs = result_.eigenpairs;
    const Eigenpair& top = pairs.top.front();
    if (-pairs.lowest <= top.value + top.residual + options_.eigen.tolerance * pairs.norm) return;
    result_.bottom_bound = pairs.lowest;
    EigenOptions options = eigen_options(options_.eigen.max_products);
    options.top = 0;
    options.bottom = 1;
    options.memory = spare_memory();
    if (!options_.follows_negative_end || options.max_products < 2 ||
        eigen_memory(matrix.space(), options).least > static_cast<double>(options.memory))
      return;
    Eigenpairs low = extreme_eigenpairs(matrix, options, runner_);
    result_.products += low.products;
    if (!low.converged) return;
    pairs.bottom = std::move(low.bottom);
    pairs.norm = std::max(pairs.norm, low.norm);
    result_.bottom_bound.reset();
  }

  void gradient_curvature(const SymmetricOperator& matrix) {
    if (left() < 1) return;
    Vector gradient;
    landscape_.gradient(point_, gradient);
    if (!all_finite(gradient) || normalize(gradient) == 0) return;
    result_.gradient_curvature = dot(gradient, matrix * gradient);
    ++result_.products;
  }

  void spread(const SymmetricOperator& matrix) {
    const Eigenpairs& pairs = result_.eigenpairs;
    const Index products = pairs.all.empty() ? kSpreadProducts : 0;
    const bool is_wanted = !pairs.all.empty() || !pairs.bottom.empty() || result_.density;
    if (!is_wanted || !pairs.converged || pairs.norm == 0 || left() < products) return;
    result_.spread = estimate_spread(matrix, pairs, options_.eigen.seed, runner_);
    result_.products += products;
  }

  void trace(const SymmetricOperator& matrix) {
    if (!result_.eigenpairs.all.empty()) {
      result_.trace = exact_trace(result_.eigenpairs.all);
      return;
    }
    const Index wanted = std::min(*options_.trace_products, matrix.size()),
                products = std::min(wanted, left());
    if (products < std::min(kLeastTraceProducts, wanted)) return account("trace", 0, false);
    const Trace trace = estimate_trace(matrix, {products, spare_memory(), options_.eigen.seed}, runner_);
    result_.trace = trace.estimate;
    account("trace", trace.products, products == wanted);
  }

  void density(const SymmetricOperator& matrix) {
    DensityOptions options = *options_.density;
    if (!result_.eigenpairs.all.empty()) {
      result_.density = exact_density(result_.eigenpairs.all, options.margin);
      return;
    }
    // Probes go before steps: fewer only widen the band, which shows.
    const bool whole = options.steps * options.probes <= left();
    if (!whole) {
      options.probes = std::max<Index>(2, left() / options.steps);
      options.steps = std::min(options.steps, left() / options.probes);
      if (options.steps < kLeastDensitySteps) return account("density", 0, false);
    }
    options.memory = spare_memory();
    options.seed = options_.eigen.seed;
    options.semidefinite = options_.matrix != Matrix::hessian;
    result_.density = estimate_density(matrix, options, runner_);
    account("density", result_.density->products, whole);
  }

  void subset() {
    const Index pairs = std::ssize(result_.eigenpairs.top) + std::ssize(result_.eigenpairs.bottom);
    if (pairs == 0) return;
    EigenOptions options = eigen_options(options_.eigen.max_products);
    options.memory = spare_memory();
    if (options.max_products < 3 * pairs) return account("sampling errors", 0, false);
    result_.subset = check_subset(landscape_, point_, options_.matrix, result_.eigenpairs, options, runner_);
    account("sampling errors", result_.subset->products, result_.subset->converged);
  }

  void layers(const std::vector<Layer>& groups) {
    const Index each = left() / std::max<Index>(1, std::ssize(groups));
    LayerOptions options{options_.matrix, eigen_options(std::min(*options_.layer_products, each))};
    if (options.eigen.max_products < kLeastLayerProducts) return account("layers", 0, false);
    options.eigen.memory = spare_memory();
    if (options_.density && options_.has_layer_densities) {
      const bool fits =
          options_.density->steps * options_.density->probes <= each - options.eigen.max_products;
      if (fits) options.density = options_.density;
      account("the layers' densities", 0, fits);
    }
    const auto& top = result_.eigenpairs.top;
    result_.layers = layer_curvatures(landscape_, point_, groups, top.empty() ? Vector() : top.front().vector,
                                      options, runner_);
    Index products = 0;
    bool converged = true;
    for (const LayerCurvature& layer : result_.layers) {
      products += layer.products;
      converged = converged && layer.converged;
    }
    account("layers", products, converged);
  }

  const Landscape& landscape_;
  Vector point_;
  const SpectrumOptions& options_;
  Runner& runner_;
  Spectrum result_;
};

}  // namespace

Spectrum measure_spectrum(const Landscape& landscape, const Vector& point, const SpectrumOptions& options,
                          Runner& runner) {
  return Measurement(landscape, point, options, runner).take();
}

std::optional<double> stable_step(const Eigenpairs& pairs, Precision precision) {
  if (pairs.top.empty()) return std::nullopt;
  const Eigenpair& top = pairs.top.front();
  if (top.value <= top.residual + rounding_error(precision, pairs.norm)) return std::nullopt;
  return 2 / top.value;
}

double rounding_error(Precision precision, double norm) {
  return (precision == Precision::float32 ? 1e-6 : 1e-14) * norm;
}

Needs spectrum_needs(const Landscape& landscape, const SpectrumOptions& options) {
  const Space space = landscape.space();
  const double found = eigenvector_bytes(space, options.eigen);
  Needs needs{.result = found};
  const auto searches = [&](const EigenOptions& eigen, double beside) {
    const EigenMemory search = eigen_memory(space, eigen);
    needs.solves(beside + search.least, beside + search.ample);
  };
  // A probe comes with its product, and with the vector before it or its projection.
  constexpr double kPerProbe = 3;
  // The blocks of probes take up to a quarter of the room, beside the sketch.
  const auto traces = [&](Index products) {
    const auto sketch = static_cast<double>(std::min(products / 3, space.size));
    const double blocks = 2 * kMaxBlock;
    needs.solves(found + space.bytes(kPerProbe),
                 found + space.bytes(std::max(sketch + blocks + 1, 4 * blocks)));
  };

  const Work matrix{Work::Kind::curvature, options.matrix};
  needs.runs(landscape, matrix);
  needs.runs(landscape, {Work::Kind::gradient}, landscape.footprint(matrix).held);
  searches(options.eigen, 0);
  // The gradient and its product come last if products are limited.
  needs.solves(space.bytes(2) + (options.max_products ? found : 0));
  if (options.trace_products) traces(*options.trace_products);
  if (const auto& density = options.density) {
    needs.solves(found + space.bytes(kPerProbe), found + space.bytes(kPerProbe * kMaxBlock));
    // One tridiagonal matrix's eigenvectors, and the nodes and weights of all probes.
    const auto steps = static_cast<double>(density->steps);
    if (density->logarithmic) {
      // The whole matrix and the eigensolver's copies of it, or else a vector for each step.
      const auto size = static_cast<double>(space.size);
      needs.solves(found + (is_exact(*density, space.size) ? 3 * size * size * sizeof(double)
                                                           : space.bytes(steps + kPerProbe)));
      needs.suggests("a lower --density-steps", space.bytes(steps));
    }
    needs.holds(steps * (2 * steps + 8 * static_cast<double>(density->probes)) * sizeof(double));
  }
  EigenOptions again = options.eigen;
  const double warm_start = solver_space(space, again.tolerance).bytes();
  if (options.is_subset) {
    again.tolerance = std::max(again.tolerance, kHalfTolerance);
    searches(again, found);
    needs.holds(warm_start + shuffling_bytes(landscape));
    needs.suggests("--no-sampling-error", found);
  }
  if (options.layer_products) {
    // No layer is larger than the whole. Its part of the point is a vector too.
    searches({.top = 1, .tolerance = options.eigen.tolerance, .solver = options.eigen.solver}, found);
    traces(kLayerTraceProducts);
    needs.holds(warm_start + space.bytes());
  }
  if (found > warm_start) needs.suggests("a lower --top and --bottom", found);
  return needs;
}

}  // namespace lossland
