#pragma once

#include <optional>
#include <vector>

#include "landscapes/networks/model/model.hpp"

namespace lossland::io::onnx {

// The node at which one sample's result comes to depend on other samples, or on its place in the batch.
struct MixesSamples {
  graph::NodeId node;
};

// Turns a model whose inputs each hold `batch` samples, along `batch_axes`, into the model of one sample.
// What the output does not need is left out, inputs aside. Throws MixesSamples.
//
// The sample is one digit of a tensor's row-major position: (position / stride) % batch. That stride is
// followed through the graph's primitives, so it does not matter how the file reshapes, merges or moves the
// axis, nor whether it writes the batch size into its constants.
Model for_one_sample(const Model& batched, Index batch, const std::vector<std::optional<Index>>& batch_axes);

}  // namespace lossland::io::onnx
