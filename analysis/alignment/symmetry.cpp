#include "analysis/alignment/symmetry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/alignment/graph_patterns.hpp"

namespace lossland {
namespace {

using Id = IndexPatterns::Id;
using Box = IndexPatterns::Box;

std::string in_words(Anchor reason) {
  switch (reason) {
    case Anchor::input:
      return "it meets the model's input";
    case Anchor::output:
      return "it reaches the model's output";
    case Anchor::constant:
      return "it meets a constant, or a tensor that is held, whose entries differ along it";
    case Anchor::window:
      return "a window slides along it";
    case Anchor::lookup:
      return "its entries are looked up by number";
    case Anchor::unused:
      return "the output does not depend on it";
    default:
      return "it is reversed or cut up";
  }
}

Indices places_of(Id axis, const Box& box) {
  Indices places;
  for (Index place = 0; place < std::ssize(box.axes); ++place)
    if (box.axes[place].id == axis) places.push_back(place);
  return places;
}

// The place of the `parent` that goes with the axis at `place`, or -1 if that is not clear. A matrix from a
// grouped stream to itself has the axes (group, channel, group, channel), which pair off in order.
Index place_of_parent(const Box& box, Index place, Id parent) {
  const Indices theirs = places_of(parent, box), own = places_of(box.axes[place].id, box);
  if (theirs.size() == 1) return theirs.front();
  if (theirs.size() != own.size()) return -1;
  for (std::size_t i = 0; i < own.size(); ++i)
    if (theirs[i] > own[i] || (i > 0 && theirs[i] < own[i - 1])) return -1;
  return theirs[std::ranges::find(own, place) - own.begin()];
}

Index axis_with_stride(const Shape& shape, Index stride) {
  const Indices strides = row_major_strides(shape);
  return std::ranges::find_if(strides, [&](Index own) { return own <= stride; }) - strides.begin();
}

class GroupFinder {
 public:
  GroupFinder(const Model& model, const std::vector<bool>& held)
      : model_(model), traced_(patterns_of(model, held)) {
    for (const Id pattern : traced_.tensors)
      tensor_boxes_.push_back(pattern < 0 ? std::vector<Box>{} : p_.boxes(pattern));
    find_stored_axes();
    find_companions();
    number_groups();
    for (Index tensor = 0; tensor < std::ssize(model.tensors); ++tensor) {
      for (const Box& box : tensor_boxes_[tensor]) add_block(symmetry_.weights, tensor, box);
      if (!held[tensor] && model.tensors[tensor].kind != TensorKind::statistic) list_fixed_axes(tensor);
    }
    std::set<graph::NodeId> seen;
    for (const auto& [node, pattern] : traced_.activations) {
      if (!seen.insert(node).second) continue;
      for (const Box& box : p_.boxes(pattern)) add_block(symmetry_.activations, node, box);
    }
  }

  Symmetry take() { return std::move(symmetry_); }

 private:
  void find_stored_axes() {
    for (std::size_t tensor = 0; tensor < tensor_boxes_.size(); ++tensor) {
      const ModelTensor& stored = model_.tensors[tensor];
      for (const Box& box : tensor_boxes_[tensor]) {
        for (const auto& axis : box.axes) {
          if (p_.is_opaque(axis.id) || names_.contains(axis.id)) continue;
          names_[axis.id] =
              fmt::format("{}, axis {}", stored.name, axis_with_stride(stored.values.shape(), axis.stride));
          stored_.push_back(axis.id);
        }
      }
    }
  }

  // An axis that never occurs without another can have a different order for each entry of that other.
  void find_companions() {
    std::set<Id> distinct;
    for (const Id pattern : traced_.computed) distinct.insert(p_.resolve(pattern));
    for (const Id pattern : distinct)
      for (const Box& box : p_.boxes(pattern)) keep_companions_in(box);
  }

  void keep_companions_in(const Box& box) {
    for (Index place = 0; place < std::ssize(box.axes); ++place) {
      const Id id = box.axes[place].id;
      if (!p_.is_free(id) || !names_.contains(id)) continue;
      const auto [entry, is_new] = companions_.try_emplace(id);
      for (const auto& other : box.axes)
        if (is_new && other.id != id && names_.contains(other.id)) entry->second.insert(other.id);
      std::erase_if(entry->second, [&](Id other) { return place_of_parent(box, place, other) < 0; });
    }
  }

