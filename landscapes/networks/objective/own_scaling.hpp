#pragma once

#include "landscapes/networks/model/model.hpp"

namespace lossland {

// What a model's first steps on an input say about the numbers that it was trained on.
struct OwnScaling {
  // The steps make sense only for numbers far above 1, as dividing by 255 or subtracting a mean of 120 does.
  bool expects_raw_pixels = false;
  // Where a BatchNorm layer shows that: the root mean square of those numbers. Otherwise 0.
  double trained_size = 0;
};

// `graph` is a copy of the model's.
OwnScaling own_scaling(graph::Graph& graph, const Model& model, graph::NodeId input);

}  // namespace lossland
