#include <algorithm>
#include <catch2/catch.hpp>

#include "analysis/alignment/align.hpp"
#include "landscapes/networks/layers/resampling.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/analysis/alignment/twins.hpp"

using namespace lossland;
using graph::Tensor;
using test::Twins;
using Stream = Twins::Stream;

namespace {

Stream activated(const Stream& in) { return {layers::gelu(in.x), in.order}; }

Stream random_image_block(Twins& net, const Stream& in) {
  const Indices plain = net.shuffled(net.between(3, 7)), groups = net.shuffled(net.between(2, 3));
  const Index group_count = std::ssize(groups);
  const auto widened = [&](const Indices& order) { return activated(net.convolution(in, order, 1)); };
  const layers::Sliding pooling{{2, 2}, {}, {1, 1}, {1, 1}, net.channels_last};
  switch (net.between(0, 13)) {
    case 0:
      return activated(net.batch_norm(net.convolution(in, plain, 3)));
    case 1:
      return activated(net.convolution(in, plain, 3, 1, true));
    case 2: {
      const Stream grouped = widened(net.shuffled_within(groups, 3));
      const Indices out = net.shuffled_within(groups, 2);
      return activated(net.convolution(grouped, out, 3, group_count, net.between(0, 1) == 1));
    }
    case 3: {
      const Stream wide = widened(plain);
      return net.convolution(wide, net.shuffled_within(plain, net.between(1, 2)), 3, wide.size());
    }
    case 4: {
      const Stream stream = net.convolution(in, net.shuffled_within(groups, 3), 1);
      return {stream.x + net.convolution(net.group_norm(stream, group_count), stream.order, 1).x,
              stream.order};
    }
    case 5: {
      const Stream stream = widened(plain), inner = activated(net.convolution(stream, net.shuffled(4), 3));
      return {stream.x + net.batch_norm(net.convolution(inner, plain, 1)).x, plain};
    }
    case 6: {
      const Stream left = widened(plain), right = activated(net.convolution(left, net.shuffled(3), 3));
      return net.batch_norm({graph::concatenate({left.x, right.x}, net.channel_axis()),
                             Twins::concatenated({plain, right.order})});
    }
    case 7: {
      const Shape window(2, net.between(2, 4));
      const Tensor x = widened(plain).x;
      return {net.between(0, 1) == 0 ? layers::max_pool(x, window, pooling)
                                     : layers::average_pool(x, window, pooling),
              plain};
    }
    case 8: {
      const Stream wide = widened(plain);
      const Stream squeezed{mean(wide.x, net.channels_last ? Indices{1, 2} : Indices{2, 3}, true), plain};
      return {
          wide.x *
              sigmoid(net.convolution(activated(net.convolution(squeezed, net.shuffled(3), 1)), plain, 1).x),
          plain};
    }
    case 9: {
      const Tensor both = net.convolution(in, Twins::concatenated({plain, plain}), 1).x;
      const Index half = std::ssize(plain);
      return {slice(both, net.channel_axis(), 0, half) * sigmoid(slice(both, net.channel_axis(), half, half)),
              plain};
    }
    case 10:
    case 11: {
      const Indices more = net.shuffled(net.between(1, 3));
      const Stream left = widened(net.shuffled_within(groups, 3)),
                   right = widened(net.shuffled_within(more, 3));
      const Stream both{graph::concatenate({left.x, right.x}, net.channel_axis()),
                        Twins::concatenated({left.order, right.order})};
      const Indices all = Twins::concatenated({groups, more});
      if (net.between(0, 1) == 0) return net.group_norm(both, std::ssize(all));
      return activated(net.convolution(both, net.shuffled_within(all, 2), 3, std::ssize(all)));
    }
    case 12: {
      // The second of three groups takes two channels from each side.
      const Stream left = widened(Twins::concatenated({net.shuffled(4), net.shuffled(2)}));
      const Stream right = widened(Twins::concatenated({net.shuffled(2), net.shuffled(4)}));
      return net.group_norm({graph::concatenate({left.x, right.x}, net.channel_axis()),
                             Twins::concatenated({left.order, right.order})},
                            3);
    }
    default: {
      const Stream wide = widened(plain);
      return net.group_norm(wide, in.x.size() > in.size() && net.between(0, 1) == 0 ? wide.size() : 1);
    }
  }
}

std::pair<Model, Model> random_image_network(std::uint64_t seed) {
  Twins net(seed);
  net.channels_last = seed % 2 == 1;
  const Index side = net.between(6, 9);
  Stream x{net.input(net.channels_last ? Shape{1, side, side + 1, 2} : Shape{1, 2, side, side + 1}), {0, 1}};
  for (Index blocks = net.between(2, 4); blocks > 0; --blocks) x = random_image_block(net, x);
  return net.finish(net.dense(activated(net.dense(net.flattened(x), net.shuffled(6))), index_range(3)).x);
}

// Key heads move with their queries, the queries of one key among themselves, and features within each head.
Stream attention(Twins& net, const Stream& in, Tensor mask) {
  const Index keys = net.between(1, 3), repeats = net.between(1, 3), width = 4, steps = in.x.extent(0);
  const bool rotates = net.between(0, 1) == 1;
  const Indices heads = net.shuffled(keys), query_heads = net.shuffled_within(heads, repeats);
  std::vector<Indices> key_features, value_features;
  for (Index head = 0; head < keys; ++head) {
    key_features.push_back(rotates ? index_range(width) : net.shuffled(width));
    value_features.push_back(net.shuffled(width));
  }
  const std::vector<Indices> orders{
      Twins::nested(query_heads, [&](Index head) { return key_features[head / repeats]; }),
      Twins::nested(heads, [&](Index head) { return key_features[head]; }),
      Twins::nested(heads, [&](Index head) { return value_features[head]; })};
  const Tensor fused = net.between(0, 1) == 1 ? net.dense(in, Twins::concatenated(orders)).x : Tensor{};
  std::vector<Tensor> parts;
  for (Index start = 0; const Indices& order : orders) {
    const Tensor flat = fused ? slice(fused, 1, start, std::ssize(order)) : net.dense(in, order).x;
    Tensor x = transpose(reshape(flat, {steps, -1, width}), {1, 0, 2});
    if (rotates && parts.size() < 2) {
      const Tensor angles = reshape(iota(*net.graph, steps * width), {steps, width}) * 0.3;
      const Tensor turned =
          graph::concatenate({-slice(x, 2, width / 2, width / 2), slice(x, 2, 0, width / 2)}, 2);
      x = x * apply(graph::Op::cos, {angles}) + turned * apply(graph::Op::sin, {angles});
    }
    parts.push_back(parts.empty() ? x : layers::repeat(x, 0, repeats));
    start += std::ssize(order);
  }
  const Tensor weights = layers::softmax(einsum("hqd,hkd->hqk", parts[0], parts[1]) + mask, -1);
  const Tensor mixed = reshape(transpose(matmul(weights, parts[2]), {1, 0, 2}), {steps, -1});
  return net.dense(
      {mixed, Twins::nested(query_heads, [&](Index head) { return value_features[head / repeats]; })},
      in.order);
}

Stream recurrence(Twins& net, const Stream& in) {
  const auto cell = static_cast<layers::Cell>(net.between(0, 2));
  const Indices units = net.shuffled(net.between(3, 6));
  const Indices gates = Twins::nested(index_range(cell == layers::Cell::lstm  ? 4
                                                  : cell == layers::Cell::gru ? 3
                                                                              : 1),
                                      units);
  layers::Recurrent layer{cell, net.matrix(gates, in.order), net.matrix(gates, units), net.vector(gates),
                          net.vector(gates)};
  layer.reset_after = net.between(0, 1) == 1;
  layer.backwards = net.between(0, 1) == 1;
  const Tensor sequence = layers::recurrent(reshape(in.x, {1, -1, in.size()}), layer).sequence;
  return net.dense({reshape(sequence, {-1, std::ssize(units)}), units}, in.order);
}

std::pair<Model, Model> random_sequence_network(std::uint64_t seed) {
  Twins net(seed);
  constexpr Index kSteps = 5, kTokens = 11;
  const Indices width = net.shuffled(net.between(5, 8));
  const Tensor table = net.matrix(index_range(kTokens), width);
  const Tensor tokens = net.input({kSteps}, true), mask = net.input({kSteps});
  // The table of positions has more rows than this input uses.
  Stream x{take(table, tokens, 0) + slice(net.matrix(index_range(2 * kSteps), width), 0, 0, kSteps), width};
  for (Index blocks = net.between(2, 4); blocks > 0; --blocks) {
    const Stream normed{layers::standardize(x.x, {1}, 1e-5) * net.vector(width), width};
    const Index kind = net.between(0, 3);
    if (kind == 0) {
      const Stream gate = activated(net.dense(normed, net.shuffled(7)));
      x.x = x.x + net.dense({gate.x * net.dense(normed, gate.order).x, gate.order}, width).x;
    } else {
      x.x = x.x + (kind == 1 ? recurrence(net, normed) : attention(net, normed, mask)).x;
    }
  }
  return net.finish(einsum("te,ve->tv", x.x, table));
}

Alignment aligned(const Model& reference, const Model& other, const AlignOptions& options = {}) {
  Runner runner;
  return align(reference, other, Probe(reference, 0, host_backend()), options, runner);
}

void check_same_tensors(const Model& a, const Model& b) {
  for (std::size_t i = 0; i < a.tensors.size(); ++i) {
    INFO(a.tensors[i].name);
    CHECK(std::ranges::equal(a.tensors[i].values.bytes(), b.tensors[i].values.bytes()));
  }
}

std::pair<Model, Model> random_network(std::uint64_t seed, bool on_images) {
  return on_images ? random_image_network(seed) : random_sequence_network(seed);
}

bool is_fixed(const Symmetry& symmetry, const std::string& tensor, Index axis, const std::string& word) {
  return std::ranges::any_of(symmetry.fixed, [&](const FixedAxis& fixed) {
    return fixed.tensor == tensor && fixed.axis == axis && fixed.reason.find(word) != std::string::npos;
  });
}

}  // namespace

