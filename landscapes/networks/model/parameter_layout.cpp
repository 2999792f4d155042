#include <algorithm>
#include <cstdlib>
#include <optional>

#include "landscapes/networks/model/model.hpp"

// Roles and filters follow from how the graph uses each tensor, so they do not depend on the file's format.
// One pass from the output back finds where weights meet data and carries that use to the stored tensor.
namespace lossland {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Op;

// The strides in [low, high) of a row-major tensor. Moving by one of them either reaches another output unit
// or stays within a filter. Strides survive reshapes, which axes do not.
struct Band {
  Index low, high;
  bool units;
};
using Bands = std::vector<Band>;

// Of a tensor's uses, the one with the strongest evidence counts.
enum class Evidence { none, elementwise, weight_product, lookup, product };

struct Use {
  Evidence evidence = Evidence::none;
  Role role = Role::weight;
  Bands bands;
};

// Makes the bands cover a shape. A slice leaves part of an axis unseen, which is like the rest of that axis;
// along an axis that was not seen at all, each entry serves other units.
Bands completed(Bands seen, const Shape& shape) {
  std::ranges::sort(seen, {}, &Band::low);
  Bands bands;
  const auto append = [&](Index low, Index high, bool units) {
    if (!bands.empty() && bands.back().units == units) {
      bands.back().high = high;
    } else {
      bands.push_back({low, high, units});
    }
  };
  if (element_count(shape) == 0) return bands;
  Index low = 1;
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
    const Index high = low * *extent;
    std::optional<bool> units;
    for (const Band& band : seen) {
      if (band.high <= low || band.low >= high) continue;
      if (units && band.low > low && band.low % low == 0 && high % band.low == 0) {
        append(low, band.low, *units);
        low = band.low;
      }
      units = band.units;
    }
    if (high > low) append(low, high, units.value_or(true));
    low = high;
  }
  return bands;
}

// The bands of a tensor that is walked with strides `to` while one with `bands` is walked with `from`.
Bands carried(const Bands& bands, const Shape& extents, const Indices& from, const Indices& to) {
  Bands result;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Index known = std::abs(from[axis]), wanted = std::abs(to[axis]);
    if (known == 0 || wanted == 0) continue;
    for (const Band& band : bands) {
      const Index low = std::max(band.low, known), high = std::min(band.high, known * extents[axis]);
      if (low < high) result.push_back({low / known * wanted, ceil_div(high, known) * wanted, band.units});
    }
  }
  return result;
}

bool repeats_entries(const graph::StridedMap& map) {
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis)
    if (map.shape[axis] > 1 && map.strides[axis] == 0) return true;
  return false;
}

bool has_fan_in(const Bands& bands) {
  return std::ranges::any_of(bands, [](const Band& band) { return !band.units; });
}

Index long_axes(const Shape& shape) {
  return std::ranges::count_if(shape, [](Index extent) { return extent > 1; });
}

// The first axis is summed over or looked up, and the others tell units apart.
Bands rows_as_fan_in(Index size, Index width) { return {{1, width, true}, {width, size, false}}; }