  void number_groups() {
    std::set<Id> is_companion;
    for (const auto& [id, companions] : companions_)
      is_companion.insert(companions.begin(), companions.end());
    std::erase_if(stored_, [&](Id id) { return !p_.is_free(id) && !is_companion.contains(id); });
    std::ranges::stable_sort(stored_, {},
                             [&](Id id) { return p_.is_free(id) ? companions_[id].size() + 1 : 0; });
    for (const Id id : stored_) {
      UnitGroup group{.name = names_[id], .units = p_.size(id), .is_movable = p_.is_free(id)};
      std::set<Index> earlier;
      for (const Id companion : companions_[id])
        if (numbers_.contains(companion)) earlier.insert(numbers_[companion]);
      for (const Index parent : earlier) {
        if (!std::ranges::includes(group.parents, symmetry_.groups[parent].parents)) continue;
        group.parents.push_back(parent);
        group.copies *= symmetry_.groups[parent].units;
      }
      numbers_[id] = std::ssize(symmetry_.groups);
      symmetry_.groups.push_back(std::move(group));
    }
  }

  void add_block(std::vector<Block>& blocks, Index tensor, const Box& box) const {
    const auto moves = [&](const auto& axis) { return numbers_.contains(axis.id) && p_.is_free(axis.id); };
    if (std::ranges::none_of(box.axes, moves)) return;
    Block block{tensor, box.offset};
    Indices new_places(box.axes.size(), -1);
    const auto add_axis = [&](const auto& self, Index place) -> Index {
      if (new_places[place] >= 0) return new_places[place];
      const auto& [id, extent, stride] = box.axes[place];
      BlockAxis axis{extent, stride, numbers_.contains(id) ? numbers_.at(id) : -1};
      if (axis.group >= 0) {
        for (const Index parent : symmetry_.groups[axis.group].parents)
          axis.parents.push_back(self(self, place_of_parent(box, place, stored_[parent])));
      }
      // Neighbouring axes that stay in place make one longer loop.
      if (axis.group < 0 && !block.axes.empty() && block.axes.back().group < 0 &&
          block.axes.back().stride == extent * stride) {
        axis.extent *= block.axes.back().extent;
        block.axes.pop_back();
      }
      block.axes.push_back(std::move(axis));
      return new_places[place] = std::ssize(block.axes) - 1;
    };
    for (Index place = 0; place < std::ssize(box.axes); ++place) add_axis(add_axis, place);
    blocks.push_back(std::move(block));
  }

  void list_fixed_axes(Index tensor) {
    const Shape& shape = model_.tensors[tensor].values.shape();
    const Indices strides = row_major_strides(shape);
    for (Index place = 0; place < std::ssize(shape); ++place) {
      if (shape[place] <= 1) continue;
      std::set<Anchor> reasons;
      bool moves = false;
      for (const Box& box : tensor_boxes_[tensor]) {
        for (const auto& [id, extent, stride] : box.axes) {
          if (stride >= strides[place] * shape[place] || stride * extent <= strides[place]) continue;
          moves = moves || p_.is_free(id);
          if (p_.reason(id) != Anchor::none) reasons.insert(p_.reason(id));
        }
      }
      if (!moves && reasons.empty())
        reasons.insert(tensor_boxes_[tensor].empty() ? Anchor::unused : Anchor::irregular);
      for (const Anchor reason : reasons)
        symmetry_.fixed.push_back({model_.tensors[tensor].name, place, in_words(reason)});
    }
  }

  const Model& model_;
  GraphPatterns traced_;
  IndexPatterns& p_ = traced_.patterns;
  std::vector<std::vector<Box>> tensor_boxes_;
  // The axes that occur in the model's tensors, in the order of their groups once those are numbered.
  std::vector<Id> stored_;
  std::map<Id, std::string> names_;
  std::map<Id, std::set<Id>> companions_;
  std::map<Id, Index> numbers_;
  Symmetry symmetry_;
};

}  // namespace

Index Symmetry::movable_groups() const { return std::ranges::count_if(groups, &UnitGroup::is_movable); }

Symmetry symmetry_of(const Model& model, std::vector<bool> held) {
  held.resize(model.tensors.size());
  return GroupFinder(model, held).take();
}

}  // namespace lossland
