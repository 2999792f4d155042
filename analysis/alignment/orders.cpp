#include "analysis/alignment/orders.hpp"

#include <algorithm>

#include "landscapes/core/parallel.hpp"

namespace lossland {

Orders unchanged_orders(const std::vector<UnitGroup>& groups) {
  Orders orders;
  for (const UnitGroup& group : groups) {
    Indices& order = orders.emplace_back(group.copies * group.units);
    for (Index i = 0; i < std::ssize(order); ++i) order[i] = i % group.units;
  }
  return orders;
}

Block block_of_groups(const std::vector<UnitGroup>& groups, const Indices& members) {
  Shape shape;
  for (const Index member : members) shape.push_back(groups[member].units);
  const Indices strides = row_major_strides(shape);
  Block block;
  for (std::size_t place = 0; place < members.size(); ++place) {
    BlockAxis axis{shape[place], strides[place], members[place]};
    for (const Index parent : groups[members[place]].parents)
      axis.parents.push_back(std::ranges::find(members, parent) - members.begin());
    block.axes.push_back(std::move(axis));
  }
  return block;
}

// A group's order is itself a tensor over the group and its parents, so it is reordered like any other.
Orders composed(const std::vector<UnitGroup>& groups, const Orders& first, const Orders& second) {
  Orders result = first;
  for (Index group = 0; group < std::ssize(groups); ++group) {
    Indices members = groups[group].parents;
    members.push_back(group);
    for_each_run(block_of_groups(groups, members), second,
                 copying(first[group].data(), result[group].data()));
  }
  return result;
}

Model reordered(Model model, const Symmetry& symmetry, const Orders& orders) {
  std::vector<std::vector<const Block*>> blocks(model.tensors.size());
  for (const Block& block : symmetry.weights) blocks[block.tensor].push_back(&block);
  parallel_for(std::ssize(blocks), [&](Index tensor) {
    if (blocks[tensor].empty()) return;
    Array& values = model.tensors[tensor].values;
    const auto reorder = [&](auto old) {
      std::vector moved(old.begin(), old.end());
      for (const Block* block : blocks[tensor])
        for_each_run(*block, orders, copying(old.data(), moved.data()));
      return Array(values.shape(), std::move(moved));
    };
    values = std::visit(reorder, values.numbers());
  });
  return model;
}

}  // namespace lossland
