#include <catch2/catch.hpp>
#include <cmath>
#include <limits>

#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "tests/landscapes/backends/experiment.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/vectors.hpp"

using namespace lossland;
using namespace lossland::graph;
using testing::all_backends;
using testing::Experiment;
using testing::uploaded;

namespace {

// Sample counts below, at and above every vector width, with and without a ragged last tile.
void for_seeds(int seeds, const std::function<Tensor(Experiment&)>& build) {
  const Indices sample_counts = {8, 1, 19, 4, 32, 3, 70};
  for (int seed = 0; seed < testing::seeds_to_run(seeds); ++seed) {
    CAPTURE(seed);
    Experiment experiment(seed, sample_counts[seed % sample_counts.size()]);
    experiment.check(build(experiment));
  }
}

Shape random_shape(Experiment& e, Index rank, Index longest = 5) {
  Shape shape(rank);
  for (Index& extent : shape) extent = e.between(1, longest);
  return shape;
}

int arity(Op op) { return op == Op::select ? 3 : op >= Op::add ? 2 : 1; }

std::vector<Op> elementwise_ops() {
  std::vector<Op> ops;
  for (int op = static_cast<int>(Op::neg); op <= static_cast<int>(Op::select); ++op)
    ops.push_back(static_cast<Op>(op));
  return ops;
}

layers::Sliding random_sliding(Experiment& e, Index rank) {
  layers::Sliding sliding{.channels_last = e.between(0, 1) == 1};
  for (Index axis = 0; axis < rank; ++axis) {
    sliding.strides.push_back(e.between(1, 3));
    sliding.dilations.push_back(e.between(1, 2));
    sliding.pad_before.push_back(e.between(0, 1));
    sliding.pad_after.push_back(e.between(0, 1));
  }
  return sliding;
}

Tensor random_image(Experiment& e, Index channels, const layers::Sliding& sliding) {
  Shape shape = {1};
  for (std::size_t axis = 0; axis < sliding.strides.size(); ++axis) shape.push_back(e.between(5, 7));
  shape.insert(sliding.channels_last ? shape.end() : shape.begin() + 1, channels);
  return e.activations(shape);
}

}  // namespace

TEST_CASE("elementwise operations and their derivatives") {
  for (const Op op : elementwise_ops()) {
    if (op == Op::stop_gradient) continue;
    INFO(name_of(op));
    const bool positive = op == Op::log || op == Op::sqrt || op == Op::pow || op == Op::div;
    for_seeds(3, [&](Experiment& e) {
      Shape shape = random_shape(e, 3);
      Tensors operands;
      for (int i = 0; i < arity(op); ++i) {
        operands.push_back(e.data(shape, -0.4, 0.4) +
                           e.weights(shape, positive ? 0.7 : -0.4, positive ? 2 : 0.4));
        shape[e.between(0, 2)] = 1;
      }
      if (op == Op::select) operands[0] = less(operands[0], scalar_like(operands[0], 0));
      return apply(op, operands);
    });
  }
}

