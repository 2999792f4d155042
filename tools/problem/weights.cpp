#include "tools/problem/weights.hpp"

namespace lossland {

void Weights::take(Model other) {
  model = std::move(other);
  parameters = std::make_shared<const Vector>(parameters_of(*model));
  state = state_of(*model);
}

std::shared_ptr<const Vector> Weights::selected() const {
  return only.empty() ? parameters
                      : std::make_shared<const Vector>(select_tensors(layout, only, *parameters));
}

Vector Weights::embedded(ConstSpan part) const {
  if (only.empty()) return {part.begin(), part.end()};
  Vector full = *parameters;
  place_tensors(layout, only, part, full);
  return full;
}

Model Weights::as_model(Precision precision) const {
  return with_parameters(model.value(), *parameters, state, precision);
}

}  // namespace lossland
