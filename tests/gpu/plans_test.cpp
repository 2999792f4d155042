// Whichever kernels the planner chooses, the numbers are those of the CPU.
#include <catch2/catch.hpp>

#include "landscapes/backends/gpu/plans/step_order.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/objective/dataset.hpp"
#include "tests/gpu/devices.hpp"
#include "tests/support/backends.hpp"

using namespace lossland;
using namespace lossland::testing;
using graph::Tensor;

namespace {

// The loss, its gradient and a Hessian product, for a function of one sample and of the weights.
struct Derivatives {
  graph::Graph graph;
  graph::Tensors weights;
  Tensor x;

  Tensor weight(const Shape& shape) { return weights.emplace_back(graph.shared_input(shape)) * 0.3; }

  void finish(Tensor y) {
    const Tensor loss = batch_sum(sum_all(y * y));
    graph::Tensors inputs = weights, directions;
    for (const Tensor& each : weights)
      inputs.push_back(directions.emplace_back(graph.shared_input(each.shape())));
    graph::Tensors outputs = graph::gradient(loss, weights);
    std::ranges::copy(graph::jvp(outputs, weights, directions), std::back_inserter(outputs));
    outputs.push_back(loss);
    signature = {ids_of(weights), ids_of(directions), {x.id}, ids_of(outputs)};
  }

  Doubles on(const Backend& backend, const Array& samples) const {
    const auto size_of = [&](graph::NodeId id) { return element_count(graph[id].shape); };
    const auto drawn = [&](const std::vector<graph::NodeId>& ids) {
      std::vector<Vector> vectors;
      for (const graph::NodeId id : ids)
        vectors.push_back(backend.upload(normal_array({size_of(id)}, id), kDouble));
      return vectors;
    };
    const std::vector<Vector> directions = drawn(signature.varying);
    std::vector<Vector> results = drawn(signature.outputs);
    Call call;
    for (const Vector& direction : directions) call.inputs.push_back(direction.view());
    for (Vector& result : results) call.outputs.push_back(result.edit());
    backend.compile(graph, signature, kDouble)
        ->start(drawn(signature.fixed), {{column_in_memory(samples)}, index_range(samples.shape()[0])})
        ->run(call);
    Doubles all;
    for (const Vector& result : results) std::ranges::copy(result.to_doubles(), std::back_inserter(all));
    return all;
  }

  void check_random_plans(std::uint64_t seed, const Array& samples) const {
    const Backend& backend = device_with({.tuning = gpu::Tuning{kOwnKernelWork, kNever, 1, 1 << 26, seed}});
    check_close(on(backend, samples), on(host_backend(), samples));
  }

  // The steps of the weights alone share one kernel, which saves compiling them.
  static constexpr Index kOwnKernelWork = 600;
  Signature signature;
};

Index one_of(Random& random, const Indices& choices) { return choices[random.below(std::ssize(choices))]; }

}  // namespace

TEST_CASE("any plan of a convolution and its derivatives gives the CPU's numbers") {
  const int seed = GENERATE(range(1, 1 + seeds_to_run(40)));
  Random random(seed, "convolution");
  const Index groups = one_of(random, {1, 1, 2, 5}), in = one_of(random, {1, 5, 8}),
              out = one_of(random, {1, 4, 7}), samples = one_of(random, {1, 3, 8, 36, 64});
  const auto pair = [&](const Indices& choices) {
    return Indices{one_of(random, choices), one_of(random, choices)};
  };
  const Indices taps = pair({1, 2, 3, 3}), image = pair({5, 6, 8, 9});
  const layers::Sliding sliding{.strides = pair({1, 1, 2, 3}),
                                .dilations = pair({1, 1, 2}),
                                .pad_before = pair({0, 1, 2}),
                                .pad_after = pair({0, 1})};
  CAPTURE(seed, groups, in, out, samples, taps, image);
  Derivatives net;
  net.x = net.graph.sample_input({1, groups * in, image[0], image[1]});
  const Tensor scaled = net.x * net.weight({groups * in, 1, 1});
  const Tensor y =
      layers::convolution(scaled, net.weight({groups * out, in, taps[0], taps[1]}), sliding, groups);
  const Tensor shifted = y + net.weight({groups * out, 1, 1});
  net.finish(seed % 2 == 0
                 ? tanh(shifted)
                 : layers::max_pool(relu(shifted), {1, 2}, {.strides = {1, 2}, .pad_after = {0, 1}}));
  net.check_random_plans(seed, normal_array({samples, net.x.size()}, 0));
}

TEST_CASE("any plan of attention and its derivatives gives the CPU's numbers") {
  const int seed = GENERATE(range(1, 1 + seeds_to_run(20)));
  Random random(seed, "attention");
  const Index tokens = one_of(random, {3, 8, 17}), heads = one_of(random, {1, 2}),
              width = heads * one_of(random, {4, 5, 12}), samples = one_of(random, {1, 3, 8, 36});
  constexpr Index kVocabulary = 11;
  CAPTURE(seed, tokens, heads, width, samples);
  Derivatives net;
  net.x = net.graph.sample_input({tokens});
  const Tensor picked = take(net.weight({kVocabulary, width}), net.x, 0);
  const Tensor embedded = picked / sqrt(mean(picked * picked, {1}, true) + 0.1);
  const Tensor mixed =
      reshape(einsum("tk,nk->tn", embedded, net.weight({width, width})), {tokens, heads, -1});
  const Tensor odds = exp(einsum("qhd,khd->hqk", tanh(mixed), tanh(mixed + 1)) * 0.3);
  net.finish(einsum("hqk,khd->qhd", odds / sum(odds, {2}, true), mixed));
  Indices text(samples * tokens);
  for (Index& token : text) token = random.below(kVocabulary);
  net.check_random_plans(seed, Array({samples, tokens}, text));
}

TEST_CASE("a step waits for each earlier one that it conflicts with, and for no near one besides") {
  constexpr Index kSteps = 200;
  Random random(0, "steps");
  const auto stretch = [&] {
    const Index first = random.below(300);
    return gpu::Stretch{static_cast<int>(random.below(2)), first, first + random.below(20)};
  };
  const auto overlap = [](const gpu::Stretch& a, const gpu::Stretch& b) {
    return a.bank == b.bank && std::max(a.first, b.first) < std::min(a.end, b.end);
  };
  gpu::StepOrder order;
  std::vector<std::pair<gpu::Stretch, gpu::Stretch>> steps;
  std::vector<std::set<Index>> ended(kSteps);
  Index unordered_conflicts = 0, needless_waits = 0;
  for (Index step = 0; step < kSteps; ++step) {
    const auto [read, written] = steps.emplace_back(stretch(), stretch());
    const Indices awaited = order.add({read}, {written});
    for (const Index earlier : awaited) {
      ended[step].insert(earlier);
      ended[step].insert(ended[earlier].begin(), ended[earlier].end());
    }
    for (Index earlier = 0; earlier < step; ++earlier) {
      const bool conflicts = overlap(written, steps[earlier].first) ||
                             overlap(written, steps[earlier].second) || overlap(read, steps[earlier].second);
      unordered_conflicts += conflicts && !ended[step].contains(earlier) ? 1 : 0;
      needless_waits += !conflicts && step - earlier < 16 ? std::ranges::count(awaited, earlier) : 0;
    }
  }
  CHECK(unordered_conflicts == 0);
  CHECK(needless_waits == 0);
}
