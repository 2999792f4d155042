#pragma once

#include <functional>

#include "landscapes/backends/program.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/graph/rewrite.hpp"

namespace lossland {

// A formula that is applied to each entry of some vectors, such as Adam's update. It is a graph, so it is
// written once and fused on every backend.
class Entrywise {
 public:
  // Gets one tensor for each vector and each scalar, and returns one for each output.
  using Formula = std::function<graph::Tensors(const graph::Tensors& vectors, const graph::Tensors& scalars)>;

  // The formula is computed in the precision of `space`.
  Entrywise(const Space& space, Index vectors, Index scalars, const Formula& formula);

  // An output may be one of the inputs.
  void run(std::span<const View> vectors, ConstSpan scalars, std::span<const View> outputs) const;
  // For a formula with one output.
  Vector operator()(const std::vector<Vector>& vectors, const Doubles& scalars = {}) const;

 private:
  Space space_;
  // The vectors go through in pieces, which keeps the intermediate results small. The last may be shorter.
  Index piece_;
  std::unique_ptr<Session> whole_piece_, last_piece_;
};

// The product of two vectors, entry by entry.
Entrywise entrywise_product(const Space& space);

}  // namespace lossland
