#include "landscapes/networks/model/expansion.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "landscapes/graph/strided.hpp"
#include "landscapes/networks/layers/layers.hpp"

namespace lossland {
namespace {

using namespace graph;

// Subtracting the maximum changes no value and no derivative, and keeps exp in range.
Tensor shifted_down(Tensor x, Index axis) {
  return x - stop_gradient(reduce_max(stop_gradient(x), {axis}, true));
}

// y * factor as a contraction with scaled weights, which costs nothing per sample. `spread_over` says
// which entry of `factor` each entry of y meets. No tensor unless y is a contraction with at most
// so many weights, plus at most one bias.
Tensor scale_weights(Tensor y, Tensor factor, const StridedMap& spread_over, Index most_weights,
                     bool past_bias = false) {
  const Node& node = y.node();
  Tensors x = tensors_of(*y.graph, node.operands);
  if (node.op == Op::reshape) {
    const Tensor scaled = scale_weights(x[0], factor, spread_over, most_weights, past_bias);
    return scaled ? reshape(scaled, node.shape) : scaled;
  }
  if (x.size() != 2 || x[0].per_sample() == x[1].per_sample()) return {};
  const int shared = x[0].per_sample() ? 1 : 0;
  if (node.op == Op::add && !past_bias) {
    const Tensor scaled = scale_weights(x[1 - shared], factor, spread_over, most_weights, true);
    return scaled ? scaled + x[shared] * reshape(view(factor, spread_over), node.shape) : scaled;
  }
  if (node.op != Op::contract || x[shared].size() > most_weights) return {};

  const auto& axes = node.contraction.axes;
  const std::optional<StridedMap> over_loops = compose(map_of(node.contraction, 2), spread_over);
  if (!over_loops) return {};
  Indices order = index_range(std::ssize(axes));
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return axes[a].strides[shared] > axes[b].strides[shared]; });
  StridedMap over_weights{{}, {}, over_loops->offset};
  for (const Index axis : order) {
    if (axes[axis].extent == 1) continue;
    if (axes[axis].strides[shared] != 0) {
      over_weights.shape.push_back(axes[axis].extent);
      over_weights.strides.push_back(over_loops->strides[axis]);
    } else if (over_loops->strides[axis] != 0) {
      return {};
    }
  }
  x[shared] = reshape(x[shared], over_weights.shape) * view(factor, over_weights);
  return contract(x[0], x[1], node.contraction, node.shape);
}

class Expander {
 public:
  Expander(const Graph& source, std::span<const NodeId> results, const LayerMode& mode, Graph& target)
      : source_(source),
        dropout_(mode.dropout),
        few_samples_(mode.few_samples),
        replaced_(mode.replaced_statistics.begin(), mode.replaced_statistics.end()),
        readers_(source.size()) {
    const std::vector<bool> needed = source.needed_by(results);
    for (NodeId id = 0; id < source.size(); ++id) {
      for (const NodeId operand : source[id].operands) readers_[operand] += needed[id] ? 1 : 0;
    }
    expansion_.results =
        rewrite(source, results, target, [&](NodeId id, const Tensors& x) { return expand(source[id], x); });
  }

  Expansion take() { return std::move(expansion_); }

 private:
  Tensor expand(const Node& node, const Tensors& x) {
    switch (node.op) {
      case Op::softmax: {
        const Tensor weights = exp(shifted_down(x[0], node.axis));
        return weights * (1.0 / sum(weights, {node.axis}, true));
      }
      case Op::log_softmax: {
        const Tensor shifted = shifted_down(x[0], node.axis);
        return shifted - log(sum(exp(shifted), {node.axis}, true));
      }
      case Op::dropout:
        if (!dropout_ || !node.per_sample) return x[0];
        expansion_.masks.push_back({x[0].graph->sample_input(node.shape), node.scalars[0]});
        return x[0] * expansion_.masks.back().input * (1 / (1 - node.scalars[0]));
      case Op::batch_norm:
        return node.per_sample && replaced_.contains(input_of(node.operands[3])) &&
                       replaced_.contains(input_of(node.operands[4]))
                   ? with_batch_statistics(node, x)
                   : with_stored_statistics(node, x);
      default:
        return {};
    }
  }

