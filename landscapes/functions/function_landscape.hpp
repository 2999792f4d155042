#pragma once

#include <memory>

#include "landscapes/graph/graph.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// A scalar function of one vector, with no data.
struct Function {
  std::shared_ptr<const graph::Graph> graph;
  // A shared input of rank 1. Its tensor in the layout is named "x".
  graph::NodeId variables = -1;
  graph::NodeId value = -1;
  // Optional: a vector c(x). Matrix::gauss_newton is then the metric J'J of c, and is refused otherwise.
  graph::NodeId coordinates = -1;
};

LandscapePtr make_function_landscape(const Function& function, Precision precision = Precision::float64,
                                     const Backend& backend = host_backend());

}  // namespace lossland
