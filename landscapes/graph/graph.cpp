#include "landscapes/graph/graph.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "landscapes/graph/allowance.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/graph/shape_rules.hpp"

namespace lossland::graph {
namespace {

std::size_t hash_of(const Node& node) {
  auto hash = static_cast<XXH64_hash_t>(node.op);
  const auto mix = [&](const auto& values) {
    hash = XXH3_64bits_withSeed(values.data(), values.size() * sizeof(values[0]), hash + 1);
  };
  mix(node.operands);
  mix(node.shape);
  mix(node.scalars);
  mix(node.map.shape);
  mix(node.map.strides);
  mix(node.contraction.axes);
  mix(node.contraction.windows);
  mix(node.constant.bytes());
  mix(std::array{node.map.offset, node.axis});
  return hash;
}

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

bool computes_the_same(const Node& a, const Node& b) {
  return a.op == b.op && a.operands == b.operands && a.shape == b.shape && a.axis == b.axis &&
         a.map == b.map && a.contraction == b.contraction &&
         same_bytes(std::as_bytes(std::span(a.scalars)), std::as_bytes(std::span(b.scalars))) &&
         a.constant.dtype() == b.constant.dtype() && same_bytes(a.constant.bytes(), b.constant.bytes());
}

}  // namespace

Index Tensor::extent(Index axis) const { return shape()[normalize_axis(axis, rank())]; }

Tensor Graph::add(Node node) {
  // Hashing this many numbers takes as long as the rest.
  constexpr Index kNumbersPerOperation = 2048;
  Allowance::spend_operations(1 + node.constant.size() / kNumbersPerOperation);
  check_node(*this, node);
  const auto any_operand = [&](auto test) {
    return std::any_of(node.operands.begin(), node.operands.end(),
                       [&](NodeId id) { return test((*this)[id]); });
  };
  const auto empty = [](const Node& other) { return element_count(other.shape) == 0; };
  if (node.op > Op::fill && (empty(node) || any_operand(empty))) return fill(node.shape, 0);

  if (node.op != Op::input) {
    node.per_sample =
        node.op == Op::spread ||
        (node.op != Op::batch_sum && any_operand([](const Node& other) { return other.per_sample; }));
  }
  // Two inputs differ, and so do the masks of two dropout layers.
  if (node.op != Op::input && node.op != Op::dropout) {
    const std::size_t hash = hash_of(node);
    for (auto [at, end] = by_hash_.equal_range(hash); at != end; ++at) {
      if (computes_the_same((*this)[at->second], node)) return tensor(at->second);
    }
    by_hash_.emplace(hash, size());
  }
  nodes_.push_back(std::move(node));
  return tensor(size() - 1);
}

Tensor Graph::shared_input(Shape shape) { return add({.op = Op::input, .shape = std::move(shape)}); }

Tensor Graph::sample_input(Shape shape) {
  return add({.op = Op::input, .shape = std::move(shape), .per_sample = true});
}

Tensor Graph::constant(Array values) {
  if (values.size() == 1) return fill(values.shape(), values[0]);
  return add({.op = Op::constant, .shape = values.shape(), .constant = values});
}

Tensor Graph::fill(Shape shape, double value) {
  return add({.op = Op::fill, .shape = std::move(shape), .scalars = {value}});
}

std::vector<bool> Graph::needed_by(std::span<const NodeId> results) const {
  std::vector<bool> needed(nodes_.size());
  for (const NodeId id : results) needed.at(id) = true;
  for (NodeId id = size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId operand : (*this)[id].operands) needed[operand] = true;
  }
  return needed;
}

std::vector<bool> Graph::dependent_on(std::span<const NodeId> sources) const {
  std::vector<bool> dependent(nodes_.size());
  for (const NodeId id : sources) dependent.at(id) = true;
  for (NodeId id = 0; id < size(); ++id) {
    for (const NodeId operand : (*this)[id].operands) dependent[id] = dependent[id] || dependent[operand];
  }
  return dependent;
}

}  // namespace lossland::graph