TEST_CASE("A planted permutation is undone exactly, in random architectures") {
  const bool on_images = GENERATE(true, false);
  const std::uint64_t seed = GENERATE(range(0, 60));
  CAPTURE(on_images, seed);
  const auto [original, twin] = random_network(seed, on_images);
  const Alignment result = aligned(original, twin);
  CHECK(result.distance_before > 1);
  CHECK(result.distance_after == 0);
  check_same_tensors(original, result.model);
}

TEST_CASE("Any orders of the derived groups keep the function, and compose") {
  const bool on_images = GENERATE(true, false);
  const std::uint64_t seed = GENERATE(range(100, 130));
  CAPTURE(on_images, seed);
  const Model model = random_network(seed, on_images).first;
  const Symmetry symmetry = symmetry_of(model);
  Random random(seed, "orders");
  const auto random_orders = [&] {
    Orders orders = unchanged_orders(symmetry.groups);
    for (std::size_t i = 0; const UnitGroup& group : symmetry.groups) {
      for (Index copy = 0; copy < group.copies && group.is_movable; ++copy)
        std::ranges::copy(random.permutation(group.units), orders[i].begin() + copy * group.units);
      ++i;
    }
    return orders;
  };
  const Orders first = random_orders(), second = random_orders();
  const Model moved = reordered(reordered(model, symmetry, first), symmetry, second);
  check_same_tensors(moved, reordered(model, symmetry, composed(symmetry.groups, first, second)));

  std::vector<Array> inputs;
  for (const ModelInput& input : model.inputs) {
    Shape shape = (*model.graph)[input.node].shape;
    shape.insert(shape.begin(), 1);
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = input.integer ? random.below(11) : random.normal();
    inputs.emplace_back(shape, values);
  }
  const Array before = predict(model, inputs, Precision::float64),
              after = predict(moved, inputs, Precision::float64);
  for (Index i = 0; i < before.size(); ++i) CHECK(after[i] == Approx(before[i]).margin(1e-9).epsilon(0));
}

