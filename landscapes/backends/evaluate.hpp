#pragma once

#include <utility>
#include <vector>

#include "landscapes/graph/graph.hpp"

namespace lossland {

// The value of a shared tensor of primitives, in float64, given the inputs that it depends on. The cost
// is that of the nodes it needs, not of the whole graph, so importers can fold constants one by one.
Array evaluate(graph::Tensor tensor, const std::vector<std::pair<graph::NodeId, Array>>& inputs = {});

}  // namespace lossland