class UseFinder {
 public:
  explicit UseFinder(const Model& model) : graph_(*model.graph), uses_(graph_.size()) {
    std::vector<NodeId> inputs, weights;
    for (const ModelInput& input : model.inputs) inputs.push_back(input.node);
    for (const ModelTensor& tensor : model.tensors) weights.push_back(tensor.node);
    sees_data_ = graph_.dependent_on(inputs);
    sees_weights_ = graph_.dependent_on(weights);
    const std::vector<bool> needed = graph_.needed_by({&model.output, 1});
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!needed[id]) continue;
      const Node& node = graph_[id];
      for (std::size_t place = 0; place < node.operands.size(); ++place) {
        const NodeId operand = node.operands[place];
        if (!is_weight(operand)) continue;
        Use use = use_by(id, place);
        if (use.evidence == Evidence::none || use.evidence < uses_[operand].evidence) continue;
        use.bands = completed(std::move(use.bands), graph_[operand].shape);
        uses_[operand] = std::move(use);
      }
    }
  }

  const Use& operator[](NodeId id) const { return uses_[id]; }

 private:
  bool is_weight(NodeId id) const { return sees_weights_[id] && !sees_data_[id]; }

  Use use_by(NodeId id, std::size_t place) const {
    const Node& node = graph_[id];
    if (node.op == Op::contract) return in_product(id, place);
    if (node.op == Op::take && place == 0) {
      // Fixed row numbers only reorder a kernel.
      if (uses_[id].evidence == Evidence::product) return uses_[id];
      const Shape& table = graph_[node.operands[0]].shape;
      const Index size = element_count(table);
      return {Evidence::lookup, Role::weight, rows_as_fan_in(size, size / std::max<Index>(table.at(0), 1))};
    }
    if (node.op == Op::batch_norm && place > 0) return {Evidence::elementwise, Role::normalization, {}};
    return sees_data_[id] ? beside_data(node, place) : passed_on(node, uses_[id]);
  }

  Use in_product(NodeId id, std::size_t place) const {
    Use use{sees_data_[id] ? Evidence::product : Evidence::weight_product, Role::weight, {}};
    for (const graph::LoopAxis& axis : graph_[id].contraction.axes) {
      const Index stride = std::abs(axis.strides.at(place));
      if (stride != 0 && axis.extent > 1)
        use.bands.push_back({stride, stride * axis.extent, axis.strides[2] != 0});
    }
    return use;
  }

  Use beside_data(const Node& node, std::size_t place) const {
    if (node.op != Op::add && node.op != Op::sub) return {Evidence::elementwise, Role::normalization, {}};
    if (is_scaled(node.operands[1 - place])) return {Evidence::elementwise, Role::normalization, {}};
    // A term that differs between positions as well as features is a table of positions, like an embedding.
    const Node& term = graph_[node.operands[place]];
    if (long_axes(term.shape) < 2 || is_broadcast(node.operands[place]))
      return {Evidence::elementwise, Role::bias, {}};
    return {Evidence::elementwise, Role::weight,
            rows_as_fan_in(element_count(term.shape), term.shape.back())};
  }

  // Whether this is data times a learned scale, so that a term added to it is a normalisation's shift.
  bool is_scaled(NodeId id) const {
    const Node& node = graph_[id];
    return node.op == Op::mul && (is_weight(node.operands[0]) || is_weight(node.operands[1]));
  }

  bool is_broadcast(NodeId id) const {
    for (;; id = graph_[id].operands[0]) {
      const Node& node = graph_[id];
      if (node.op == Op::view && repeats_entries(node.map)) return true;
      if (node.op != Op::view && node.op != Op::reshape && node.op != Op::spread) return false;
    }
  }

  // The use of an operand of `node`, which is itself made of weights alone.
  static Use passed_on(const Node& node, Use use) {
    const graph::StridedMap& map = node.map;
    if (node.op == Op::view) {
      const bool had_fan_in = has_fan_in(use.bands);
      use.bands = carried(use.bands, map.shape, row_major_strides(map.shape), map.strides);
      // One number for a whole filter, such as the gain of weight normalisation.
      if (had_fan_in && !has_fan_in(use.bands) && repeats_entries(map))
        return {Evidence::elementwise, Role::normalization, {}};
    } else if (node.op == Op::scatter || node.op == Op::scatter_max) {
      if (repeats_entries(map)) return {};
      use.bands = carried(use.bands, map.shape, map.strides, row_major_strides(map.shape));
    }
    return use;
  }

  const graph::Graph& graph_;
  std::vector<Use> uses_;
  std::vector<bool> sees_data_, sees_weights_;
};

Parameter described(const ModelTensor& tensor, Use use) {
  const Shape& shape = tensor.values.shape();
  // With nothing to go by, filters lie along the first axis.
  if (use.evidence == Evidence::none && long_axes(shape) > 1)
    use.bands = completed({{1, tensor.values.size() / std::max<Index>(shape[0], 1), false}}, shape);
  if (use.evidence <= Evidence::elementwise && use.role == Role::weight && long_axes(shape) <= 1)
    use.role = Role::bias;
  // Each entry of a bias or scale feeds a unit of its own.
  if (use.role != Role::weight) use.bands = completed({}, shape);

  Parameter parameter{tensor.name, shape, use.role};
  for (auto band = use.bands.rbegin(); band != use.bands.rend(); ++band)
    if (band->units) parameter.filter_axes.push_back({band->high / band->low, band->low});
  return parameter;
}

}  // namespace

Layout parameter_layout(const Model& model) {
  const UseFinder uses(model);
  std::vector<Parameter> parameters;
  for (const ModelTensor& tensor : model.tensors)
    if (tensor.kind == TensorKind::parameter) parameters.push_back(described(tensor, uses[tensor.node]));
  return Layout(std::move(parameters));
}

}  // namespace lossland
