#include "analysis/spectra/layers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "analysis/spectra/trace.hpp"

namespace lossland {
namespace {

// A unit's result. The density's grid and then its heights follow these fields.
enum Field { kTop, kResidual, kTrace, kTraceError, kTraceLow, kTraceHigh, kProducts, kConverged, kFields };

Doubles measure_block(const SymmetricOperator& block, const Vector& start, const LayerOptions& given,
                      Runner& runner) {
  EigenOptions options = given.eigen;
  const Index trace_products = std::min(kLayerTraceProducts, options.max_products / 2);
  options.top = 1;
  options.bottom = 0;
  options.max_products -= trace_products;
  options.start = start;
  const Eigenpairs pairs = extreme_eigenpairs(block, options, runner);
  const Trace trace = pairs.all.empty()
                          ? estimate_trace(block, {trace_products, options.memory, options.seed}, runner)
                          : Trace{exact_trace(pairs.all)};
  Density density;
  if (std::optional<DensityOptions> wanted = given.density) {
    wanted->memory = options.memory;
    wanted->seed = options.seed;
    wanted->logarithmic = false;
    density = pairs.all.empty() ? estimate_density(block, *wanted, runner)
                                : exact_density(pairs.all, wanted->margin);
  }
  Doubles unit{pairs.top.front().value,
               pairs.top.front().residual,
               trace.estimate.value,
               trace.estimate.error,
               trace.estimate.low,
               trace.estimate.high,
               static_cast<double>(pairs.products + trace.products + density.products),
               pairs.converged ? 1.0 : 0.0};
  unit.insert(unit.end(), density.grid.begin(), density.grid.end());
  unit.insert(unit.end(), density.mean.begin(), density.mean.end());
  return unit;
}

// Linear between the points of the grid, and 0 outside it.
double height_at(const DensityCurve& curve, double x) {
  const Doubles& grid = curve.grid;
  if (x < grid.front() || x >= grid.back()) return 0;
  const Index above = std::ranges::upper_bound(grid, x) - grid.begin();
  return std::lerp(curve.heights[above - 1], curve.heights[above],
                   (x - grid[above - 1]) / (grid[above] - grid[above - 1]));
}

// The layer's largest tensor says what it is.
std::string kind_of(const Layer& layer, const Layout& layout) {
  const auto is_weight = [&](Index i) { return layout.tensors()[i].role == Role::weight; };
  if (std::ranges::count_if(layer.tensors, is_weight) > 1) return "group";
  const Parameter& main = layout.tensors()[std::ranges::max(layer.tensors, {}, [&](Index i) {
    return std::pair(layout.tensors()[i].role != Role::bias, layout.tensors()[i].size());
  })];
  if (main.role != Role::weight) return main.role == Role::bias ? "bias" : "normalisation";
  return main.shape.size() > 2 ? "convolution" : "linear";
}

}  // namespace

// The midpoint rule on both grids together resolves each curve, however much their scales differ.
double jensen_shannon_distance(const DensityCurve& p, const DensityCurve& q) {
  Doubles edges;
  std::ranges::merge(p.grid, q.grid, std::back_inserter(edges));
  double divergence = 0;
  for (std::size_t i = 1; i < edges.size(); ++i) {
    const double x = std::midpoint(edges[i - 1], edges[i]), a = height_at(p, x), b = height_at(q, x);
    const auto term = [&](double own) { return own > 0 ? own * std::log2(2 * own / (a + b)) : 0; };
    divergence += (edges[i] - edges[i - 1]) * (term(a) + term(b)) / 2;
  }
  return std::sqrt(std::clamp(divergence, 0.0, 1.0));
}

std::vector<LayerCurvature> layer_curvatures(const Landscape& landscape, const Vector& point,
                                             const std::vector<Layer>& layers, const Vector& top_vector,
                                             const LayerOptions& options, Runner& runner) {
  const Layout& layout = landscape.layout();
  const auto top_part = [&](const Layer& layer) {
    return top_vector.empty() ? Vector() : select_tensors(layout, layer.tensors, top_vector);
  };
  const auto measure = [&](Index unit) {
    const Layer& layer = layers[unit];
    const auto block = landscape.restricted(layer.tensors, point)
                           ->curvature(select_tensors(layout, layer.tensors, point), options.matrix);
    return measure_block(*block, top_part(layer), options, runner);
  };
  const std::vector<Record> units =
      runner.run({.name = "layers", .units = std::ssize(layers), .compute = measure, .side_by_side = 1});

  std::vector<LayerCurvature> results;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Doubles& unit = units[i].numbers;
    const Vector part = top_part(layers[i]);
    results.push_back({.name = layers[i].name,
                       .top = unit[kTop],
                       .top_residual = unit[kResidual],
                       .trace = {unit[kTrace], unit[kTraceError], unit[kTraceLow], unit[kTraceHigh]},
                       .share = part.empty() ? std::numeric_limits<double>::quiet_NaN() : dot(part, part),
                       .products = static_cast<Index>(unit[kProducts]),
                       .converged = unit[kConverged] != 0,
                       .kind = kind_of(layers[i], layout)});
    const auto grid = unit.begin() + kFields, heights = grid + (unit.end() - grid) / 2;
    results.back().density = {{grid, heights}, {heights, unit.end()}};
    for (const Index tensor : layers[i].tensors) results.back().parameters += layout.tensors()[tensor].size();
  }
  return results;
}

}  // namespace lossland
