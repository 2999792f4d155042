#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "tests/landscapes/backends/experiment.hpp"

using namespace lossland;
using namespace lossland::graph;
using testing::Experiment;

namespace {

// Stacks random blocks on an image, which is (1, channels, height, width) throughout.
class RandomNetwork {
 public:
  // `width` is the usual number of channels.
  RandomNetwork(Experiment& e, Index width) : e_(e), width_(width) {}

  Tensor build(Index side, Index blocks) {
    Tensor x = e_.activations({1, channels(), side, side + e_.between(-1, 2)});
    for (Index i = 0; i < blocks; ++i) x = block(x);
    return dense(reshape(mean(x, {2, 3}), {1, -1}), 5);
  }

 private:
  Index channels() { return e_.between(width_ - width_ / 4, width_ + width_ / 4); }

  Tensor weights(const Shape& shape, Index fan_in) {
    const double bound = std::sqrt(3 / static_cast<double>(fan_in));
    return e_.weights(shape, -bound, bound);
  }

  Tensor dense(Tensor x, Index out) {
    const Index in = x.extent(1);
    const Tensor y = e_.between(0, 1) == 0 ? einsum("tk,nk->tn", x, weights({out, in}, in))
                                           : einsum("tk,kn->tn", x, weights({in, out}, in));
    return y + e_.weights({out});
  }

  Tensor convolution(Tensor x, Index out, Index taps, Index stride = 1, Index groups = 1) {
    const Index in = x.extent(1) / groups;
    const layers::Sliding sliding{
        {stride, stride}, {}, {taps / 2, taps / 2}, {(taps - 1) / 2, (taps - 1) / 2}};
    const Tensor y =
        layers::convolution(x, weights({out, in, taps, taps}, in * taps * taps), sliding, groups);
    return y + layers::along_axis(e_.weights({out}), y, 1);
  }

  Tensor activation(Tensor x) {
    const Index kind = e_.between(0, 3);
    return kind == 0 ? relu(x) : kind == 1 ? tanh(x) : kind == 2 ? layers::gelu(x) : layers::silu(x);
  }

  Tensor attention(Tensor x) {
    constexpr Index kHeads = 2;
    const Index size = width_ / kHeads;
    const Tensor tokens = transpose(reshape(x, {x.extent(1), -1}), {1, 0});
    const Tensor all =
        reshape(dense(layers::standardize(tokens, {1}, 1e-5), 3 * kHeads * size), {-1, 3, kHeads, size});
    const auto part = [&](Index i) { return reshape(slice(all, 1, i, 1), {-1, kHeads, size}); };
    const Tensor scores = layers::softmax(einsum("qhd,khd->hqk", part(0), part(1)) * 0.2, -1);
    const Tensor mixed = reshape(einsum("hqk,khd->qhd", scores, part(2)), {-1, kHeads * size});
    return x + reshape(transpose(dense(mixed, x.extent(1)), {1, 0}), x.shape());
  }

  Tensor block(Tensor x) {
    const Index in = x.extent(1);
    switch (e_.between(0, 6)) {
      case 0:
        return activation(convolution(x, channels(), e_.between(1, 4), e_.between(1, 2)));
      case 1:
        return activation(x + convolution(x, in, 3));
      case 2: {
        const Tensor expanded = activation(convolution(x, 2 * in, 1));
        return x + convolution(activation(convolution(expanded, 2 * in, 3, 1, 2 * in)), in, 1);
      }
      case 3:
        return concatenate({tanh(slice(x, 1, 0, in / 2)), convolution(x, in / 2 + 1, 3)}, 1);
      case 4:
        return layers::max_pool(convolution(x, channels(), 1), {3, 3}, {{2, 2}, {}, {1, 1}, {1, 1}});
      case 5:
        return tanh(layers::transposed_convolution(x, weights({in, channels(), 3, 2}, 3 * in),
                                                   {{1, 2}, {}, {1, 1}, {1, 1}}));
      default:
        return attention(x);
    }
  }

  Experiment& e_;
  Index width_;
};

}  // namespace

TEST_CASE("random networks agree with the reference, and do not depend on threads") {
  struct Size {
    Index samples, width, side, blocks;
  };
  // Few samples of wide layers, up to many of narrow ones.
  const std::vector<Size> sizes = {
      {4, 48, 4, 2}, {1, 48, 7, 2}, {3, 20, 6, 3}, {17, 12, 5, 3}, {37, 5, 5, 4}};
  for (std::uint64_t seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    const Size size = sizes[seed % sizes.size()];
    Experiment e(seed, size.samples);
    e.variables_vary = seed % 2 == 1;
    const Tensor output = RandomNetwork(e, size.width).build(size.side, size.blocks);
    e.check(output);

    const Tensor expanded = expand_layers(e.graph, std::vector{output.id}, {}, e.graph).results[0];
    const Tensors slopes = gradient(batch_sum(sum_all(expanded * expanded)), e.variables());
    std::vector<Doubles> alone, together;
    with_threads(1, [&] { alone = e.run(host_backend(), slopes, Precision::float32); });
    with_threads(3, [&] { together = e.run(host_backend(), slopes, Precision::float32); });
    CHECK((alone == together));
  }
}
