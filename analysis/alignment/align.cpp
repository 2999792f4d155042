#include "analysis/alignment/align.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/alignment/correlations.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/ops.hpp"

namespace lossland {
namespace {

double squared_distance(const Array& a, const Array& b) {
  const auto sum = [](auto x, auto y) {
    return std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0, std::plus(),
                                 [](double p, double q) { return p == q ? 0 : (p - q) * (p - q); });
  };
  return std::visit(sum, a.numbers(), b.numbers());
}

double parameter_distance(const Model& a, const Model& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.tensors.size(); ++i)
    if (a.tensors[i].kind == TensorKind::parameter)
      sum += squared_distance(a.tensors[i].values, b.tensors[i].values);
  return std::sqrt(sum);
}

std::vector<bool> held_tensors(const Model& reference, const Model& other, const AlignOptions& options) {
  std::vector<bool> held(reference.tensors.size());
  for (const Index place : options.held) held[place] = true;
  for (std::size_t i = 0; i < held.size(); ++i) {
    const ModelTensor& tensor = reference.tensors[i];
    const double distance = squared_distance(tensor.values, other.tensors[i].values);
    if (!std::isfinite(distance)) {
      refuse(
          "The tensor '{}' is not finite in {} or in the model that it is aligned to. Use earlier "
          "checkpoints.",
          tensor.name, options.name);
    }
    if (tensor.kind == TensorKind::frozen && distance == 0) held[i] = true;
  }
  return held;
}

Orders best_orders(const Model& reference, const Model& other, const Symmetry& symmetry, const Probe& probe,
                   AlignMethod method, Runner& runner) {
  const Orders by_weights = match_weights(reference, other, symmetry, probe.backend(), runner);
  if (method == AlignMethod::weights) return by_weights;
  // Dead units, and those that enter no layer, keep the order that their weights suggest.
  const Model nearer = reordered(other, symmetry, by_weights);
  if (parameter_distance(reference, nearer) == 0) return by_weights;
  runner.step("correlating activations", 0, 0);
  const MatchingProblem correlations = correlation_problem(reference, nearer, symmetry, probe);
  return composed(symmetry.groups, by_weights, match_units(correlations, probe.backend(), runner));
}

// In float64, another order of summation cannot be mistaken for another function.
double output_change(const Model& before, const Model& after, const Probe& probe) {
  constexpr Index kSamples = 8;
  const auto outputs_of = [&](const Model& model) {
    Probe::Query query(probe);
    return query.run({spread(query.trace(model, {&model.output, 1})[0])}, kSamples, Precision::float64)[0];
  };
  const Array expected = outputs_of(before), found = outputs_of(after);
  double change = 0, scale = 0;
  bool any_finite = false;
  for (Index i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i]) != std::isfinite(found[i])) return INFINITY;
    if (!std::isfinite(expected[i])) continue;
    any_finite = true;
    change = std::max(change, std::abs(found[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return !any_finite ? NAN : change == 0 ? 0 : change / scale;
}

}  // namespace

// Statistics move with their units, but their scale is not that of weights, so they have no say.
Orders match_weights(const Model& reference, const Model& other, const Symmetry& symmetry,
                     const Backend& backend, Runner& runner) {
  MatchingProblem problem{symmetry.groups, symmetry.weights};
  std::erase_if(problem.blocks, [&](const Block& block) {
    return other.tensors[block.tensor].kind == TensorKind::statistic;
  });
  for (const ModelTensor& tensor : reference.tensors) problem.reference.push_back(tensor.values);
  for (const ModelTensor& tensor : other.tensors) problem.other.push_back(tensor.values);
  return match_units(problem, backend, runner);
}

Alignment align(const Model& reference, const Model& other, const Probe& probe, const AlignOptions& options,
                Runner& runner) {
  Alignment result{.symmetry = symmetry_of(other, held_tensors(reference, other, options))};
  const auto match = [&](Index /*unit*/) {
    Record record;
    for (const Indices& order : best_orders(reference, other, result.symmetry, probe, options.method, runner))
      record.numbers.insert(record.numbers.end(), order.begin(), order.end());
    return record;
  };
  const Record record =
      runner.run({fmt::format("aligning model {}", options.number + 1), 1, match, 1}).front();
  result.orders = unchanged_orders(result.symmetry.groups);
  for (auto next = record.numbers.begin(); Indices & order : result.orders)
    for (Index& unit : order) unit = static_cast<Index>(*next++);

  result.model = reordered(other, result.symmetry, result.orders);
  result.distance_before = parameter_distance(reference, other);
  result.distance_after = parameter_distance(reference, result.model);
  result.output_change = output_change(other, result.model, probe);
  constexpr double kRounding = 1e-7;
  if (std::isnan(result.output_change)) {
    refuse("{} gives no finite output, so its reordering cannot be checked. Give --data that it can take.",
           options.name);
  }
  if (result.output_change > kRounding) {
    refuse(
        "Reordering the units of {} changed its outputs by {:.2g} of their size, so the result was not used. "
        "Either the model amplifies rounding errors a billion times, or this is a fault in lossland.",
        options.name, result.output_change);
  }
  return result;
}

Needs alignment_needs(const Model& model, AlignMethod method) {
  double stored = 0, numbers = 0;
  std::vector<bool> is_frozen;
  for (const ModelTensor& tensor : model.tensors) {
    stored += static_cast<double>(tensor.values.bytes().size());
    numbers += static_cast<double>(tensor.values.size());
    is_frozen.push_back(tensor.kind == TensorKind::frozen);
  }
  const Symmetry symmetry = symmetry_of(model, is_frozen);
  const double matching = std::max(matching_bytes(symmetry.groups, symmetry.weights),
                                   method == AlignMethod::activations ? correlation_bytes(symmetry) : 0);
  // The check holds the weights in float64, as they are stored and as the layers read them.
  Needs needs{.vectors = stored + std::max(matching, 2 * numbers * sizeof(double)), .result = stored};
  if (method == AlignMethod::activations) needs.suggests("--method weights", correlation_bytes(symmetry));
  return needs;
}

}  // namespace lossland
