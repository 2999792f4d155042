#include <catch2/catch.hpp>
#include <numbers>

#include "analysis/spectra/spectrum.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

using Names = std::vector<std::string>;

Layout layout_of(const Names& names) {
  std::vector<Parameter> tensors;
  for (const std::string& name : names) tensors.push_back({name, {2}});
  return Layout(std::move(tensors));
}

// The group of each tensor.
Names memberships(const Names& names, const Names& rules) {
  Names found(names.size());
  for (const Layer& group : groups_of(layout_of(names), rules)) {
    for (const Index tensor : group.tensors) found[tensor] += group.name;
  }
  return found;
}

DensityCurve uniform(double low, double high) {
  return {spread(1000, low, high), Doubles(1000, 1 / (high - low))};
}

}  // namespace

TEST_CASE("tensors are grouped by block, by kind or by pattern") {
  const Names names{"transformer.wte.weight",
                    "transformer.h.1.ln_1.bias",
                    "transformer.h.1.attn.c_attn.weight",
                    "transformer.h.1.mlp.0.bias",
                    "transformer.h.10.attn.q.weight",
                    "transformer.h.10.fc1.weight",
                    "lm_head.weight"};
  CHECK(memberships(names, {"block"}) == Names{"transformer.wte", "transformer.h.1", "transformer.h.1",
                                               "transformer.h.1", "transformer.h.10", "transformer.h.10",
                                               "lm_head"});
  CHECK(memberships(names, {"kind"}) ==
        Names{"embedding", "norm", "attention", "MLP", "attention", "MLP", "other"});
  CHECK(memberships(names, {"*.attn.*", "*.bias"}) ==
        Names{"", "*.bias", "*.attn.*", "*.bias", "*.attn.*", "", ""});
  CHECK_THROWS_WITH(memberships(names, {"blocks"}), Catch::Contains("matches no parameter"));
  // In T5 the two halves of a block have numbers of their own.
  CHECK(memberships({"encoder.block.0.layer.0.SelfAttention.q.weight",
                     "encoder.block.0.layer.1.DenseReluDense.wi.weight"},
                    {"kind"}) == Names{"attention", "MLP"});
}

TEST_CASE("Jensen-Shannon distances have their closed forms") {
  CHECK(jensen_shannon_distance(uniform(0, 1), uniform(0, 1)) == 0);
  CHECK(jensen_shannon_distance(uniform(0, 1), uniform(2, 3)) == Approx(1).margin(2e-3));
  CHECK(jensen_shannon_distance(uniform(0, 2), uniform(1, 3)) ==
        Approx(std::numbers::sqrt2 / 2).margin(2e-3));
  // One density is a thousand times narrower, and lies within the other.
  const double r = 1e-3, divergence = (std::log2(2 / (1 + r)) + r * std::log2(2 * r / (1 + r)) + 1 - r) / 2;
  CHECK(jensen_shannon_distance(uniform(0, 1), uniform(0.5, 0.5 + r)) ==
        Approx(std::sqrt(divergence)).margin(2e-3));
}
