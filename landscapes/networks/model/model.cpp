#include "landscapes/networks/model/model.hpp"

#include <algorithm>
#include <stdexcept>

namespace lossland {
namespace {

// The tensors as one array that shares their memory, if they lie end to end in it.
std::optional<Array> as_one_block(const Model& model, TensorKind kind) {
  const auto parts = std::make_shared<std::vector<Array>>();
  Index size = 0;
  for (const ModelTensor& tensor : model.tensors) {
    const Array& part = tensor.values;
    if (tensor.kind != kind || part.size() == 0) continue;
    if (!parts->empty() && (part.dtype() != parts->back().dtype() ||
                            part.bytes().data() != std::to_address(parts->back().bytes().end())))
      return std::nullopt;
    parts->push_back(part);
    size += part.size();
  }
  if (parts->empty()) return std::nullopt;
  const auto lengthened = [&](auto first) { return Numbers(decltype(first)(first.data(), size)); };
  return Array({size}, std::visit(lengthened, parts->front().numbers()), parts);
}

Vector joined(const Model& model, TensorKind kind, Space space) {
  for (const ModelTensor& tensor : model.tensors) {
    if (tensor.kind != kind) continue;
    space.size += tensor.values.size();
    if (tensor.values.dtype() == Dtype::float64) space.precision = Precision::float64;
  }
  if (const std::optional<Array> block = as_one_block(model, kind))
    return space.backend->upload(*block, space.precision);
  Vector all = space.allocate();
  for (Index first = 0; const ModelTensor& tensor : model.tensors) {
    if (tensor.kind != kind) continue;
    space.backend->write(all.edit().part(first, tensor.values.size()), tensor.values.numbers());
    first += tensor.values.size();
  }
  return all;
}

void replace(Model& model, TensorKind kind, const Vector& values, Precision least) {
  Index first = 0;
  for (ModelTensor& tensor : model.tensors) {
    if (tensor.kind != kind) continue;
    const bool wide = least == Precision::float64 || tensor.values.dtype() == Dtype::float64;
    const Vector own = values.part(first, tensor.values.size());
    tensor.values =
        own.in(wide ? Precision::float64 : Precision::float32).download().reshaped(tensor.values.shape());
    first += own.size();
  }
  if (first != values.size()) throw std::invalid_argument("too many values for the model");
}

}  // namespace

Vector parameters_of(const Model& model, Precision precision, const Backend& backend) {
  return joined(model, TensorKind::parameter, {&backend, 0, precision});
}

State state_of(const Model& model) {
  return joined(model, TensorKind::statistic, {&host_backend()}).to_doubles();
}

Model with_parameters(Model model, const Vector& parameters, const State& state) {
  replace(model, TensorKind::parameter, parameters, parameters.precision());
  if (!state.empty()) replace(model, TensorKind::statistic, host_vector(state), parameters.precision());
  return model;
}

}  // namespace lossland