TEMPLATE_TEST_CASE("elementwise operations match libm, overflow and NaN included", "", float, double) {
  using Limits = std::numeric_limits<TestType>;
  Doubles special = {NAN};
  for (const double size : Doubles{0, Limits::denorm_min(), Limits::min(), 1e-20, 0.5, 1, 1.5, 2.5, 88.7,
                                   88.8, 103, 200, 709.7, 710, 744, 1e10, Limits::max(), INFINITY}) {
    special.insert(special.end(), {static_cast<TestType>(size), static_cast<TestType>(-size)});
  }
  Doubles x, y;
  for (const double a : special) {
    x.insert(x.end(), special.size(), a);
    y.insert(y.end(), special.begin(), special.end());
  }
  Random random(1, "libm");
  for (int i = 0; i < 2002; ++i)
    (i % 2 == 0 ? x : y).push_back(static_cast<TestType>(random.normal() * std::exp(2 * random.normal())));

  for (const Op op : elementwise_ops()) {
    INFO(name_of(op));
    Graph graph;
    const Tensors inputs = {graph.shared_input({std::ssize(x)}), graph.shared_input({std::ssize(x)})};
    Tensors operands = {inputs[0], inputs[1], inputs[0]};
    operands.resize(arity(op));
    const Signature signature{.varying = ids_of(inputs), .outputs = {apply(op, operands).id}};
    testing::for_each_backend([&](const Backend& backend) {
      const Precision precision = sizeof(TestType) == 4 ? Precision::float32 : Precision::float64;
      const std::vector given = {uploaded(backend, x), uploaded(backend, y)};
      Vector result = given[0].space().allocate();
      backend.compile(graph, signature, precision)->start({})->run({views_of(given), {result.edit()}});
      const Doubles out = result.to_doubles();
      std::size_t agreeing = 0;
      for (; agreeing < x.size(); ++agreeing) {
        const double actual = out[agreeing];
        const double exact =
            static_cast<TestType>(testing::reference_elementwise(op, x[agreeing], y[agreeing], x[agreeing]));
        const double allowed = 4 * (Limits::epsilon() * std::abs(exact) + Limits::denorm_min());
        if (std::isfinite(exact) ? std::abs(actual - exact) <= allowed
                                 : actual == exact || (std::isnan(exact) && std::isnan(actual)))
          continue;
        UNSCOPED_INFO(x[agreeing] << ", " << y[agreeing] << " gave " << actual << " for " << exact);
        break;
      }
      CHECK(agreeing == x.size());
    });
  }
}

TEST_CASE("views, scatters and reductions") {
  for_seeds(14, [](Experiment& e) {
    const Tensor x = transpose(e.either(random_shape(e, 3, 7)), e.random.permutation(3));
    const Index axis = e.between(0, 2), extent = x.extent(axis);
    const Tensor reversed = slice(x, axis, extent - 1, (extent + 1) / 2, -2);
    return pad(concatenate({reversed, tanh(x), x}, axis), {1, 0, 2}, {0, 1, -1}, 0.5);
  });
  for_seeds(14, [](Experiment& e) {
    const Tensor x = e.either(random_shape(e, 3, 11));
    return sum(x, {e.between(0, 2)}, true) * reduce_max(x, {e.between(0, 2), e.between(0, 2)}, true) +
           argmax(x, e.between(0, 2), true) + layers::softmax(x, e.between(0, 2)) +
           layers::log_softmax(x, e.between(0, 2));
  });
}

TEST_CASE("lookups") {
  for_seeds(14, [](Experiment& e) {
    const Tensor table = e.either(random_shape(e, 3));
    const Index axis = e.between(0, 2);
    const auto rows = static_cast<double>(table.extent(axis)) - 0.01;
    return take(table,
                apply(Op::floor, {e.between(0, 1) == 0 ? e.data({2, 3}, 0, rows) : e.weights({5}, 0, rows)}),
                axis);
  });
}

TEST_CASE("products of matrices, with either operand shared or per sample") {
  const std::vector<std::string> equations = {"bmk,bkn->bmn", "mbk,nkb->nbm", "bmk,bnk->mn", "kbm,bkn->bnm"};
  for_seeds(28, [&](Experiment& e) {
    const std::string& equation = equations[e.between(0, 3)];
    std::map<char, Index> extents = {
        {'b', e.between(1, 2)}, {'m', e.between(1, 19)}, {'n', e.between(1, 19)}, {'k', e.between(1, 17)}};
    const auto operand = [&](int at) {
      return e.either({extents[equation[at]], extents[equation[at + 1]], extents[equation[at + 2]]});
    };
    const Tensor left = operand(0);
    return einsum(equation, left, operand(4));
  });
}

TEST_CASE("products larger than a block of rows, terms or columns") {
  for (const Shape& sizes : {Shape{1, 203, 270, 8}, Shape{67, 50, 259, 2}}) {
    Experiment e(0, sizes[3]);
    const Tensor x = e.activations({sizes[0], sizes[2]});
    e.check(tanh(matmul(x, e.weights({sizes[2], sizes[1]}, -0.1, 0.1)) + e.weights({sizes[1]})));
  }
}