TEST_CASE("Activations undo a planted permutation that the weights hide") {
  Twins net(3);
  const Stream first = net.dense({net.input({1, 6}), index_range(6)}, net.shuffled(24));
  const Stream second = net.dense({relu(first.x), first.order}, net.shuffled(5));
  auto both = net.finish(net.dense({tanh(second.x), second.order}, index_range(2)).x);
  Model &original = both.first, &twin = both.second;
  // The first three inputs are always 0, so their weights change no activation.
  Doubles weights = twin.tensors[0].values.to_doubles(), inputs(500 * 6);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] += i % 6 < 3 ? 30 * net.random.normal() : 0;
  twin.tensors[0].values = Array({24, 6}, weights);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = i % 6 < 3 ? 0 : net.random.normal();
  const Dataset data{"inputs", {{"", column_in_memory(Array({500, 1, 6}, inputs))}}};
  const Probe probe(original, data, index_range(500), host_backend(), Precision::float32);
  Runner runner;
  const auto undoes = [&](AlignMethod method) {
    const Indices found = align(original, twin, probe, {method}, runner).orders.at(0);
    return std::ranges::all_of(index_range(24), [&](Index unit) { return first.order[found[unit]] == unit; });
  };
  CHECK(undoes(AlignMethod::activations));
  CHECK_FALSE(undoes(AlignMethod::weights));
}

