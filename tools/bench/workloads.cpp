#include "tools/bench/workloads.hpp"

#include <cmath>

#include "io/models/load_model.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/architectures.hpp"

namespace lossland::bench {
namespace {

using graph::Tensor;

constexpr Index kClasses = 10;

Array normal_array(const Shape& shape, double deviation, Random& random) {
  Doubles values(element_count(shape));
  random.fill_normal(values);
  scale(values, deviation);
  return Array(shape, std::move(values)).as(Dtype::float32);
}

Dataset seeded_data(Index samples, Shape shape) {
  Random random(0, "benchmark data");
  Indices labels = index_range(samples);
  for (Index& label : labels) label %= kClasses;
  shape.insert(shape.begin(), samples);
  return {"random data",
          {{"", column_in_memory(normal_array(shape, 1, random))}},
          column_in_memory(Array({samples}, labels))};
}

class Builder {
 public:
  Tensor input(const Shape& shape, bool integer = false) {
    model_.inputs.push_back({.name = "x", .node = graph_->sample_input(shape).id, .integer = integer});
    return graph_->tensor(model_.inputs.back().node);
  }

  Tensor weights(const Shape& shape, Index fan_in) {
    model_.tensors.push_back({"w" + std::to_string(model_.tensors.size()),
                              normal_array(shape, 1 / std::sqrt(static_cast<double>(fan_in)), random_),
                              TensorKind::parameter, graph_->shared_input(shape).id});
    return graph_->tensor(model_.tensors.back().node);
  }

  Tensor dense(Tensor x, Index width) {
    const Tensor product = einsum("tk,nk->tn", x, weights({width, x.extent(1)}, x.extent(1)));
    return product + weights({width}, width);
  }

  Tensor layer_norm(Tensor x) {
    const Tensor scaled = layers::standardize(x, {1}, 1e-5) * weights({x.extent(1)}, 1);
    return scaled + weights({x.extent(1)}, x.extent(1));
  }

  // `mask` is added to the attention's scores.
  Tensor transformer_block(Tensor x, Index heads, Tensor mask = {}) {
    const Index tokens = x.extent(0), width = x.extent(1);
    const Tensor all = reshape(dense(layer_norm(x), 3 * width), {tokens, 3, heads, -1});
    const auto part = [&](Index i) { return reshape(slice(all, 1, i, 1), {tokens, heads, -1}); };
    const Tensor scores = einsum("qhd,khd->hqk", part(0), part(1)) * (1 / std::sqrt(all.extent(-1)));
    const Tensor attention = layers::softmax(mask ? scores + mask : scores, -1);
    x = x + dense(reshape(einsum("hqk,khd->qhd", attention, part(2)), {tokens, width}), width);
    return x + dense(layers::gelu(dense(layer_norm(x), 4 * width)), width);
  }

  // A linear classifier on the mean over the tokens.
  Model finish(Tensor tokens) {
    return with_output(reshape(dense(mean(tokens, {0}, true), kClasses), {kClasses}));
  }

  Model with_output(Tensor output) {
    model_.output = output.id;
    model_.graph = graph_;
    return model_;
  }

 private:
  std::shared_ptr<graph::Graph> graph_ = std::make_shared<graph::Graph>();
  Model model_;
  Random random_{0, "benchmark weights"};
};

Model vision_transformer() {
  constexpr Index kTokens = 49, kWidth = 64, kHeads = 4;
  Builder net;
  Tensor x = net.dense(
      reshape(transpose(reshape(net.input({28, 28}), {7, 4, 7, 4}), {0, 2, 1, 3}), {kTokens, 16}), kWidth);
  x = x + net.weights({kTokens, kWidth}, kWidth);
  for (int block = 0; block < 4; ++block) x = net.transformer_block(x, kHeads);
  return net.finish(net.layer_norm(x));
}

// GPT-2's architecture, with 1.1 million parameters.
Model small_gpt2() {
  constexpr Index kTokens = 64, kWidth = 128, kHeads = 4, kVocabulary = 2048;
  Builder net;
  const Tensor table = net.weights({kVocabulary, kWidth}, kWidth), places = iota(*table.graph, kTokens);
  const Tensor mask = less(reshape(places, {-1, 1}), places) * -1e9;
  Tensor x = take(table, net.input({kTokens}, true), 0) + net.weights({kTokens, kWidth}, kWidth);
  for (int block = 0; block < 4; ++block) x = net.transformer_block(x, kHeads, mask);
  return net.with_output(einsum("tk,nk->tn", net.layer_norm(x), table));
}

Model wide_dense() {
  Builder net;
  const Tensor x = net.layer_norm(net.input({128, 768}));
  return net.finish(relu(net.dense(x, 3072)));
}

Model wide_convolution() {
  Builder net;
  const Tensor x = reshape(net.input({256, 14, 14}), {1, 256, 14, 14});
  const Tensor scaled = x * net.weights({256, 1, 1}, 1);
  const Tensor y = layers::convolution(scaled, net.weights({256, 256, 3, 3}, 2304),
                                       {.pad_before = {1, 1}, .pad_after = {1, 1}});
  return net.finish(transpose(reshape(relu(y), {256, -1}), {1, 0}));
}

// Every input gets normal numbers, or the tokens 0 and 1. The last axis of the output holds the classes.
Workload with_any_data(Model model, Index samples) {
  model.loss.reset();
  Random random(0, "benchmark data");
  const auto column = [&](Shape shape, bool integer) {
    shape.insert(shape.begin(), samples);
    if (!integer) return column_in_memory(normal_array(shape, 1, random));
    Indices values(element_count(shape));
    for (Index& value : values) value = random.below(2);
    return column_in_memory(Array(shape, std::move(values)));
  };
  Dataset data{"random data"};
  for (const ModelInput& input : model.inputs)
    data.inputs.push_back({input.name, column((*model.graph)[input.node].shape, input.integer)});
  Shape shape = (*model.graph)[model.output].shape;
  const bool classifies = !shape.empty() && shape.back() > 1;
  if (classifies) shape.pop_back();
  data.targets = column(shape, classifies);
  return {std::move(model), std::move(data)};
}

}  // namespace

std::vector<std::string> standard_workloads() {
  return {"mlp:784-200-200-10", "lenet", "resnet20", "vit", "dense-768x3072", "conv-256"};
}

Workload make_workload(const std::string& name, Index samples) {
  const auto or_usually = [&](Index usual) { return samples > 0 ? samples : usual; };
  if (name == "vit") return {vision_transformer(), seeded_data(or_usually(256), {28, 28})};
  if (name == "dense-768x3072") return {wide_dense(), seeded_data(or_usually(4), {128, 768})};
  if (name == "conv-256") return {wide_convolution(), seeded_data(or_usually(4), {256, 14, 14})};
  if (name == "gpt2-small") return with_any_data(small_gpt2(), or_usually(64));
  if (!is_architecture(name)) return with_any_data(load_model(name), or_usually(256));
  const Dataset data = seeded_data(or_usually(name.starts_with("resnet") ? 256 : 4096), {28, 28});
  return {make_architecture(name, &data), data};
}

}  // namespace lossland::bench
