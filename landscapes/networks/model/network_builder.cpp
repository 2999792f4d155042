#include "landscapes/networks/model/network_builder.hpp"

#include <algorithm>
#include <array>

#include "landscapes/core/error.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/model/initialization.hpp"

namespace lossland {
namespace {

using graph::Tensor;
using Activation = Tensor (*)(Tensor);

constexpr Index kMaxNumbers = 2'000'000'000;
constexpr double kEpsilon = 1e-5;

Activation activation_named(std::string_view name) {
  if (name == "relu") return graph::relu;
  if (name == "leaky-relu")
    return [](Tensor x) { return layers::leaky_relu(x, graph::scalar_like(x, 0.01)); };
  if (name == "elu") return [](Tensor x) { return layers::elu(x); };
  if (name == "selu") return layers::selu;
  if (name == "gelu") return layers::gelu;
  if (name == "silu") return layers::silu;
  if (name == "mish") return layers::mish;
  if (name == "softplus") return [](Tensor x) { return graph::apply(graph::Op::softplus, {x}); };
  if (name == "tanh") return graph::tanh;
  if (name == "sigmoid") return graph::sigmoid;
  if (name == "linear") return [](Tensor x) { return x; };
  refuse("There is no activation {}. Choose from {}.", name, kActivationNames);
}

// The most groups, up to 8, that divide the channels into three or more each.
Index group_count(Index channels) {
  Index groups = std::clamp<Index>(channels / 3, 1, 8);
  while (channels % groups != 0) --groups;
  return groups;
}

}  // namespace

NetworkBuilder::NetworkBuilder(std::string_view normalization, std::string_view activation)
    : activation_(activation_named(activation)) {
  constexpr std::array<std::string_view, 6> kNames{"none", "batch", "layer", "instance", "group", "weight"};
  const auto found = std::find(kNames.begin(), kNames.end(), normalization);
  if (found == kNames.end()) {
    refuse("There is no normalisation {}. Choose from {}.", normalization, kNormalizationNames);
  }
  normalization_ = static_cast<Normalization>(found - kNames.begin());
}

bool NetworkBuilder::normalizes_activations() const {
  return normalization_ != Normalization::none && normalization_ != Normalization::weight;
}

Tensor NetworkBuilder::input(const Shape& sample_shape) {
  const Tensor x = graph_->sample_input(sample_shape);
  model_.inputs.push_back({.name = "input", .node = x.id});
  Shape shape = sample_shape;
  shape.insert(shape.begin(), 1);
  return graph::reshape(x, shape);
}

Tensor NetworkBuilder::add_tensor(std::string name, Shape shape, TensorKind kind) {
  const Index count = element_count(shape);
  numbers_ += count;
  if (numbers_ > kMaxNumbers) {
    refuse("With {} the network has more than {} parameters. Choose narrower layers.", name, kMaxNumbers);
  }
  const Tensor tensor = graph_->shared_input(shape);
  model_.tensors.push_back(
      {std::move(name), Array(std::move(shape), std::vector<float>(count)), kind, tensor.id});
  return tensor;
}

Tensor NetworkBuilder::add_weights(const std::string& layer, const Shape& shape, double gain) {
  const Index place = std::ssize(model_.tensors);
  if (normalization_ != Normalization::weight) {
    weights_.push_back({.direction = place, .length = -1, .gain = gain});
    return add_tensor(layer + ".weight", shape);
  }
  weights_.push_back({.direction = place + 1, .length = place, .gain = gain});
  Shape per_filter(shape.size(), 1);
  per_filter[0] = shape[0];
  const Tensor length = add_tensor(layer + ".weight_g", per_filter);
  // Renamed once it is drawn, so that a seed gives the same filters with every normalisation.
  const Tensor direction = add_tensor(layer + ".weight", shape);
  Indices within_filter = index_range(direction.rank());
  within_filter.erase(within_filter.begin());
  return direction * (length / graph::sqrt(graph::sum(direction * direction, within_filter, true)));
}

Tensor NetworkBuilder::dense(const std::string& name, Tensor x, Index outputs) {
  const Tensor product = graph::einsum("ni,oi->no", x, add_weights(name, {outputs, x.extent(1)}, 1));
  return product + add_tensor(name + ".bias", {outputs});
}

Tensor NetworkBuilder::convolution(const std::string& name, Tensor x, const Convolution& layer) {
  const Tensor kernel = add_weights(name, {layer.channels, x.extent(1), layer.side, layer.side}, layer.gain);
  const Indices padding(2, layer.padding);
  const Tensor y = layers::convolution(
      x, kernel, {.strides = Indices(2, layer.stride), .pad_before = padding, .pad_after = padding});
  return layer.bias ? y + layers::along_axis(add_tensor(name + ".bias", {layer.channels}), y, 1) : y;
}

Tensor NetworkBuilder::normalize(const std::string& name, Tensor x) {
  const Index channels = x.extent(1);
  const bool one_position = x.size() == channels;
  if (!normalizes_activations() || (normalization_ == Normalization::instance && one_position)) return x;
  const Tensor scale = add_tensor(name + ".weight", {channels});
  const Tensor shift = add_tensor(name + ".bias", {channels});
  if (normalization_ == Normalization::batch) {
    const Tensor mean = add_tensor(name + ".running_mean", {channels}, TensorKind::statistic);
    const Tensor variance = add_tensor(name + ".running_var", {channels}, TensorKind::statistic);
    return layers::batch_norm(x, {.scale = scale, .shift = shift, .mean = mean, .variance = variance});
  }
  Index groups = 1;
  if (normalization_ == Normalization::instance) groups = channels;
  if (normalization_ == Normalization::group) groups = group_count(channels);
  const Tensor standard =
      graph::reshape(layers::standardize(graph::reshape(x, {groups, -1}), {1}, kEpsilon), x.shape());
  return standard * layers::along_axis(scale, x, 1) + layers::along_axis(shift, x, 1);
}

Tensor NetworkBuilder::activate_and_pool(Tensor x) const {
  const auto pool = [](Tensor y) { return layers::max_pool(y, {2, 2}, {.strides = {2, 2}}); };
  // ReLU commutes with the maximum, derivative included, and then has a quarter of the work.
  return activation_ == graph::relu ? activate(pool(x)) : pool(activate(x));
}

Model NetworkBuilder::finish(Tensor output, std::uint64_t seed) {
  model_.output = graph::reshape(output, {-1}).id;
  model_.graph = graph_;
  Model model = reinitialized(model_, seed);
  const auto store = [&](Index place, Doubles values) {
    Array& array = model.tensors[place].values;
    array = Array(array.shape(), std::move(values)).as(Dtype::float32);
  };
  for (const Weights& weights : weights_) {
    if (weights.gain == 1 && weights.length < 0) continue;
    Doubles values = model.tensors[weights.direction].values.to_doubles();
    scale(values, weights.gain);
    if (weights.length >= 0) {
      model.tensors[weights.direction].name += "_v";
      Doubles lengths(model.tensors[weights.length].values.size());
      const std::size_t fan_in = values.size() / lengths.size();
      for (std::size_t i = 0; i < lengths.size(); ++i)
        lengths[i] = norm(Span(values).subspan(i * fan_in, fan_in));
      store(weights.length, std::move(lengths));
    }
    store(weights.direction, std::move(values));
  }
  return model;
}

}  // namespace lossland
