#include "tools/problem/network_loss.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>

#include "io/models/model_file.hpp"
#include "tools/problem/data_selection.hpp"

namespace lossland {

// Copies share their landscapes, because making one reads all the data, and it keeps the
// programs that it has compiled. The key is the BatchNorm mode and whether the data is the test data.
struct NetworkLoss::Compiled {
  std::mutex mutex;
  std::map<std::pair<BatchNormMode, bool>, std::shared_ptr<const NetworkLandscape>> landscapes;
};

std::shared_ptr<NetworkLoss::Compiled> NetworkLoss::make_cache() { return std::make_shared<Compiled>(); }

void NetworkLoss::fit(const Model& model, DataSelection& data, bool has_statistics) {
  const auto per_sample = [&](graph::NodeId id) { return (*model.graph)[id].per_sample; };
  const bool uses_batches = has_statistics && options.batch_norm != BatchNormMode::stored;
  data.shuffle(uses_batches);
  const Dataset& rows = data.share_out(!uses_batches && std::ranges::none_of(model.regularisers, per_sample));
  const std::lock_guard lock(compiled_->mutex);
  std::shared_ptr<const NetworkLandscape>& made = compiled_->landscapes[{options.batch_norm, data.is_test()}];
  // A rank's share also depends on the size of the subset.
  if (!made || data.is_among_ranks()) made = engine(model, rows, options);
  whole_ = made;
}

const Task& NetworkLoss::task() const {
  if (!whole_) throw std::logic_error("only a network with data has a task");
  return whole_->task();
}

std::string NetworkLoss::loss_name() const {
  return own_loss.empty() ? kLossNames[static_cast<std::size_t>(task().loss)] : own_loss;
}

}  // namespace lossland
