#include <catch2/catch.hpp>
#include <functional>

#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/layers/recurrent.hpp"
#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;
using graph::Tensor;

namespace {

using Layer = std::function<Tensor(Tensor x, Tensor w)>;

Model model_of(const Shape& input, const Shape& weight, const Layer& layer) {
  const auto graph = std::make_shared<graph::Graph>();
  const Tensor x = graph->sample_input(input), w = graph->shared_input(weight);
  return {graph,
          {{"x", x.id}},
          {{"w", {weight, Doubles(w.size(), 1.0)}, TensorKind::parameter, w.id}},
          layer(x, w).id};
}

Parameter parameter_of(const Shape& input, const Shape& weight, const Layer& layer) {
  return parameter_layout(model_of(input, weight, layer)).tensors().front();
}

// By the definition: two weights share a filter if they change the same unit, along `axis` of the output.
void check_filters(const Shape& input, const Shape& weight, Index axis, const Layer& layer) {
  Model model = model_of(input, weight, layer);
  const Parameter parameter = parameter_layout(model).tensors().front();
  CHECK(parameter.role == Role::weight);
  Shape batch = input;
  batch.insert(batch.begin(), 1);
  const Shape& output = (*model.graph)[model.output].shape;
  REQUIRE(parameter.filter_count() == output[axis]);
  for (Index i = 0; i < parameter.size(); ++i) {
    Doubles one(parameter.size());
    one[i] = 1;
    model.tensors.front().values = {weight, one};
    const Array y = predict(model, {Array(batch, Doubles(element_count(batch), 1.0))});
    Index changed = 0;
    while (changed < y.size() && y[changed] == 0) ++changed;
    REQUIRE(changed < y.size());
    CHECK(parameter.filter_of(i) == changed / row_major_strides(output)[axis] % output[axis]);
  }
}

Tensor turned(Tensor w) { return transpose(w, {1, 0}); }

}  // namespace

TEST_CASE("a filter is the weights of one output unit, however the tensor is stored") {
  check_filters({3}, {3, 4}, 0, graph::matmul);
  check_filters({3}, {4, 3}, 0, [](Tensor x, Tensor w) { return matmul(x, turned(w)); });
  check_filters({3}, {12}, 0, [](Tensor x, Tensor w) { return matmul(x, turned(reshape(w, {4, 3}))); });
  check_filters({6}, {2, 3, 4}, 0, [](Tensor x, Tensor w) { return matmul(x, reshape(w, {6, 4})); });
  check_filters({3}, {3, 1}, 0, graph::matmul);
  // Attention: features to heads, and back.
  check_filters({2, 3}, {3, 2, 2}, 1, [](Tensor x, Tensor w) {
    return reshape(einsum("tf,fhd->thd", x, w), {2, 4});
  });
  check_filters({2, 2, 2}, {2, 2, 3}, 1, [](Tensor x, Tensor w) { return einsum("thd,hdf->tf", x, w); });
  // Convolutions: grouped, flipped with the taps first, depthwise with a multiplier, transposed.
  check_filters({1, 4, 3}, {6, 2, 2}, 1, [](Tensor x, Tensor w) { return layers::convolution(x, w, {}, 2); });
  check_filters({1, 2, 3}, {2, 2, 3}, 1, [](Tensor x, Tensor w) {
    return layers::convolution(x, transpose(slice(w, 0, 1, 2, -1), {2, 1, 0}), {});
  });
  check_filters({1, 3, 3}, {2, 3, 2}, 1, [](Tensor x, Tensor w) {
    return layers::convolution(x, transpose(reshape(w, {2, 1, 6}), {2, 1, 0}), {}, 3);
  });
  check_filters({1, 4, 3}, {4, 3, 2}, 1,
                [](Tensor x, Tensor w) { return layers::transposed_convolution(x, w, {}, 2); });
}

TEST_CASE("filters of embeddings, recurrent kernels and normalised weights") {
  const auto axis_of = [](const Parameter& parameter) {
    REQUIRE(parameter.filter_axes.size() == 1);
    return std::pair(parameter.filter_axes[0].extent, parameter.filter_axes[0].stride);
  };
  using Axis = std::pair<Index, Index>;
  const auto embedded = [](Tensor x, Tensor w) { return take(w, x, 0); };
  CHECK(axis_of(parameter_of({2}, {7, 3}, embedded)) == Axis(3, 1));
  const auto tied = [](Tensor x, Tensor w) { return matmul(take(w, x, 0), turned(w)); };
  CHECK(axis_of(parameter_of({2}, {7, 3}, tied)) == Axis(7, 3));
  const auto reordered = [](Tensor x, Tensor w) {
    return matmul(take(w, w.graph->constant({{4}, Indices{2, 0, 3, 1}}), 0), x);
  };
  CHECK(axis_of(parameter_of({3}, {4, 3}, reordered)) == Axis(4, 3));
  const auto normalised = [](Tensor x, Tensor w) { return matmul(x, w / sqrt(sum(w * w, {0}, true))); };
  CHECK(axis_of(parameter_of({3}, {3, 4}, normalised)) == Axis(4, 1));
  const auto gru = [](Tensor x, Tensor w) {
    const Tensor input_kernel = x.graph->fill({6, 5}, 1);
    return layers::recurrent(x, {layers::Cell::gru, input_kernel, turned(w)}).sequence;
  };
  CHECK(axis_of(parameter_of({1, 3, 5}, {2, 6}, gru)) == Axis(6, 1));
}

TEST_CASE("biases and scales are told from weights") {
  const auto added = [](Tensor x, Tensor w) { return x + w; };
  CHECK(parameter_of({3}, {3}, added).role == Role::bias);
  CHECK(parameter_of({5, 2, 3}, {2, 3}, added).role == Role::bias);
  CHECK(parameter_of({5, 3}, {5, 3}, added).role == Role::weight);
  CHECK(parameter_of({5, 3}, {3}, [](Tensor x, Tensor w) { return x * w; }).role == Role::normalization);
  const auto shift = [](Tensor x, Tensor w) { return layers::batch_norm(x, {.shift = w}); };
  CHECK(parameter_of({1, 3}, {3}, shift).role == Role::normalization);
  const auto gain = [](Tensor x, Tensor w) { return matmul(x, x.graph->fill({3, 4}, 2) * w); };
  CHECK(parameter_of({3}, {1, 4}, gain).role == Role::normalization);
}
