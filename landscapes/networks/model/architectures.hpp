#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland {

// Lists for help texts and messages.
inline constexpr std::string_view kArchitectureNames = "mlp:A-B-...-Z, lenet, resnetN, resnetN-noskip";
inline constexpr std::string_view kNormalizationNames = "none, batch, layer, instance, group, weight";
inline constexpr std::string_view kActivationNames =
    "relu, leaky-relu, elu, selu, gelu, silu, mish, softplus, tanh, sigmoid, linear";

struct ArchitectureOptions {
  // One of kNormalizationNames. By default batch for a ResNet and none for the others.
  std::string normalization;
  // One of kActivationNames. By default relu.
  std::string activation;
  // The loss that will be used, if the user chose one: it decides how many outputs integer targets need.
  std::optional<LossKind> loss;
  std::uint64_t seed = 0;
};

// Whether `name` is meant as a built-in architecture. It may still be refused, as "resnet21" is.
bool is_architecture(std::string_view name);

// A freshly initialised network with PyTorch's tensor names and shapes, whose output is the logits.
//
// `data` gives the input shape (HxW, CxHxW or HxWxC for the convolutional ones) and the number of outputs;
// pass all of its samples, since a subset may lack a class. With no data, lenet takes 28x28 images and a
// ResNet 3x32x32, in 10 classes. An MLP names its own sizes.
Model make_architecture(std::string_view name, const Dataset* data, const ArchitectureOptions& options = {});

}  // namespace lossland
