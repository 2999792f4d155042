#pragma once

#include "landscapes/networks/model/model.hpp"

namespace lossland {

// Whether the model's first steps on an input make sense only for numbers far above 1: dividing by 255, or
// subtracting a mean of 120. `graph` is a copy of the model's.
bool expects_raw_pixels(graph::Graph& graph, const Model& model, graph::NodeId input);

}  // namespace lossland
