#pragma once

#include <span>
#include <vector>

#include "analysis/alignment/symmetry.hpp"

namespace lossland {

// For each group, the unit that comes to each place: entry `copy * units + place`. The copy is the place to
// which the group's parents have come, counted like the digits of a number.
using Orders = std::vector<Indices>;

// The orders that move nothing.
Orders unchanged_orders(const std::vector<UnitGroup>& groups);
// The effect of `first`, and then of `second` on its result.
Orders composed(const std::vector<UnitGroup>& groups, const Orders& first, const Orders& second);
// The model with its units in these orders. Tensors keep their types.
Model reordered(Model model, const Symmetry& symmetry, const Orders& orders);

// Calls visit(to, from) for each entry of a reordered block. `from` is where the entry lies in the original
// tensor, and `to` is `start` plus the sum of its new indices times `strides`.
template <class Visit>
void for_each_entry(const Block& block, const Orders& orders, Index start, const Indices& strides,
                    Visit visit) {
  Indices at(block.axes.size());
  const auto walk = [&](const auto& self, std::size_t place, Index to, Index from) -> void {
    const BlockAxis& axis = block.axes[place];
    const Index extent = axis.extent, to_stride = strides[place], from_stride = axis.stride;
    Index copy = 0;
    for (const Index parent : axis.parents) copy = copy * block.axes[parent].extent + at[parent];
    const Index* order = axis.group < 0 ? nullptr : &orders[axis.group][copy * extent];
    if (place + 1 < at.size()) {
      for (Index& i = at[place] = 0; i < extent; ++i)
        self(self, place + 1, to + i * to_stride, from + (order != nullptr ? order[i] : i) * from_stride);
    } else if (order != nullptr) {
      for (Index i = 0; i < extent; ++i) visit(to + i * to_stride, from + order[i] * from_stride);
    } else {
      for (Index i = 0; i < extent; ++i) visit(to + i * to_stride, from + i * from_stride);
    }
  };
  walk(walk, 0, start, block.offset);
}

// The same, where `to` is the entry's place in the reordered tensor.
template <class Visit>
void for_each_entry(const Block& block, const Orders& orders, Visit visit) {
  Indices strides;
  for (const BlockAxis& axis : block.axes) strides.push_back(axis.stride);
  for_each_entry(block, orders, block.offset, strides, visit);
}

// A row-major block whose axes are these groups, among which are the parents of each.
Block block_of_groups(const std::vector<UnitGroup>& groups, const Indices& members);

}  // namespace lossland
