#pragma once

#include <cstring>
#include <type_traits>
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

// Calls visit(to, from, length) for runs of entries that stay together, which cover a reordered block. `from`
// is where a run lies in the original tensor, and `to` is `start` plus the sum of its new indices times
// `strides`.
template <class Visit>
void for_each_run(const Block& block, const Orders& orders, Index start, const Indices& strides,
                  Visit visit) {
  const BlockAxis& last = block.axes.back();
  const bool has_runs = last.group < 0 && last.stride == 1 && strides.back() == 1;
  Indices at(block.axes.size() - (has_runs ? 1 : 0));
  const auto walk = [&](const auto& self, auto length, std::size_t place, Index to, Index from) -> void {
    const BlockAxis& axis = block.axes[place];
    const Index extent = axis.extent, to_stride = strides[place], from_stride = axis.stride;
    Index copy = 0;
    for (const Index parent : axis.parents) copy = copy * block.axes[parent].extent + at[parent];
    const Index* order = axis.group < 0 ? nullptr : &orders[axis.group][copy * extent];
    const auto source = [=](Index i) { return from + (order != nullptr ? order[i] : i) * from_stride; };
    if (place + 1 < at.size()) {
      for (Index& i = at[place] = 0; i < extent; ++i)
        self(self, length, place + 1, to + i * to_stride, source(i));
    } else {
      for (Index i = 0; i < extent; ++i) visit(to + i * to_stride, source(i), length);
    }
  };
  // Single entries and 3x3 filters are nearly all there is, and a length that the compiler knows needs no
  // loop.
  if (!has_runs) return walk(walk, std::integral_constant<Index, 1>(), 0, start, block.offset);
  if (last.extent == 9) return walk(walk, std::integral_constant<Index, 9>(), 0, start, block.offset);
  walk(walk, last.extent, 0, start, block.offset);
}

// The same, where `to` is the run's place in the reordered tensor.
template <class Visit>
void for_each_run(const Block& block, const Orders& orders, Visit visit) {
  Indices strides;
  for (const BlockAxis& axis : block.axes) strides.push_back(axis.stride);
  for_each_run(block, orders, block.offset, strides, visit);
}

// A visitor that copies each run.
template <class Number>
auto copying(const Number* source, Number* target) {
  return [=](Index to, Index from, auto length) {
    std::memcpy(target + to, source + from, length * sizeof(Number));
  };
}

// A row-major block whose axes are these groups, among which are the parents of each.
Block block_of_groups(const std::vector<UnitGroup>& groups, const Indices& members);

}  // namespace lossland