TEST_CASE("Activation matching pairs the units of a slightly changed twin, in random architectures") {
  const bool on_images = GENERATE(true, false);
  const std::uint64_t seed = GENERATE(range(0, 8));
  CAPTURE(on_images, seed);
  const auto [original, twin] = random_network(seed, on_images);
  const Vector point = parameters_of(twin);
  const Model changed = with_parameters(twin, moved(point, 1e-4, point.space().random({seed, "change"})));
  CHECK(aligned(original, changed, {AlignMethod::activations}).orders == aligned(original, twin).orders);
}

TEST_CASE("The built-in architectures have the groups that their layers suggest") {
  const auto units_of = [](const char* name, const char* normalization) {
    Indices units;
    for (const UnitGroup& group : symmetry_of(make_architecture(name, nullptr, {normalization})).groups)
      if (group.is_movable) units.push_back(group.units);
    return units;
  };
  for (const char* normalization : {"none", "batch", "layer", "instance", "weight"})
    CHECK(units_of("lenet", normalization) == Indices{6, 16, 120, 84});
  CHECK(units_of("resnet20", "batch") == Indices{16, 16, 16, 16, 32, 32, 32, 32, 64, 64, 64, 64});
  CHECK(units_of("mlp:5-24-3", "group") == Indices{8, 3});

  const Symmetry lenet = symmetry_of(make_architecture("lenet", nullptr));
  CHECK(is_fixed(lenet, "fc3.weight", 0, "output"));
  CHECK(is_fixed(lenet, "conv2.weight", 2, "window"));
  CHECK(is_fixed(symmetry_of(make_architecture("mlp:5-4-3", nullptr)), "fc1.weight", 1, "input"));
}

TEST_CASE("An axis stays fixed where it meets something that tells its units apart") {
  const auto symmetry_with = [](const std::function<Tensor(Tensor)>& between) {
    Twins net(0);
    const Tensor hidden = between(net.dense({net.input({1, 3}), index_range(3)}, index_range(6)).x);
    return symmetry_of(net.finish(net.dense({hidden, index_range(hidden.size())}, index_range(2)).x).first);
  };
  const Symmetry ramp = symmetry_with([](Tensor x) { return x * iota(*x.graph, 6); });
  CHECK(ramp.movable_groups() == 0);
  CHECK(is_fixed(ramp, "t0", 0, "constant"));
  CHECK(symmetry_with([](Tensor x) {
          return x * x.graph->constant(Array({6}, Doubles(6, 2.0)));
        }).movable_groups() == 1);
  CHECK(symmetry_with([](Tensor x) { return x + slice(x, 1, 5, 6, -1); }).movable_groups() == 0);
  CHECK(symmetry_with([](Tensor x) { return slice(x, 1, 0, 5) * slice(x, 1, 1, 5); }).movable_groups() == 0);
}

TEST_CASE("A frozen tensor that both models share holds its units in place") {
  Model a = make_architecture("mlp:4-8-8-3", nullptr, {.seed = 1}),
        b = make_architecture("mlp:4-8-8-3", nullptr, {.seed = 2});
  a.tensors[0].kind = TensorKind::frozen;
  b.tensors[0] = a.tensors[0];
  const Alignment result = aligned(a, b);
  CHECK(result.symmetry.movable_groups() == 1);
  CHECK(result.distance_after < result.distance_before);
  CHECK(std::ranges::equal(result.model.tensors[0].values.bytes(), a.tensors[0].values.bytes()));
}

TEST_CASE("Weights that are not finite are refused by name") {
  const Model a = make_architecture("mlp:2-2-2", nullptr);
  Model b = a;
  b.tensors[1].values = Array({2}, Doubles{1, NAN});
  CHECK_THROWS_WITH(aligned(a, b), Catch::Contains("'fc1.bias' is not finite"));
}
