#include "analysis/alignment/repair.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "landscapes/graph/ops.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Op;
using graph::StridedMap;
using graph::Tensor;
using graph::Tensors;
using Entries = Repair::Entries;
using Layer = Repair::Layer;
using Units = std::vector<std::int32_t>;

// Calls visit(position) for each index of the map, in row-major order.
template <class Visit>
void for_each_position(const StridedMap& map, Visit&& visit, std::size_t axis = 0, Index position = 0) {
  if (axis == map.shape.size()) return visit(map.offset + position);
  for (Index i = 0; i < map.shape[axis]; ++i)
    for_each_position(map, visit, axis + 1, position + i * map.strides[axis]);
}

Units tabulated(const StridedMap& units) {
  Units table;
  for_each_position(units, [&](Index unit) { table.push_back(static_cast<std::int32_t>(unit)); });
  return table;
}

// The loops that move both a contraction's weights and its result tell its units apart.
StridedMap units_of(graph::Contraction loops, int weights, int tensor) {
  std::vector<std::pair<graph::LoopAxis, Index>> walks;
  Index units = 1;
  for (const graph::LoopAxis& loop : loops.axes) {
    const bool is_unit = loop.strides[weights] != 0 && loop.strides[2] != 0;
    if (loop.strides[tensor] != 0) walks.emplace_back(loop, is_unit ? units : 0);
    if (is_unit) units *= loop.extent;
  }
  std::ranges::sort(walks, std::greater(), [&](const auto& walk) { return walk.first.strides[tensor]; });
  StridedMap map;
  for (const auto& [loop, stride] : walks) {
    map.shape.push_back(loop.extent);
    map.strides.push_back(stride);
  }
  return map;
}

class LayerFinder {
 public:
  LayerFinder(const Model& model, const Indices& held) : graph_(*model.graph), readers_(graph_.size()) {
    needed_ = graph_.needed_by({&model.output, 1});
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands)
        if (needed_[id]) readers_[operand].push_back(id);
    }
    for (Index i = 0; i < std::ssize(model.tensors); ++i)
      if (model.tensors[i].kind == TensorKind::parameter && std::ranges::count(held, i) == 0)
        places_[model.tensors[i].node] = i;
  }

  std::vector<Layer> layers() const {
    std::vector<Layer> found;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed_[id] || !graph_[id].per_sample) continue;
      if (Layer layer = layer_at(id); layer.scale.tensor >= 0) found.push_back(std::move(layer));
    }
    return found;
  }

 private:
  Layer layer_at(NodeId id) const {
    const Node& node = graph_[id];
    const std::vector<NodeId>& x = node.operands;
    Layer layer{id};
    if (node.op == Op::batch_norm) {
      Indices others = index_range(std::ssize(node.shape));
      others.erase(others.begin() + node.axis);
      const Units channels = tabulated(graph::identity_map({node.shape[node.axis]}));
      return {id, graph::reduction_map(node.shape, others), stored(x[1], channels, true),
              stored(x[2], channels, false), true};
    }
    if ((node.op != Op::contract && node.op != Op::mul) || graph_[x[0]].per_sample == graph_[x[1]].per_sample)
      return layer;
    const int weights = graph_[x[0]].per_sample ? 1 : 0;
    if (node.op == Op::contract) {
      layer.units = units_of(node.contraction, weights, 2);
      layer.scale = stored(x[weights], tabulated(units_of(node.contraction, weights, weights)), true);
    } else {
      // This is the scale of a normalisation, which is repeated along some axes.
      const Node& factor = graph_[x[weights]];
      Indices repeated;
      for (Index axis = 0; factor.op == Op::view && axis < std::ssize(node.shape); ++axis)
        if (factor.map.strides[axis] == 0) repeated.push_back(axis);
      layer.units = graph::reduction_map(node.shape, repeated);
      layer.scale = stored(x[weights], tabulated(layer.units), true);
    }
    return layer.scale.tensor < 0 ? layer : with_bias(std::move(layer));
  }

  // Follows the layer's result to the bias that is added to it. BatchNorm after it would undo any correction.
  Layer with_bias(Layer layer) const {
    Units units = tabulated(layer.units);
    for (NodeId id = layer.node; readers_[id].size() == 1; id = readers_[id].front()) {
      const Node& reader = graph_[readers_[id].front()];
      if (reader.op == Op::batch_norm) return {};
      if (reader.op == Op::view) {
        Units seen;
        for_each_position(reader.map, [&](Index position) { seen.push_back(units[position]); });
        units = std::move(seen);
      } else if (reader.op == Op::add && layer.shift.tensor < 0) {
        layer.shift = stored(reader.operands[reader.operands[0] == id ? 1 : 0], units, false);
        if (layer.shift.tensor < 0) break;
      } else if (reader.op != Op::reshape) {
        break;
      }
    }
    return layer;
  }

  // The parameter from which a node is rearranged, if it serves nothing else and each entry has one unit.
  // With `or_factor` it may also be a factor of the node, as the gain of weight normalisation is.
  Entries stored(NodeId id, Units units, bool or_factor, int depth = 0) const {
    constexpr int kDeepest = 16;
    const Node& node = graph_[id];
    if (readers_[id].size() != 1 || node.per_sample || depth > kDeepest) return {};
    if (places_.contains(id)) return {places_.at(id), std::move(units)};
    if (node.op == Op::view) {
      Units source(element_count(graph_[node.operands[0]].shape), -1);
      bool is_ambiguous = false;
      for_each_position(node.map, [&, next = units.begin()](Index position) mutable {
        const std::int32_t unit = *next++;
        is_ambiguous = is_ambiguous || (unit >= 0 && source[position] >= 0 && source[position] != unit);
        source[position] = std::max(source[position], unit);
      });
      return is_ambiguous ? Entries{} : stored(node.operands[0], std::move(source), or_factor, depth + 1);
    }
    if (node.op == Op::reshape || (or_factor && node.op == Op::div))
      return stored(node.operands[0], std::move(units), or_factor, depth + 1);
    if (!or_factor || node.op != Op::mul) return {};
    Entries first = stored(node.operands[0], units, true, depth + 1);
    return first.tensor >= 0 ? first : stored(node.operands[1], std::move(units), true, depth + 1);
  }

  const graph::Graph& graph_;
  std::vector<bool> needed_;
  std::vector<std::vector<NodeId>> readers_;
  std::map<NodeId, Index> places_;
};

