#pragma once

#include <cstdint>

#include "landscapes/networks/model/model.hpp"

namespace lossland {

// A point from which training can start, for any model. The same seed gives the same point.
//
// Weights are normal with variance 2 / fan-in if the model has a ReLU (He et al. 2015), else 1 / fan-in;
// embedding tables have variance 1 / width. Scales are 1, PReLU slopes 0.25, biases and shifts 0.
Doubles fresh_parameters(const Model& model, std::uint64_t seed);

// The model with fresh parameters, and BatchNorm statistics of mean 0 and variance 1. Frozen tensors stay.
Model reinitialized(const Model& model, std::uint64_t seed);

}  // namespace lossland
