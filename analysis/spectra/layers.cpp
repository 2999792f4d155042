#include "analysis/spectra/layers.hpp"

#include <algorithm>
#include <limits>

#include "analysis/spectra/trace.hpp"

namespace lossland {
namespace {

// A unit's result.
enum Field { kTop, kResidual, kTrace, kTraceError, kTraceLow, kTraceHigh, kProducts, kConverged };

Vector measure_block(const SymmetricOperator& block, const Vec& start, EigenOptions options, Runner& runner) {
  const Index trace_products = std::min(kLayerTraceProducts, options.max_products / 2);
  options.top = 1;
  options.bottom = 0;
  options.max_products -= trace_products;
  options.start = start;
  const Eigenpairs pairs = extreme_eigenpairs(block, options, runner);
  const Trace trace = pairs.all.empty()
                          ? estimate_trace(block, {trace_products, options.memory, options.seed}, runner)
                          : Trace{exact_trace(pairs.all)};
  return {pairs.top.front().value,
          pairs.top.front().residual,
          trace.estimate.value,
          trace.estimate.error,
          trace.estimate.low,
          trace.estimate.high,
          static_cast<double>(pairs.products + trace.products),
          pairs.converged ? 1.0 : 0.0};
}

}  // namespace

std::vector<LayerCurvature> layer_curvatures(const Landscape& landscape, const Vec& point, Matrix matrix,
                                             const Vec& top_vector, const EigenOptions& options,
                                             Runner& runner) {
  const Layout& layout = landscape.layout();
  const std::vector<Layer> layers = layers_of(layout);
  const auto top_part = [&](const Layer& layer) {
    return top_vector.empty() ? Vec() : select_tensors(layout, layer.tensors, top_vector);
  };
  const auto measure = [&](Index unit) {
    const Layer& layer = layers[unit];
    const auto block = landscape.restricted(layer.tensors, point)
                           ->curvature(select_tensors(layout, layer.tensors, point), matrix);
    return measure_block(*block, top_part(layer), options, runner);
  };
  const std::vector<Record> units =
      runner.run({.name = "layers", .units = std::ssize(layers), .compute = measure, .side_by_side = 1});

  std::vector<LayerCurvature> results;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Vector& unit = units[i].numbers;
    const Vec part = top_part(layers[i]);
    results.push_back({.name = layers[i].name,
                       .top = unit[kTop],
                       .top_residual = unit[kResidual],
                       .trace = {unit[kTrace], unit[kTraceError], unit[kTraceLow], unit[kTraceHigh]},
                       .share = part.empty() ? std::numeric_limits<double>::quiet_NaN() : dot(part, part),
                       .products = static_cast<Index>(unit[kProducts]),
                       .converged = unit[kConverged] != 0});
    for (const Index tensor : layers[i].tensors) results.back().parameters += layout.tensors()[tensor].size();
  }
  return results;
}

}  // namespace lossland
