#pragma once

#include <map>
#include <vector>

#include "landscapes/core/vectors.hpp"
#include "landscapes/graph/rewrite.hpp"

namespace lossland::testing {

// Per-sample values have the samples first.
using Values = std::map<graph::NodeId, Vector>;

double reference_elementwise(graph::Op op, double x, double y, double z);

// Each primitive by its definition, one element at a time, in double.
std::vector<Vector> reference_run(const graph::Tensors& outputs, Values values, Index samples);

}  // namespace lossland::testing