TEST_CASE("products of two per-sample matrices that are larger than the first-level cache") {
  for (const Shape& sizes : {Shape{21, 13, 140}, Shape{70, 45, 16}}) {
    Experiment e(0, 16);
    const Tensor left = e.activations({sizes[0], sizes[2]});
    e.check(tanh(matmul(left, e.activations({sizes[2], sizes[1]})) * 0.05));
  }
}

TEST_CASE("elementwise operations on tensors longer than a chunk, and on loops that do not nest") {
  for_seeds(7, [](Experiment& e) {
    const Shape shape = {e.between(2, 5), e.between(130, 300)};
    const Tensor x = e.activations(shape), turned = transpose(e.either({shape[1], shape[0]}), {1, 0});
    const Tensor shuffled = reshape(transpose(e.either(shape), {1, 0}), shape);
    return layers::softmax(x * turned + tanh(shuffled), 1) * e.weights({shape[1]}) +
           layers::standardize(x, {1}, 0.1);
  });
}

TEST_CASE("random elementwise expressions, which exercise the accumulator and its temporaries") {
  for_seeds(70, [](Experiment& e) {
    const Shape shape = {3, e.between(1, 13)};
    Tensors made = {e.activations(shape), e.data(shape), e.weights({shape[1]}), e.weights({3, 1}),
                    e.activations({3, 1})};
    const auto pick = [&] {
      return made[std::ssize(made) - 1 - e.random.below(e.between(1, std::ssize(made)))];
    };
    for (int step = 0; step < 16; ++step) {
      const Tensor x = pick(), y = pick(), z = pick();
      const Tensors choices = {(x + y) * 0.5,
                               (x - y) * 0.5,
                               x * y,
                               sigmoid(x * x),
                               tanh(x * y + z),
                               x / (2.0 + sigmoid(y)),
                               maximum(x, y * 0.9 + 0.1),
                               gate(x + 0.01, y)};
      made.push_back(choices[e.random.below(std::ssize(choices))]);
    }
    return tanh(made.back() + pick() + made[0]);
  });
}

TEST_CASE("grouped, strided, dilated and transposed convolutions") {
  for_seeds(35, [](Experiment& e) {
    const layers::Sliding sliding = random_sliding(e, e.between(1, 2));
    const Index groups = e.between(1, 2), in = e.between(1, 3), out = e.between(1, 4);
    const bool transposed = e.between(0, 2) == 0;
    Shape shape = random_shape(e, std::ssize(sliding.strides), 3);
    shape.insert(shape.begin(), {groups * (transposed ? in : out), transposed ? out : in});
    const Tensor x = random_image(e, groups * in, sliding);
    // As Keras stores it, with the output channels last.
    std::rotate(shape.begin(), shape.begin() + 1, shape.end());
    const Tensor kernel = move_axis(e.weights(shape), -1, 0);
    const Tensor y =
        (transposed ? layers::transposed_convolution : layers::convolution)(x, kernel, sliding, groups);
    return relu(y + layers::along_axis(e.weights({groups * out}), y, sliding.channels_last ? -1 : 1));
  });
}

TEST_CASE("a convolution with too many kinds of border is refused before they are listed") {
  Experiment e(0, 1);
  Shape shape(13, 3);
  shape[0] = shape[1] = 2;
  const Indices ones(11, 1);
  const Tensor x = e.data(shape);
  shape[1] = 1;
  const Tensor y = layers::convolution(x, e.weights(shape), {.pad_before = ones, .pad_after = ones}, 2);
  CHECK_THROWS_AS(e.run(host_backend(), {y}, Precision::float32), InputError);
}

TEST_CASE("pooling") {
  for_seeds(14, [](Experiment& e) {
    const layers::Sliding sliding = random_sliding(e, 2);
    const Tensor x = random_image(e, e.between(1, 3), sliding);
    const Shape window = {e.between(2, 3), sliding.dilations[1] == 1 ? e.between(3, 4) : 2};
    return layers::max_pool(x, window, sliding) +
           layers::average_pool(x, window, sliding, e.between(0, 1) == 1);
  });
}