Index results_per_sample(const std::vector<Layer>& layers) {
  Index entries = 1;
  for (const Layer& layer : layers) entries += element_count(layer.units.shape);
  return entries;
}

// Each layer is corrected before the next is measured, so all samples wait in memory as one batch.
Index samples_for(const std::vector<Layer>& layers, Index available) {
  constexpr Index kResults = Index{1} << 24, kFewest = 128;
  return std::min(available, std::max(kFewest, kResults / results_per_sample(layers)));
}

// Without a bias the mean cannot be set, so the spread is taken about zero.
UnitMoments moments_at(const Layer& layer, Tensor result) {
  const UnitMoments moments = moments_of(result, layer.units);
  if (layer.shift.tensor >= 0) return moments;
  return {result.graph->fill(moments.mean.shape(), 0),
          sqrt(power(moments.mean, 2) + power(moments.deviation, 2))};
}

void change_entries(Model& model, const Entries& entries,
                    const std::function<double(double value, Index unit)>& change) {
  if (entries.tensor < 0) return;
  Array& stored = model.tensors[entries.tensor].values;
  std::vector<double> values = stored.to_doubles();
  for (std::size_t i = 0; i < values.size(); ++i)
    if (entries.units[i] >= 0) values[i] = change(values[i], entries.units[i]);
  stored = Array(stored.shape(), std::move(values)).as(stored.dtype());
}

}  // namespace

Repair::Repair(const std::vector<Model>& models, const Probe& probe, const Indices& held)
    : probe_(probe),
      layers_(LayerFinder(models.front(), held).layers()),
      samples_(samples_for(layers_, probe.samples())) {
  std::vector<NodeId> nodes;
  for (const Layer& layer : layers_) nodes.push_back(layer.node);
  for (const Model& model : layers_.empty() ? std::span<const Model>() : std::span(models)) {
    Probe::Query query(probe);
    query.use_batch_statistics();
    Tensors results;
    for (std::size_t i = 0; const Tensor result : query.trace(model, nodes)) {
      const auto [mean, deviation] = moments_at(layers_[i++], result);
      results.insert(results.end(), {mean, deviation});
    }
    moments_.push_back(query.run(results, samples_));
  }
}

Model Repair::operator()(Model mixed, ConstSpan shares) const {
  if (layers_.empty()) return mixed;
  Probe::Query query(probe_);
  query.use_batch_statistics();
  const auto goal = [&](std::size_t place) {
    std::vector<double> sum(moments_[0][place].size());
    for (std::size_t model = 0; model < shares.size(); ++model)
      for (Index unit = 0; unit < std::ssize(sum); ++unit)
        sum[unit] += shares[model] * moments_[model][place][unit];
    return query.given(Array(moments_[0][place].shape(), std::move(sum)));
  };
  // Each layer's result z becomes factor z + offset.
  Tensors corrections;
  const auto correct = [&](NodeId id, Tensor z) {
    const std::size_t next = corrections.size() / 2;
    if (next == layers_.size() || layers_[next].node != id) return z;
    const StridedMap& units = layers_[next].units;
    const auto [mean, deviation] = moments_at(layers_[next], z);
    // A unit that is constant but for rounding has no spread to restore.
    const Tensor varies = less(1e-5 * apply(Op::abs, {mean}), deviation);
    const Tensor factor = select(varies, relu(goal(2 * next + 1)) / deviation, scalar_like(z, 1));
    const Tensor offset = goal(2 * next) - factor * mean;
    corrections.insert(corrections.end(), {factor, offset});
    return reshape(reshape(z, units.shape) * view(factor, units) + view(offset, units), z.shape());
  };
  query.trace(mixed, {&mixed.output, 1}, correct);
  const std::vector<Array> found = query.run(corrections, samples_);
  for (std::size_t i = 0; const Layer& layer : layers_) {
    const Array &factor = found[i++], &offset = found[i++];
    change_entries(mixed, layer.scale, [&](double value, Index unit) { return value * factor[unit]; });
    change_entries(mixed, layer.shift, [&](double value, Index unit) {
      return value * (layer.includes_shift ? factor[unit] : 1) + offset[unit];
    });
  }
  return mixed;
}

double Repair::bytes(const Model& model, Index samples) {
  const std::vector<Layer> layers = LayerFinder(model, {}).layers();
  // A result is kept before and after its correction, and as an activation. A weight has a unit and a new
  // value.
  double numbers =
      3 * static_cast<double>(samples_for(layers, samples)) * static_cast<double>(results_per_sample(layers));
  for (const Layer& layer : layers) numbers += 3 * static_cast<double>(layer.scale.units.size());
  return numbers * sizeof(float);
}

}  // namespace lossland
