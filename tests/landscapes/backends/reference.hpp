#pragma once

#include <map>
#include <vector>

#include "landscapes/core/doubles.hpp"
#include "landscapes/graph/rewrite.hpp"

namespace lossland::testing {

// Per-sample values have the samples first.
using Values = std::map<graph::NodeId, Doubles>;

double reference_elementwise(graph::Op op, double x, double y, double z);

// Each primitive by its definition, one element at a time, in double.
std::vector<Doubles> reference_run(const graph::Tensors& outputs, Values values, Index samples);

}  // namespace lossland::testing
