#pragma once

#include <functional>
#include <memory>
#include <string>

#include "landscapes/networks/network_landscape.hpp"

namespace lossland {

class DataSelection;

using Engine = std::function<std::shared_ptr<const NetworkLandscape>(const Model&, const Dataset&,
                                                                     const NetworkOptions&)>;

// How a network's loss is computed from its weights and its data.
class NetworkLoss {
 public:
  NetworkOptions options;
  Engine engine = make_network_landscape;
  // The name of a loss that only the engine knows.
  std::string own_loss;

  // Makes whole() the loss of this model on this data. The data may be shared out among the ranks.
  void fit(const Model& model, DataSelection& data, bool has_statistics);
  // Call it when the model's frozen tensors have changed, since they are part of what was compiled.
  void forget_compiled() { compiled_ = make_cache(); }

  // The loss of all parameters over all samples, or over this rank's share. It is null without data.
  const std::shared_ptr<const NetworkLandscape>& whole() const { return whole_; }
  // These two need data.
  const Task& task() const;
  std::string loss_name() const;

 private:
  struct Compiled;
  static std::shared_ptr<Compiled> make_cache();

  std::shared_ptr<const NetworkLandscape> whole_;
  std::shared_ptr<Compiled> compiled_ = make_cache();
};

}  // namespace lossland
