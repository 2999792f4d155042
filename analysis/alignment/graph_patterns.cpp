#include "analysis/alignment/graph_patterns.hpp"

#include <algorithm>
#include <map>
#include <numeric>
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
  Tracer(const Model& model, const std::vector<bool>& held)
      : graph_(*model.graph), known_(graph_.size(), -1) {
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
    for (const auto& [pattern, values] : constants_) anchor_where_it_varies(pattern, *values);
    for (const ModelTensor& tensor : model.tensors) result_.tensors.push_back(known_[tensor.node]);
  }

  GraphPatterns take() { return std::move(result_); }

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
      case Op::view: {
        const auto [whole, reached] = along_map(node.map, p_.size(x[0]), false);
        p_.equate(x[0], reached);
        return whole;
      }
      case Op::scatter:
      case Op::scatter_max: {
        const auto [whole, reached] = along_map(node.map, size, true);
        p_.equate(x[0], whole);
        return reached;
      }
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
    // A tensor's own axes count, so that the rows of a table that this input is too short for move as well.
    Id pattern = p_.axis(moves_[id] ? 1 : element_count(node.shape));
    if (moves_[id]) {
      for (const Index extent : node.shape) pattern = p_.nest(pattern, p_.axis(extent));
    } else if (node.op == Op::constant || held_.contains(id)) {
      constants_.emplace_back(pattern, node.op == Op::constant ? &node.constant : held_[id]);
    } else {
      p_.anchor(pattern, Anchor::input);
    }
    return pattern;
  }

  // The pattern of a map's indices, and that of the `size` positions among which it points.
  std::pair<Id, Id> along_map(const graph::StridedMap& map, Index size, bool sums) {
    Id whole = p_.axis(1);
    std::vector<Walk> walks;
    Index offset = map.offset;
    for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
      const Index extent = map.shape[axis], stride = map.strides[axis];
      const Id pattern = stride < 0 ? p_.opaque(extent, Anchor::irregular) : p_.axis(extent);
      whole = p_.nest(whole, pattern);
      if (stride < 0) offset += (extent - 1) * stride;
      if (stride != 0 && extent > 1) walks.push_back({pattern, extent, std::abs(stride)});
      if (stride == 0 && sums) result_.summed.push_back(pattern);
    }
    return {whole, walked(size, offset, std::move(walks))};
  }

  Id walked(Index size, Index offset, std::vector<Walk> walks) {
    std::ranges::sort(walks, std::greater(), &Walk::stride);
    return around(size, offset, walks);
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
    std::vector<bool> slides(node.contraction.axes.size());
    for (const graph::Window& window : node.contraction.windows)
      slides[window.position] = slides[window.tap] = slides[window.image] = true;
    std::array<std::vector<Walk>, 3> walks;
    Id loops = p_.axis(1);
    for (std::size_t place = 0; place < slides.size(); ++place) {
      const auto& [extent, strides] = node.contraction.axes[place];
      if (extent == 1) continue;
      const Id loop = slides[place] ? p_.opaque(extent, Anchor::window) : p_.axis(extent);
      if (!slides[place]) loops = p_.nest(loops, loop);
      if (strides[2] == 0) result_.summed.push_back(loop);
      for (int tensor = 0; tensor < 3; ++tensor)
        if (strides[tensor] != 0) walks[tensor].push_back({loop, extent, strides[tensor]});
    }
    for (int side = 0; side < 2; ++side) {
      p_.equate(x[side], walked(p_.size(x[side]), 0, walks[side]));
      const NodeId operand = node.operands[side];
      if (moves_[operand] && graph_[operand].per_sample) result_.activations.emplace_back(operand, x[side]);
    }
    if (moves_[id]) result_.computed.push_back(loops);
    return walked(element_count(node.shape), 0, walks[2]);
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
  return Tracer(model, held).take();
}

}  // namespace lossland
