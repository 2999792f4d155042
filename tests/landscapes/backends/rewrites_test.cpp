#include <catch2/catch.hpp>

#include "landscapes/backends/cpu/rewrites/joined_maps.hpp"
#include "landscapes/backends/cpu/rewrites/recomputation.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "tests/landscapes/backends/experiment.hpp"

using namespace lossland;
using namespace lossland::graph;
using namespace lossland::scheduling;
using testing::Experiment;

namespace {

// On every backend and in both precisions, and with the same bits on any number of threads.
void require_reference(const Experiment& e, const Tensors& outputs) {
  const std::vector<Doubles> expected = e.reference(outputs);
  testing::for_each_backend([&](const Backend& backend) {
    for (const Precision precision : {Precision::float64, Precision::float32}) {
      const std::vector<Doubles> found = e.run(backend, outputs, precision);
      const double tolerance = precision == Precision::float64 ? 1e-13 : 1e-5;
      for (std::size_t i = 0; i < outputs.size(); ++i)
        REQUIRE(norm(moved(found[i], -1, expected[i])) <= tolerance * (1 + norm(expected[i])));
    }
  });
  std::vector<Doubles> alone, together;
  with_threads(1, [&] { alone = e.run(host_backend(), outputs, Precision::float32); });
  with_threads(3, [&] { together = e.run(host_backend(), outputs, Precision::float32); });
  REQUIRE((alone == together));
}

// The weights at a point of a line or a plane.
Tensor blended(Experiment& e, const Shape& shape, Index directions) {
  Tensor weights = e.weights(shape, -0.05, 0.05);
  for (Index k = 0; k < directions; ++k) weights = weights + e.weights({}) * e.weights(shape, -0.05, 0.05);
  return weights;
}

}  // namespace

TEST_CASE("map steps that share operands become one, which stores only what others read") {
  Graph graph;
  const Tensor x = graph.sample_input({8, 8}), shared = tanh(x), first = shared * x, second = exp(shared);
  const Tensor turned = transpose(first, {1, 0}) + second;
  Schedule schedule = make_schedule(graph, {{}, {}, {x.id}, ids_of({first, second, turned})});
  const std::vector<Step>& steps = schedule[{false, 1}].steps;
  REQUIRE(steps.size() == 4);
  cpu::join_maps(schedule, false);
  // The last step needs other elements of the first result.
  REQUIRE(steps.size() == 2);
  CHECK_THAT(buffers_written(steps[0]),
             Catch::UnorderedEquals(std::vector{schedule.outputs[0], schedule.outputs[1]}));
}

TEST_CASE("random webs of map steps with several results, which may overwrite their operands") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Experiment e(seed, std::array<Index, 4>{1, 5, 16, 35}[seed % 4]);
    e.variables_vary = seed % 3 != 0;
    const Index side = seed % 5 == 0 ? 24 : 6;
    Tensors all = {e.activations({side, side}), e.either({side, side})};
    const auto any = [&] {
      return all[e.between(std::max<Index>(0, std::ssize(all) - 4), std::ssize(all) - 1)];
    };
    while (all.size() < 16) {
      const Tensor x = any(), y = any();
      const Tensor left = slice(x, 1, 0, side / 2), right = slice(y, 1, side / 2, side / 2);
      const Tensors choices = {x * y,
                               sigmoid(x) + y,
                               tanh(x - y),
                               maximum(x, y),
                               apply(Op::sin, {x}),
                               x + transpose(y, {1, 0}),
                               x * mean(y, {e.between(0, 1)}, true),
                               concatenate({left * right, left + right}, 1),
                               matmul(x, y) * (1.0 / static_cast<double>(side))};
      all.push_back(choices[e.between(0, std::ssize(choices) - 1)]);
    }
    require_reference(e, {all[15], all[14], all[e.between(2, 13)], all[e.between(2, 13)]});
  }
}

TEST_CASE("an activation between batch statistics is made again, with the same last digit") {
  Experiment e(0, 40);
  e.variables_vary = true;
  const Tensor x = e.data({30}), first = e.weights({20, 30}), shift = e.weights({20}),
               second = e.weights({9, 20});
  const auto scale_of = [](Tensor y) { return 1.0 / sqrt(batch_sum(y * y)); };
  const Tensor y = einsum("k,nk->n", x, first), activation = sigmoid(y * scale_of(y) + shift);
  const Tensor z = einsum("k,nk->n", activation, second) * reduce_max(activation, {0});
  const Tensor loss = batch_sum(sum_all(tanh(z * scale_of(z) + 0.3)));
  const Tensors slopes = gradient(loss, e.variables());

  Schedule schedule = make_schedule(e.graph, {{}, ids_of(e.variables()), {x.id}, ids_of(slopes)});
  const auto carried = [&] { return std::ranges::count(schedule.buffers, kCarried, &Buffer::region); };
  const Index before = carried();
  cpu::recompute_carried(schedule);
  CHECK(carried() < before);
  require_reference(e, slopes);
}

TEST_CASE("large weights on a line or a plane are formed as they are packed") {
  for (const Index samples : {1, 3, 4}) {
    for (const Index directions : {1, 2, 3}) {
      CAPTURE(samples, directions);
      Experiment e(directions, samples);
      e.variables_vary = true;
      const Tensor x = e.data({48 / samples, 203}), tied = blended(e, {203, 170}, directions);
      const Tensor y = tanh(einsum("tk,nk->tn", x, blended(e, {203, 203}, directions)));
      const Tensor hidden = einsum("tk,kn->tn", y, tied);
      require_reference(e, {samples == 3 ? hidden : einsum("tn,kn->tk", tanh(hidden), tied)});
    }
  }
}

TEST_CASE("wide filters on few patches are transformed within the step, in both directions") {
  for (const Index samples : {1, 4, 5}) {
    CAPTURE(samples);
    constexpr Index kIn = 131, kOut = 137, kSide = 7;
    Experiment e(samples, samples);
    e.variables_vary = true;
    const layers::Sliding sliding{.pad_before = {1, 1}, .pad_after = {1, 1}};
    const Tensor filters = blended(e, {kOut, kIn, 3, 3}, samples % 3);
    const Tensor y = samples == 4
                         ? layers::convolution(e.data({1, kIn, kSide, kSide}), filters, sliding)
                         : layers::transposed_convolution(e.data({1, kOut, kSide, kSide}), filters, sliding);
    const Index before = host_backend().multiplications_performed();
    e.run(host_backend(), {y}, Precision::float32);
    // Four patches of at most 36 entries, and nothing for the filters.
    CHECK(host_backend().multiplications_performed() - before <= samples * kIn * kOut * 4 * 36);
    require_reference(e, {relu(y + layers::along_axis(e.weights({y.extent(1)}), y, 1))});
  }
}

TEST_CASE("weights that are made within the pass still find the results of joined steps before it") {
  Experiment e(0, 3);
  e.variables_vary = true;
  const Tensor scales = tanh(e.weights({200}));
  require_reference(e, {einsum("k,nk->n", e.data({200}), e.weights({200, 200}) * scales) + exp(scales)});
}
