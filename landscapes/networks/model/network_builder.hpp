#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland {

// Assembles a model from PyTorch's layers, with their tensor names and shapes. Activations are
// (1, features) or (1, channels, height, width).
class NetworkBuilder {
 public:
  using Tensor = graph::Tensor;

  struct Convolution {
    Index channels = 0;
    Index side = 3;
    Index stride = 1;
    Index padding = 0;
    bool bias = true;
    // Multiplies the initial weights.
    double gain = 1;
  };

  // Refuses names that are not in kNormalizationNames and kActivationNames.
  NetworkBuilder(std::string_view normalization, std::string_view activation);

  bool normalizes_activations() const;

  // With a leading axis of 1.
  Tensor input(const Shape& sample_shape);
  Tensor dense(const std::string& name, Tensor x, Index outputs);
  Tensor convolution(const std::string& name, Tensor x, const Convolution& layer);
  Tensor normalize(const std::string& name, Tensor x);
  Tensor activate(Tensor x) const { return activation_(x); }
  // The activation, then 2x2 max pooling.
  Tensor activate_and_pool(Tensor x) const;

  // The model with fresh weights.
  Model finish(Tensor output, std::uint64_t seed);

 private:
  enum class Normalization { none, batch, layer, instance, group, weight };

  // A layer's weights among the model's tensors. `length` is weight normalisation's, else -1.
  struct Weights {
    Index direction;
    Index length;
    double gain;
  };

  Tensor add_tensor(std::string name, Shape shape, TensorKind kind = TensorKind::parameter);
  Tensor add_weights(const std::string& layer, const Shape& shape, double gain);

  Normalization normalization_;
  Tensor (*activation_)(Tensor);
  std::shared_ptr<graph::Graph> graph_ = std::make_shared<graph::Graph>();
  Model model_;
  std::vector<Weights> weights_;
  Index numbers_ = 0;
};

}  // namespace lossland
