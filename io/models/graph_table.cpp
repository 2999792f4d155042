#include "io/models/graph_table.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"

namespace lossland {
namespace {

using graph::Node;
using graph::NodeId;

// Writing and reading both follow this, so they cannot disagree.
template <class Stream, class AnyNode>
void transfer_fields(Stream& stream, AnyNode& node) {
  const auto integers = [&](auto& values) {
    stream.list(values, [&](auto& value) { stream.integer(value); });
  };
  integers(node.shape);
  stream.list(node.scalars, [&](auto& value) { stream.scalar(value); });
  stream.integer(node.axis);
  integers(node.map.shape);
  integers(node.map.strides);
  stream.integer(node.map.offset);
  stream.list(node.contraction.axes, [&](auto& axis) {
    stream.integer(axis.extent);
    for (auto& stride : axis.strides) stream.integer(stride);
  });
  stream.list(node.contraction.windows, [&](auto& w) {
    for (auto* field : {&w.position, &w.tap, &w.image, &w.stride, &w.dilation, &w.padding})
      stream.integer(*field);
  });
}

struct Writer {
  Indices integers;
  std::vector<double> scalars;

  void integer(Index value) { integers.push_back(value); }
  void scalar(double value) { scalars.push_back(value); }
  void list(const auto& items, const auto& each) {
    integer(std::ssize(items));
    for (const auto& item : items) each(item);
  }
};

struct Reader {
  Indices integers;
  std::vector<double> scalars;
  Index next_integer = 0;
  Index next_scalar = 0;

  Index left() const { return std::ssize(integers) - next_integer; }
  void integer(Index& value) {
    if (left() == 0) refuse("the table of nodes ends early");
    value = integers[next_integer++];
  }
  void scalar(double& value) {
    if (next_scalar == std::ssize(scalars)) refuse("the table of scalars ends early");
    value = scalars[next_scalar++];
  }
  // In [0, bound).
  Index below(Index bound) {
    Index value = 0;
    integer(value);
    if (value < 0 || value >= bound) refuse("{} is out of range", value);
    return value;
  }
  void list(auto& items, const auto& each) {
    items.resize(below(left()));
    for (auto& item : items) each(item);
  }
};

}  // namespace

Indices write_graph(const hdf5::Group& group, const graph::Graph& graph, std::span<const NodeId> results) {
  const std::vector<bool> needed = graph.needed_by(results);
  const hdf5::Group constants = group.create_group("constants");
  Indices numbers(graph.size(), -1);
  Index count = 0;
  std::vector<std::string> ops;
  Writer writer;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    numbers[id] = count++;
    const Node& node = graph[id];
    const auto op = std::find(ops.begin(), ops.end(), name_of(node.op));
    writer.integer(op - ops.begin());
    if (op == ops.end()) ops.emplace_back(name_of(node.op));
    writer.integer(node.per_sample ? 1 : 0);
    writer.list(node.operands, [&](NodeId operand) { writer.integer(numbers[operand]); });
    transfer_fields(writer, node);
    if (node.op == graph::Op::constant) constants.write(std::to_string(numbers[id]), node.constant);
  }
  group.write_texts("ops", ops);
  group.write("nodes", Array({std::ssize(writer.integers)}, writer.integers));
  group.write("scalars", Array({std::ssize(writer.scalars)}, writer.scalars));
  return numbers;
}

std::vector<NodeId> read_graph(const hdf5::Group& group, graph::Graph& graph) {
  std::vector<graph::Op> ops;
  for (const std::string& name : group.dataset("ops").read_texts()) {
    const auto op = graph::op_named(name);
    if (!op)
      refuse("{} uses the operation '{}', which this version lacks. Update lossland", group.file(), name);
    ops.push_back(*op);
  }
  Reader reader{read_indices(group, "nodes"), group.dataset("scalars").read().to_doubles()};
  std::vector<NodeId> ids;
  const graph::Allowance allowance;
  try {
    while (reader.left() > 0) {
      Node node{.op = ops[reader.below(std::ssize(ops))], .per_sample = reader.below(2) == 1};
      reader.list(node.operands, [&](NodeId& operand) { operand = ids[reader.below(std::ssize(ids))]; });
      transfer_fields(reader, node);
      if (node.op == graph::Op::constant)
        node.constant = group.dataset("constants/" + std::to_string(ids.size())).read();
      ids.push_back(graph.add(std::move(node)).id);
    }
  } catch (const graph::PastLimit& error) {
    refuse("{}: {}", group.file(), error.what());
  } catch (const InputError& error) {
    refuse("{} is damaged: node {} of its graph: {}", group.file(), ids.size(), error.what());
  }
  return ids;
}

Indices read_indices(const hdf5::Group& group, const std::string& name) {
  const Array array = group.dataset(name).read();
  const auto* values = std::get_if<std::span<const Index>>(&array.numbers());
  if (values == nullptr)
    refuse("{} is damaged: {}/{} does not hold integers", group.file(), group.path(), name);
  return {values->begin(), values->end()};
}

}  // namespace lossland