TEST_CASE("stored statistics give their formula, whether or not they fold into the weights") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  for (const int biases : {0, 1, 2}) {
    Experiment e(biases, 3);
    Tensor x = matmul(e.data({2, 5}), e.weights({5, 4}));
    for (int i = 0; i < biases; ++i) x = reshape(x + e.weights({4}), i == 0 ? Shape{2, 1, 4} : Shape{2, 4});
    const layers::BatchNorm layer{e.weights({4}), e.weights({4}), e.weights({4}), e.weights({4}, 1, 2),
                                  x.rank() - 1};
    const Tensor formula =
        (x - layer.mean) / sqrt(layer.variance + layer.epsilon) * layer.scale + layer.shift;
    const Tensor expanded =
        expand_layers(e.graph, std::vector{layers::batch_norm(x, layer).id}, {}, e.graph).results[0];
    const std::vector<Doubles> values = e.run(backend, {expanded, formula}, Precision::float64);
    CHECK(norm(moved(values[0], -1, values[1])) < 1e-13 * norm(values[1]));
  }
}

TEST_CASE("samples that depend on a sum over samples") {
  for_seeds(7, [](Experiment& e) {
    const Tensor x = matmul(e.activations({3, 5}), e.weights({5, 4}));
    const Tensor centred = x - batch_sum(sum(x, {0})) * 0.01;
    const Tensor y = matmul(centred / sqrt(batch_sum(centred * centred) + 1.0), e.weights({4, 4}));
    return tanh(y) - batch_sum(y * centred) * 0.1;
  });
}

TEST_CASE("random graphs in several passes, with steps that are repeated or wait for their reader") {
  for_seeds(28, [](Experiment& e) {
    const Index n = e.between(2, 4);
    Tensors made = {e.weights({n, n}), e.data({n, n}), e.activations({n, n})};
    const auto pick = [&] {
      return made[std::ssize(made) - 1 - e.random.below(e.between(1, std::ssize(made)))];
    };
    for (int step = 0; step < 10; ++step) {
      const Tensor x = pick(), y = pick();
      const Tensor total = batch_sum(sum(y, {e.between(0, 1)}, true)) * 0.01;
      const Tensors choices = {x * total + e.weights({n}),
                               x - total,
                               tanh(x * y),
                               matmul(x, y) * 0.3 + total,
                               pad(slice(x, 0, 0, 1), {n - 1, 0}, {0, 0}) + y,
                               x * tanh((batch_sum(x) + batch_sum(matmul(y, x))) * 0.01)};
      made.push_back(choices[e.random.below(std::ssize(choices))]);
    }
    return tanh(made.back()) + tanh(pick());
  });
}

TEST_CASE("a tensor that several steps compute has the same last digit in each") {
  for_seeds(3, [](Experiment& e) {
    const Tensor product = e.data({9, 5}) * e.weights({5}), x = product + e.weights({5});
    return equal(x, reduce_max(x, {1}, true)) * product;
  });
}

TEST_CASE("random graphs, which exercise fusion and the reuse of memory") {
  for_seeds(105, [](Experiment& e) {
    const Index n = e.between(2, 4);
    Tensors made = {e.activations({n, n}), e.weights({n, n}), e.data({n, n}), e.weights({n, n})};
    const auto pick = [&] {
      return made[std::ssize(made) - 1 - e.random.below(e.between(1, std::ssize(made)))];
    };
    for (int step = 0; step < 12; ++step) {
      const Tensor x = pick(), y = pick();
      const Tensor line = slice(x, e.between(0, 1), e.between(0, n - 1), 1);
      const Tensors choices = {x + y,
                               (x - y) * 0.5,
                               x * line,
                               tanh(x),
                               relu(x + 0.01),
                               transpose(x, {1, 0}),
                               matmul(x, y) * 0.3,
                               matmul(x, y) + e.weights({n, 1}),
                               y + pad(reshape(line, {1, n}), {1, 0}, {n - 2, 0}),
                               x * mean(y, {1}, true),
                               reshape(transpose(reshape(x, {n * n, 1}), {1, 0}), {n, n}),
                               spread(x)};
      made.push_back(choices[e.random.below(std::ssize(choices))]);
    }
    return tanh(made.back()) + tanh(pick());
  });
}

