#pragma once

#include <functional>

#include "landscapes/graph/rewrite.hpp"
#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland {

Shape without_ones(Shape shape);

// x in another shape, if only axes of length 1, flattening or the place of the channels differ.
graph::Tensor fit_shape(graph::Tensor x, const Shape& shape);

// The rows of the smallest table that an input is looked up in; 0 if there is none.
Index vocabulary_of(const graph::Graph& graph, graph::NodeId input);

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
  // Whether some real input holds a number that is over 2^10 times the median of its nonzero magnitudes.
  bool has_outliers = false;
};

// `graph` is a copy of the model's. Refuses data that does not fit or holds numbers it cannot take.
FittedInputs fit_inputs(graph::Graph& graph, const Model& model, const Dataset& data);

// Gives each column of numbers in a table the mean 0 and the variance 1. For a model that takes a row as an
// image, all columns share one mean and variance.
Preprocessing standardization(const Model& model, const Dataset& table);

}  // namespace lossland
