#pragma once

#include <functional>

#include "landscapes/graph/rewrite.hpp"
#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland {

Shape without_ones(Shape shape);

// x in another shape, if only axes of length 1, flattening or the place of the channels differ.
graph::Tensor fit_shape(graph::Tensor x, const Shape& shape);

// Calls visit(sample, its numbers) for every sample, reading a block at a time.
void for_each_sample(const Column& column, const std::function<void(Index, ConstSpan)>& visit);

// Whether every number is 0 or 1.
bool holds_only_bits(const Column& column);
// The same, but not all 0: zeros alone say nothing of a scale or a loss.
bool holds_flags(const Column& column);

// For each input of a model: the data that feeds it, and that data as the model wants it.
struct FittedInputs {
  std::vector<ColumnPtr> columns;
  graph::Tensors raw, prepared;
  Preprocessing preprocessing;
};

// `graph` is a copy of the model's. Refuses data that does not fit or holds numbers it cannot take.
FittedInputs fit_inputs(graph::Graph& graph, const Model& model, const Dataset& data);

}  // namespace lossland