  NodeId input_of(NodeId id) const { return source_[id].op == Op::reshape ? source_[id].operands[0] : id; }

  static Indices other_axes(const Node& node) {
    Indices axes = index_range(std::ssize(node.shape));
    axes.erase(axes.begin() + node.axis);
    return axes;
  }

  Tensor with_stored_statistics(const Node& node, const Tensors& x) const {
    const auto per_channel = [&](Tensor vector) { return layers::along_axis(vector, x[0], node.axis); };
    const Tensor factor = x[1] / sqrt(x[4] + node.scalars[0]);
    Tensor scaled;
    // With few samples, it is less work to scale the results of a wide layer than its weights.
    const Index most_weights = few_samples_ ? 2 * x[0].size() : std::numeric_limits<Index>::max();
    if (readers_[node.operands[0]] == 1)
      scaled = scale_weights(x[0], factor, reduction_map(node.shape, other_axes(node)), most_weights);
    return (scaled ? scaled : x[0] * per_channel(factor)) + per_channel(x[2] - x[3] * factor);
  }

  struct Moments {
    Tensor count, mean, variance;
  };

  static Moments masked_moments(const Node& node, Tensor x, Tensor mask) {
    const auto total = [&](Tensor terms) { return batch_sum(sum(spread(terms), other_axes(node))); };
    const Tensor count = maximum(total(mask), scalar_like(x, 1)), mean = total(gate(mask, x)) / count;
    return {count, mean, total(gate(mask, power(x - layers::along_axis(mean, x, node.axis), 2))) / count};
  }

  static Moments moments(const Node& node, const Tensors& x) {
    if (x.size() == 6) return masked_moments(node, x[0], x[5]);
    const auto per_channel = [&](Tensor vector) { return layers::along_axis(vector, x[0], node.axis); };
    const Index positions = x[0].size() / node.shape[node.axis];
    const Tensor count = batch_sum(scalar_like(x[0], static_cast<double>(positions)));
    const auto size = static_cast<double>(positions);
    const Tensor means = sum(x[0], other_axes(node)) * (1 / size), mean = batch_sum(means) * size / count;
    // Squares are taken about each sample's own mean t, so that one pass over x gives both statistics without
    // cancellation. For any t: sum (x - mean)^2 = sum (x - t)^2 + size ((means - mean)^2 - (means - t)^2).
    Tensor squares = size * power(means - mean, 2);
    if (positions > 1) {
      const Tensor t = stop_gradient(means);
      squares =
          squares + (sum(power(x[0] - per_channel(t), 2), other_axes(node)) - size * power(means - t, 2));
    }
    return {count, mean, batch_sum(squares) / count};
  }

  Tensor with_batch_statistics(const Node& node, const Tensors& x) {
    const auto per_channel = [&](Tensor vector) { return layers::along_axis(vector, x[0], node.axis); };
    const auto [count, mean, variance] = moments(node, x);
    const Tensor factor = x[1] / sqrt(variance + node.scalars[0]);
    const Tensor unbiased = variance * (count / maximum(count - 1.0, scalar_like(count, 1)));
    expansion_.statistics.push_back({input_of(node.operands[3]), mean, node.scalars[1]});
    expansion_.statistics.push_back({input_of(node.operands[4]), unbiased, node.scalars[1]});
    return x[0] * per_channel(factor) + per_channel(x[2] - mean * factor);
  }

  const Graph& source_;
  bool dropout_, few_samples_;
  std::unordered_set<NodeId> replaced_;
  std::vector<int> readers_;
  Expansion expansion_;
};

}  // namespace

Expansion expand_layers(const Graph& source, std::span<const NodeId> results, const LayerMode& mode,
                        Graph& target) {
  return Expander(source, results, mode, target).take();
}

}  // namespace lossland