TEST_CASE("ReLU has slope 0 at 0, and a maximum follows the first of equals") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  Experiment e(0, 1);
  const Tensor zeros = e.weights({4}, 0, 0);
  CHECK(e.run(backend, gradient(sum_all(relu(zeros)), {zeros}), Precision::float32)[0] ==
        Doubles{0, 0, 0, 0});
  CHECK(e.run(backend, gradient(reduce_max(zeros, {0}), {zeros}), Precision::float32)[0] ==
        Doubles{1, 0, 0, 0});
}

TEST_CASE("results do not depend on threads or memory") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Index samples = GENERATE(3, 333);
  Experiment e(0, samples);
  const Index side = samples == 3 ? 96 : 12;
  const Tensor kernel = e.weights({24, 24, 3, 3}, -0.1, 0.1), tangent = e.graph.tensor(kernel.id - 1);
  const Tensor y =
      layers::convolution(e.data({1, 24, side, side}), kernel, {.pad_before = {1, 1}, .pad_after = {1, 1}});
  const bool coupled = GENERATE(false, true);
  const Tensor z = coupled ? y - batch_sum(mean(y, {2, 3}, true)) * 0.001 : y;
  const Tensors product = hessian_product(batch_sum(sum_all(tanh(z))), {kernel}, {tangent});
  std::vector<std::vector<Doubles>> results;
  for (const int threads : {1, 2, 5}) {
    with_threads(threads, [&] {
      results.push_back(e.run(backend, product, Precision::float32, 0, Index{threads - 1} << 21));
    });
  }
  CHECK(norm(results[0][0]) > 0);
  CHECK((results[0] == results[1] && results[0] == results[2]));
}

TEST_CASE("a graph refuses nodes that would leave their tensors") {
  Graph graph;
  const Tensor x = graph.shared_input({2, 3});
  CHECK_THROWS_AS(graph.add({.op = Op::view, .operands = {x.id}, .shape = {4}, .map = {{4}, {2}, 0}}),
                  InputError);
  CHECK_THROWS_AS(graph.add({.op = Op::scatter, .operands = {x.id}, .shape = {5}, .map = {{6}, {1}, 0}}),
                  InputError);
  CHECK_THROWS_AS(graph.add({.op = Op::add, .operands = {x.id, 7}, .shape = {2, 3}}), InputError);
  CHECK_THROWS_AS(contract(x, x, {{{6, {1, 2, 0}}}}, {}), InputError);
  CHECK_THROWS_AS(matmul(x, x), InputError);
  CHECK_THROWS_AS(graph.shared_input({Index{1} << 40, Index{1} << 40}), InputError);
}

TEST_CASE("long chains take neither a deep stack nor more than their share of nodes") {
  constexpr int kLong = 100'000;
  Graph graph;
  Tensor x = graph.sample_input({1, 2, 3});
  SECTION("ReLUs before a pool") {
    for (int i = 0; i < kLong; ++i) x = relu(x);
    CHECK(layers::max_pool(x, {2}, {}).shape() == Shape{1, 2, 2});
  }
  SECTION("shuffles before a slice") {
    for (int i = 0; i < kLong; ++i) x = reshape(transpose(x, {0, 2, 1}), {1, 2, 3});
    CHECK(view(x, {{}, {}, 1}).size() == 1);
  }
  SECTION("BatchNorm after each of many reshapes") {
    const Tensor vector = graph.shared_input({2});
    x = matmul(graph.sample_input({2, 2}), graph.shared_input({2, 2}));
    for (int i = 0; i < 200; ++i) {
      x = reshape(x, i % 2 == 0 ? Shape{2, 1, 2} : Shape{2, 2});
      x = graph.add({.op = Op::batch_norm,
                     .operands = {x.id, vector.id, vector.id, vector.id, vector.id},
                     .shape = x.shape(),
                     .scalars = {1e-5, 0.1},
                     .axis = x.rank() - 1});
    }
    Graph expanded;
    expand_layers(graph, std::vector{x.id}, {}, expanded);
    CHECK(expanded.size() < 10 * graph.size());
  }
}
