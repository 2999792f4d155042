#include "landscapes/networks/model/model.hpp"

#include <algorithm>
#include <stdexcept>

#include "landscapes/networks/model/stored_values.hpp"

namespace lossland {
namespace {

Vector joined(const Model& model, TensorKind kind) {
  Index size = 0;
  for (const ModelTensor& tensor : model.tensors) size += tensor.kind == kind ? tensor.values.size() : 0;
  Vector all;
  all.reserve(size);
  for (const ModelTensor& tensor : model.tensors) {
    if (tensor.kind != kind) continue;
    std::visit([&](auto values) { all.insert(all.end(), values.begin(), values.end()); },
               tensor.values.numbers());
  }
  return all;
}

void replace(Model& model, TensorKind kind, ConstSpan values, Precision precision) {
  for (ModelTensor& tensor : model.tensors) {
    if (tensor.kind != kind) continue;
    if (std::ssize(values) < tensor.values.size())
      throw std::invalid_argument("too few values for the model");
    const ConstSpan own = values.first(tensor.values.size());
    const bool wide = precision == Precision::float64 || tensor.values.dtype() == Dtype::float64;
    values = values.subspan(own.size());
    if (tensor.values.dtype() == (wide ? Dtype::float64 : Dtype::float32) && holds_values(tensor.values, own))
      continue;
    tensor.values = wide ? Array(tensor.values.shape(), Vector(own.begin(), own.end()))
                         : Array(tensor.values.shape(), std::vector<float>(own.begin(), own.end()));
  }
  if (!values.empty()) throw std::invalid_argument("too many values for the model");
}

}  // namespace

Vector parameters_of(const Model& model) { return joined(model, TensorKind::parameter); }

State state_of(const Model& model) { return joined(model, TensorKind::statistic); }

Model with_parameters(Model model, ConstSpan parameters, const State& state, Precision precision) {
  replace(model, TensorKind::parameter, parameters, precision);
  if (!state.empty()) replace(model, TensorKind::statistic, state, precision);
  return model;
}

}  // namespace lossland
