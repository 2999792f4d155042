#pragma once

#include <optional>

#include "landscapes/landscape.hpp"
#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland {

// stored: the model's statistics. recompute: re-estimated at each point over fixed batches, then frozen.
// batch: the statistics of fixed batches, differentiated through.
enum class BatchNormMode { stored, recompute, batch };

struct NetworkOptions {
  // By default the model's, else cross-entropy for integer targets, else mse.
  std::optional<LossKind> loss;
  // Adds weight_decay / 2 |w|^2 over all of the model's parameters.
  double weight_decay = 0;
  BatchNormMode batch_norm = BatchNormMode::stored;
  // The fixed batches are runs of this many consecutive samples. Pass a random permutation to on_samples()
  // if the data may be sorted, as the commands do.
  Index batch_norm_samples = 128;
  Precision precision = Precision::float32;
  // Bytes that may be kept between Hessian products or between the points of a slice.
  Index memory = Index{2} << 30;
  const Backend* backend = &host_backend();
};

// How a model and a data set were fitted together.
struct Task {
  LossKind loss = LossKind::mse;
  // 0 for regression.
  Index classes = 0;
  // The model's, with the scale filled in.
  Preprocessing preprocessing;
  bool has_batch_norm = false;
  bool has_dropout = false;
};

class NetworkLandscape : public Landscape {
 public:
  virtual const Task& task() const = 0;
  // The statistics that `recompute` uses at `point`; with_state() on other data scores it there.
  virtual State estimate_state(const Vector& point) const = 0;
};

// The model's mean loss over the data, as a function of parameters_of(model).
//
// Samples are reshaped or transposed to the model's input and preprocessed as the model says. Targets may
// be labels (-100 is ignored), one-hot or soft rows, per token or per pixel. Data that does not fit, a
// label or token out of range and a number that is not finite are refused, naming `data.source`.
std::shared_ptr<const NetworkLandscape> make_network_landscape(const Model& model, const Dataset& data,
                                                               const NetworkOptions& options = {});

// The model's outputs, samples first, for one array per model input. No preprocessing is applied.
Array predict(const Model& model, const std::vector<Array>& inputs, Precision precision = Precision::float32);

}  // namespace lossland
