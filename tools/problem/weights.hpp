#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "io/models/load_model.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

// A model's tensors or a formula's variables, and which of them vary.
struct Weights {
  // A formula has no model. `parameters` and `state` supersede the values that the model holds.
  std::optional<Model> model;
  // All parameters, whether or not --only selects them.
  Layout layout;
  std::shared_ptr<const Vector> parameters;
  State state;
  // The places in `layout` that --only selects. It is empty if all vary.
  Indices only;
  // How to read another file of these weights.
  ImportOptions import;
  // Set where the model has rules of its own for fresh weights, as an architecture does.
  std::function<Model(std::uint64_t seed)> draw_fresh;

  // Takes the parameters and statistics of `other`, which becomes the model.
  void take(Model other);
  // The parameters that vary.
  std::shared_ptr<const Vector> selected() const;
  // All parameters, with `part` in the place of those that vary.
  Vector embedded(ConstSpan part) const;
  // The model with the present parameters and statistics.
  Model as_model(Precision precision) const;
  // The model's tensors, for their names, shapes and kinds. A formula has none.
  std::vector<ModelTensor> tensors() const { return model ? model->tensors : std::vector<ModelTensor>(); }
};

}  // namespace lossland
