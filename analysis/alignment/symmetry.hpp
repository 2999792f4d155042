#pragma once

#include <string>
#include <vector>

#include "landscapes/networks/model/model.hpp"

namespace lossland {

// Units that can be put in any order without changing what the model computes: the channels of a layer or of
// a residual stream, or the heads of an attention layer.
struct UnitGroup {
  // The first tensor and axis on which the units lie.
  std::string name;
  Index units = 0;
  // The groups that this one is repeated in, each of which comes earlier. The features of each attention head
  // have an order of their own, so they are a group whose parent is the heads.
  Indices parents;
  // The product of the parents' units.
  Index copies = 1;
  // A group that cannot move is only listed as a parent, like the groups of a convolution on the input.
  bool is_movable = true;
};

struct BlockAxis {
  Index extent, stride;
  // -1 for entries that stay in place.
  Index group = -1;
  // For each of the group's parents, its place among the block's axes, which is before this one.
  Indices parents;
};

// Entries of a tensor that move with some groups. A fused layer or one after a concatenation has several.
struct Block {
  Index tensor = 0;
  Index offset = 0;
  std::vector<BlockAxis> axes;
};

struct FixedAxis {
  std::string tensor;
  Index axis = 0;
  std::string reason;
};

// The ways to reorder a model's tensors that keep its function.
struct Symmetry {
  std::vector<UnitGroup> groups;
  // Block::tensor is a place in Model::tensors.
  std::vector<Block> weights;
  // The inputs of layers. Block::tensor is a node of the model's graph.
  std::vector<Block> activations;
  // The axes of which some part cannot be reordered.
  std::vector<FixedAxis> fixed;

  Index movable_groups() const;
};

// Derives the groups from the graph. Tensors that `held` marks must come out as they are.
Symmetry symmetry_of(const Model& model, std::vector<bool> held = {});

}  // namespace lossland
