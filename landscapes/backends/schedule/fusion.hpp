#pragma once

#include <optional>
#include <vector>

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::scheduling {

enum class Form {
  absent,    // not needed, or another name for its operand
  given,     // an input or a constant
  lazy,      // a view or fill that each reader resolves for itself
  inlined,   // computed inside the one map step that reads it
  repeated,  // so cheap that each map step that reads it computes it
  folded,    // computed by the step of another node
  step,      // has a step of its own
};

struct NodePlan {
  Form form = Form::absent;
  Stage stage;
  // The node that holds the same numbers, past reshapes and the like. All links below name such nodes.
  NodeId source = -1;
  int uses = 0;
  NodeId reader = -1;
  // The node whose buffer this one is written into.
  NodeId home = -1;
  // A sum over samples, or a sum of those, that tiles add to directly.
  bool summing = false;
  // Of an add: the scatter or put that is added in place to its other operand.
  NodeId sparse_term = -1;
  // Of the last of a contraction's epilogues: the contraction, then each epilogue.
  std::vector<NodeId> chain;
};

// Decides when each node is computed, which nodes share a step, and which share a buffer.
class Fusion {
 public:
  Fusion(const graph::Graph& graph, const Signature& signature);

  const NodePlan& operator[](NodeId id) const { return plans_[id]; }
  int phases() const { return phases_; }
  NodeId operand(NodeId id, std::size_t i) const { return plans_[graph_[id].operands[i]].source; }
  // Of a binary node: the operand that is not `known`.
  NodeId other_operand(NodeId id, NodeId known) const { return operand(id, operand(id, 0) == known ? 1 : 0); }
  // When the node is computed: a sum over samples, in the pass before it is known.
  Stage step_stage(NodeId id) const;
  // How a lazy node reads the buffer under it.
  StridedMap lazy_map(NodeId id) const;

 private:
  void count_uses(const Signature& signature);
  void assign_stages(const Signature& signature);
  void store_views(const Signature& signature);
  void accumulate_in_place();
  void fold_epilogues(NodeId contraction);
  void inline_elementwise();

  void store(NodeId id);
  // Whether the node only shifts or scales one tensor by a broadcast one.
  bool is_cheap(NodeId id) const;
  bool readable_over(NodeId id, const StridedMap& loops) const;
  // Whether only `reader` reads the node, in the same pass.
  bool private_to(NodeId id, NodeId reader) const;
  // Whether the node is made of terms that can each be added to the reader's buffer as they are computed.
  bool adds_directly(NodeId id, NodeId reader, int depth) const;

  const graph::Graph& graph_;
  std::vector<NodePlan> plans_;
  // The nodes that are their own source, operands first.
  std::vector<NodeId> order_;
  int phases_ = 3;
};

}  // namespace lossland::scheduling
