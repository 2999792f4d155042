#include "analysis/alignment/graph_patterns.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

// Each primitive has one rule, which says how the patterns of its operands and of its result must agree.
namespace lossland {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Op;
using Id = IndexPatterns::Id;

// A loop that moves through a tensor.
struct Walk {
  Id pattern;
  Index extent, stride;
};

// A loop of an operation, with its stride in each operand and, last, in the result.
struct Loop {
  Index extent;
  Indices strides;
  Anchor anchor = Anchor::none;
};

// An operation that is traced as several: one for each of these ranges of one of its loops.
struct Division {
  std::size_t loop = 0;
  Indices sizes;
};
using Divisions = std::map<NodeId, Division>;

// A loop that moves through all tensors of its operation, with the patterns of all of that one's loops.
struct CommonLoop {
  NodeId node;
  std::size_t place;
  std::vector<Id> patterns;
};

Index span_of(std::span<const Walk> walks) {
  Index span = 1;
  for (const Walk& walk : walks) span += (walk.extent - 1) * walk.stride;
  return span;
}

bool is_uniform_along(const Array& values, const IndexPatterns::Box& box, std::size_t along,
                      std::size_t axis = 0, Index position = 0) {
  if (axis == box.axes.size())
    return values[box.offset + position] == values[box.offset + position + box.axes[along].stride];
  for (Index i = 0; i < box.axes[axis].extent - (axis == along ? 1 : 0); ++i)
    if (!is_uniform_along(values, box, along, axis + 1, position + i * box.axes[axis].stride)) return false;
  return true;
}

class Tracer {
 public:
  Tracer(const Model& model, const std::vector<bool>& held, Divisions divisions)
      : graph_(*model.graph), divisions_(std::move(divisions)), known_(graph_.size(), -1) {
    std::vector<NodeId> moving;
    for (std::size_t i = 0; i < model.tensors.size(); ++i) {
      if (held[i]) {
        held_[model.tensors[i].node] = &model.tensors[i].values;
      } else {
        moving.push_back(model.tensors[i].node);
      }
    }
    moves_ = graph_.dependent_on(moving);
    const std::vector<bool> needed = graph_.needed_by({&model.output, 1});
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed[id] || is_traced_per_use(id)) continue;
      std::vector<Id> operands;
      for (const NodeId operand : graph_[id].operands) operands.push_back(use(operand));
      known_[id] = trace(id, operands);
    }
    p_.anchor(use(model.output), Anchor::output);
    for (const ModelTensor& tensor : model.tensors) result_.tensors.push_back(known_[tensor.node]);
    anchor_unused_parts(model);
    for (const auto& [pattern, values] : constants_) anchor_where_it_varies(pattern, *values);
  }

  GraphPatterns take() { return std::move(result_); }

  // The groups of a GroupNorm after a concatenation come from several layers. Traced as one operation, it
  // would give all of its groups one order of channels. Traced part by part, each layer keeps its own.
  Divisions divisions() {
    constexpr Index kMostParts = 64;
    Divisions found;
    for (auto& [id, loop, patterns] : common_loops_) {
      Indices sizes;
      for (const Id part : p_.parts_of(patterns[loop])) {
        const bool is_singles =
            p_.is_opaque(part) && p_.reason(part) == Anchor::none && p_.size(part) <= kMostParts;
        sizes.insert(sizes.end(), is_singles ? p_.size(part) : 1, is_singles ? 1 : p_.size(part));
      }
      patterns[loop] = p_.axis(1);
      if (sizes.size() < 2 || std::ssize(sizes) > kMostParts || free_axes_of(patterns).empty()) continue;
      if (!found.contains(id) || sizes.size() < found[id].sizes.size()) found[id] = {loop, std::move(sizes)};
    }
    return found;
  }

 private:
  // A graph holds equal nodes once. One mask that is broadcast over the heads of every layer must not tie
  // those heads together, so such a node gets a new pattern for each of its readers.
  bool is_traced_per_use(NodeId id) const {
    return !moves_[id] || graph_[id].op == Op::view || graph_[id].op == Op::reshape;
  }

  Id use(NodeId root) {
    if (!is_traced_per_use(root)) return known_[root];
    std::map<NodeId, Id> own;
    for (std::vector<NodeId> waiting{root}; !waiting.empty();) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (is_traced_per_use(id) && own.emplace(id, -1).second)
        waiting.insert(waiting.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (auto& [id, pattern] : own) {
      std::vector<Id> operands;
      for (const NodeId operand : graph_[id].operands) {
        const bool is_fill = graph_[operand].op == Op::fill;
        operands.push_back(is_fill                 ? trace(operand, {})
                           : own.contains(operand) ? own[operand]
                                                   : known_[operand]);
      }
      pattern = trace(id, operands);
    }
    return own[root];
  }

  Id trace(NodeId id, const std::vector<Id>& operands) {
    const Id pattern = by_rule(id, operands);
    if (moves_[id]) result_.computed.push_back(pattern);
    return pattern;
  }

  Id by_rule(NodeId id, const std::vector<Id>& x) {
    const Node& node = graph_[id];
    const Index size = element_count(node.shape);
    switch (node.op) {
      case Op::input:
      case Op::constant:
        return source(id);
      case Op::fill:
        return p_.axis(size);
      case Op::view:
      case Op::scatter:
      case Op::scatter_max:
        return along_map(id, x[0]);
      case Op::contract:
        return contraction(id, x);
      case Op::take:
      case Op::put: {
        const Id row = p_.axis(node.shape[1]), picked = p_.nest(x[1], row);
        const Index rows = (node.op == Op::take ? p_.size(x[0]) : size) / node.shape[1];
        const Id table = p_.nest(p_.opaque(rows, Anchor::lookup), row);
        p_.equate(x[0], node.op == Op::take ? table : picked);
        return node.op == Op::take ? picked : table;
      }
      case Op::softmax:
      case Op::log_softmax:
      case Op::batch_norm: {
        const Index extent = node.shape[node.axis], stride = row_major_strides(node.shape)[node.axis];
        const Id channels = p_.axis(extent);
        p_.equate(x[0], p_.nest(p_.axis(size / extent / stride), p_.nest(channels, p_.axis(stride))));
        // A mask of the steps that count has the shape of the input.
        for (std::size_t i = 1; i < x.size(); ++i) p_.equate(x[i], p_.size(x[i]) == extent ? channels : x[0]);
        return x[0];
      }
      default:
        for (const Id other : x) p_.equate(x[0], other);
        return x[0];
    }
  }

  Id source(NodeId id) {
    const Node& node = graph_[id];
    const Id pattern = p_.axis(element_count(node.shape));
    if (moves_[id]) return pattern;
    if (node.op == Op::constant || held_.contains(id)) {
      constants_.emplace_back(pattern, node.op == Op::constant ? &node.constant : held_[id]);
    } else {
      p_.anchor(pattern, Anchor::input);
    }
    return pattern;
  }

  Id along_map(NodeId id, Id operand) {
    const graph::StridedMap& map = graph_[id].map;
    const bool reads = graph_[id].op == Op::view;
    const Indices in_order = row_major_strides(map.shape);
    std::vector<Loop> loops;
    Index offset = map.offset;
    for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
      const Index stride = std::abs(map.strides[axis]);
      const bool is_reversed = map.strides[axis] < 0;
      if (is_reversed) offset -= (map.shape[axis] - 1) * stride;
      loops.push_back({map.shape[axis],
                       reads ? Indices{stride, in_order[axis]} : Indices{in_order[axis], stride},
                       is_reversed ? Anchor::irregular : Anchor::none});
    }
    return over_loops(id, {operand}, std::move(loops), reads ? Indices{offset, 0} : Indices{0, offset});
  }

  // The pattern of the result of nested loops, which begin at `offsets` in the operands and the result.
  Id over_loops(NodeId id, std::vector<Id> tensors, std::vector<Loop> loops, Indices offsets) {
    tensors.push_back(p_.axis(element_count(graph_[id].shape)));
    const auto division = divisions_.find(id);
    if (division == divisions_.end()) {
      tie(id, tensors, loops, offsets);
      return tensors.back();
    }
    Loop& divided = loops[division->second.loop];
    for (const Index size : division->second.sizes) {
      divided.extent = size;
      tie(id, tensors, loops, offsets);
      for (std::size_t i = 0; i < tensors.size(); ++i) offsets[i] += size * divided.strides[i];
    }
    return tensors.back();
  }

  // Each loop gets one order, which all the tensors that it moves through must follow.
  void tie(NodeId id, const std::vector<Id>& tensors, const std::vector<Loop>& loops,
           const Indices& offsets) {
    std::vector<std::vector<Walk>> walks(tensors.size());
    std::vector<Id> patterns;
    Id all = p_.axis(1);
    for (const auto& [extent, strides, anchor] : loops) {
      const Id pattern =
          patterns.emplace_back(anchor == Anchor::none ? p_.axis(extent) : p_.opaque(extent, anchor));
      if (extent == 1) continue;
      if (anchor == Anchor::none) all = p_.nest(all, pattern);
      if (strides.back() == 0) summed_.push_back(pattern);
      for (std::size_t i = 0; i < tensors.size(); ++i)
        if (strides[i] != 0) walks[i].push_back({pattern, extent, strides[i]});
    }
    for (std::size_t place = 0; place < loops.size() && moves_[id]; ++place) {
      if (loops[place].extent > 1 && std::ranges::count(loops[place].strides, 0) == 0)
        common_loops_.push_back({id, place, patterns});
    }
    if (moves_[id]) result_.computed.push_back(all);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      std::ranges::sort(walks[i], std::greater(), &Walk::stride);
      p_.equate(tensors[i], around(p_.size(tensors[i]), offsets[i], walks[i]));
    }
  }

  // The pattern of `size` entries, of which the walks reach some from `offset`. Strides descend.
  Id around(Index size, Index offset, std::span<const Walk> walks) {
    const auto padded = [&](Index start, Id middle) {
      return p_.join(p_.axis(start), p_.join(middle, p_.axis(size - start - p_.size(middle))));
    };
    if (walks.empty()) return padded(offset, p_.axis(1));
    const Walk& outer = walks.front();
    const Index inner_span = span_of(walks.subspan(1));
    const Index within = offset % outer.stride + inner_span <= outer.stride ? offset % outer.stride : 0;
    if (inner_span <= outer.stride && offset - within + outer.extent * outer.stride <= size)
      return padded(offset - within, p_.nest(outer.pattern, around(outer.stride, within, walks.subspan(1))));

    // These steps overlap, as pooling windows do. They stay fixed, down to a block that the other walks fit
    // in.
    Index block = size;
    do {
      p_.equate(walks.front().pattern, p_.opaque(walks.front().extent, Anchor::window));
      block = std::gcd(block, walks.front().stride);
      walks = walks.subspan(1);
    } while (offset % block + span_of(walks) > block);
    return p_.nest(p_.opaque(size / block, Anchor::window), around(block, offset % block, walks));
  }

  Id contraction(NodeId id, const std::vector<Id>& x) {
    const Node& node = graph_[id];
    std::vector<Loop> loops;
    for (const auto& [extent, strides] : node.contraction.axes)
      loops.push_back({extent, {strides.begin(), strides.end()}});
    for (const graph::Window& window : node.contraction.windows)
      loops[window.position].anchor = loops[window.tap].anchor = loops[window.image].anchor = Anchor::window;
    for (int side = 0; side < 2; ++side) {
      const NodeId operand = node.operands[side];
      if (moves_[operand] && graph_[operand].per_sample) result_.activations.emplace_back(operand, x[side]);
    }
    return over_loops(id, x, std::move(loops), {0, 0, 0});
  }

  std::set<Id> free_axes_of(std::span<const Id> patterns) {
    std::set<Id> distinct, axes;
    for (const Id pattern : patterns) distinct.insert(p_.resolve(pattern));
    for (const Id pattern : distinct) {
      for (const IndexPatterns::Box& box : p_.boxes(pattern)) {
        for (const IndexPatterns::Axis& axis : box.axes)
          if (p_.is_free(axis.id)) axes.insert(axis.id);
      }
    }
    return axes;
  }

  // Hidden units are summed over sooner or later, so an axis that never is was sliced away. Such a part still
  // moves along its tensor's other axes, as the rows of a table of positions do that this input is too short
  // for.
  void anchor_unused_parts(const Model& model) {
    std::set<Id> summed = free_axes_of(summed_);
    std::vector<Id> partly_used, by_shape;
    for (const ModelTensor& tensor : model.tensors) {
      const Id pattern = known_[tensor.node];
      if (pattern < 0 || std::ranges::includes(summed, free_axes_of({&pattern, 1}))) continue;
      partly_used.push_back(pattern);
      Id& nested = by_shape.emplace_back(p_.axis(1));
      for (const Index extent : tensor.values.shape()) nested = p_.nest(nested, p_.axis(extent));
    }
    for (std::size_t i = 0; i < partly_used.size(); ++i) p_.equate(partly_used[i], by_shape[i]);
    summed = free_axes_of(summed_);
    for (const Id axis : free_axes_of(partly_used))
      if (!summed.contains(axis)) p_.anchor(axis, Anchor::unused);
  }

  void anchor_where_it_varies(Id pattern, const Array& values) {
    for (const IndexPatterns::Box& box : p_.boxes(pattern)) {
      for (std::size_t axis = 0; axis < box.axes.size(); ++axis) {
        const Id id = box.axes[axis].id;
        if (p_.is_free(id) && !is_uniform_along(values, box, axis)) p_.anchor(id, Anchor::constant);
      }
    }
  }

  const graph::Graph& graph_;
  const Divisions divisions_;
  std::vector<CommonLoop> common_loops_;
  // The loops that are summed over.
  std::vector<Id> summed_;
  GraphPatterns result_;
  IndexPatterns& p_ = result_.patterns;
  std::vector<Id> known_;
  // Whether a node depends on a tensor that may be reordered.
  std::vector<bool> moves_;
  std::map<NodeId, const Array*> held_;
  std::vector<std::pair<Id, const Array*>> constants_;
};

}  // namespace

GraphPatterns patterns_of(const Model& model, const std::vector<bool>& held) {
  Tracer whole(model, held, {});
  Divisions divisions = whole.divisions();
  return divisions.empty() ? whole.take() : Tracer(model, held, std::move(divisions)).take();
}

}  // namespace lossland
