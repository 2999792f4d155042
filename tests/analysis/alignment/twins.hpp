#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/layers/recurrent.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland::test {

using graph::Tensor;

// Builds a random network together with a twin whose units are shuffled. Each layer here shuffles its own
// tensors by its own rule, so the twin owes nothing to the code under test.
class Twins {
 public:
  // An activation, and for each of the twin's channels the original one.
  struct Stream {
    Tensor x;
    Indices order;

    Index size() const { return std::ssize(order); }
  };

  explicit Twins(std::uint64_t seed) : random(seed, "twins") {}

  Index between(Index low, Index high) { return low + random.below(high - low + 1); }
  Indices shuffled(Index count) { return random.permutation(count); }

  // The blocks come in the order `outer`, and each in the order that `inner` gives for it.
  static Indices nested(const Indices& outer, const std::function<Indices(Index place)>& inner) {
    Indices order;
    for (Index place = 0; place < std::ssize(outer); ++place) {
      const Indices own = inner(place);
      for (const Index unit : own) order.push_back(outer[place] * std::ssize(own) + unit);
    }
    return order;
  }
  static Indices nested(const Indices& outer, const Indices& inner) {
    return nested(outer, [&](Index) { return inner; });
  }
  Indices shuffled_within(const Indices& outer, Index size) {
    return nested(outer, [&](Index) { return shuffled(size); });
  }
  static Indices concatenated(const std::vector<Indices>& parts) {
    Indices order;
    for (const Indices& part : parts)
      for (const Index start = std::ssize(order); const Index unit : part) order.push_back(start + unit);
    return order;
  }

  Tensor input(const Shape& shape, bool is_integer = false) {
    const Tensor x = graph->sample_input(shape);
    original_.inputs.push_back({"x" + std::to_string(original_.inputs.size()), x.id, is_integer});
    return x;
  }

  // Entry i of the twin's tensor is entry order[i] of the original's.
  Tensor tensor(const Shape& shape, const Indices& order, double scale,
                TensorKind kind = TensorKind::parameter) {
    std::vector<float> values(order.size()), moved;
    for (float& value : values)
      value = kind == TensorKind::statistic ? 0.5 + random.uniform() : scale * random.normal();
    for (const Index source : order) moved.push_back(values[source]);
    const Tensor node = graph->shared_input(shape);
    original_.tensors.push_back({"t" + std::to_string(twin_.size()), Array(shape, values), kind, node.id});
    twin_.emplace_back(shape, moved);
    return node;
  }
  Tensor vector(const Indices& order, TensorKind kind = TensorKind::parameter) {
    return tensor({std::ssize(order)}, order, 0.5, kind);
  }
  Tensor matrix(const Indices& rows, const Indices& columns) {
    return tensor({std::ssize(rows), std::ssize(columns)}, nested(rows, columns),
                  1 / std::sqrt(columns.size()));
  }

  // On the last axis.
  Stream dense(const Stream& in, const Indices& out) {
    const Tensor product = matmul(in.x, transpose(matrix(out, in.order), {1, 0}));
    return {product + vector(out), out};
  }

  Tensor per_channel(const Stream& in) { return layers::along_axis(vector(in.order), in.x, channel_axis()); }

  // The orders of both sides must move whole groups alike.
  Stream convolution(const Stream& in, const Indices& out, Index side, Index groups = 1,
                     bool transposed = false) {
    const Indices &first = transposed ? in.order : out, &second = transposed ? out : in.order;
    const Index width = std::ssize(second) / groups, height = std::ssize(first) / groups;
    const auto within_group = [&](Index row) {
      Indices own(second.begin() + row / height * width, second.begin() + (row / height + 1) * width);
      for (Index& unit : own) unit %= width;
      return own;
    };
    const Tensor kernel = tensor({std::ssize(first), width, side, side},
                                 nested(nested(first, within_group), index_range(side * side)),
                                 1 / std::sqrt(in.size() / groups * side * side));
    const layers::Sliding sliding{.pad_before = {side / 2, side / 2},
                                  .pad_after = {side / 2, side / 2},
                                  .channels_last = channels_last};
    Stream y{transposed ? layers::transposed_convolution(in.x, kernel, sliding, groups)
                        : layers::convolution(in.x, kernel, sliding, groups),
             out};
    return {y.x + per_channel(y), out};
  }

  Stream batch_norm(const Stream& in) {
    return {
        layers::batch_norm(in.x, {vector(in.order), vector(in.order), vector(in.order, TensorKind::statistic),
                                  vector(in.order, TensorKind::statistic), channel_axis()}),
        in.order};
  }

  Stream group_norm(const Stream& in, Index groups) {
    const Tensor grouped =
        channels_last ? reshape(in.x, {-1, groups, in.size() / groups}) : reshape(in.x, {1, groups, -1});
    const Tensor scaled = reshape(layers::standardize(grouped, {0, 2}, 1e-5), in.x.shape()) * per_channel(in);
    return {scaled + per_channel(in), in.order};
  }

  Stream flattened(const Stream& in) const {
    const Indices positions = index_range(in.x.size() / in.size());
    return {reshape(in.x, {1, -1}),
            channels_last ? nested(positions, in.order) : nested(in.order, positions)};
  }

  std::pair<Model, Model> finish(Tensor output) {
    original_.graph = graph;
    original_.output = reshape(output, {-1}).id;
    Model twin = original_;
    for (std::size_t i = 0; i < twin_.size(); ++i) twin.tensors[i].values = twin_[i];
    return {original_, twin};
  }

  Index channel_axis() const { return channels_last ? 3 : 1; }

  Random random;
  std::shared_ptr<graph::Graph> graph = std::make_shared<graph::Graph>();
  bool channels_last = false;

 private:
  Model original_;
  std::vector<Array> twin_;
};

}  // namespace lossland::test
