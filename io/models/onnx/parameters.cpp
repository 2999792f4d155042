#include "io/models/onnx/parameters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/models/onnx/buffers.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/derivatives.hpp"

namespace lossland::io::onnx {
namespace {

using graph::Op;

// Zeros, and minus infinity or the lowest number of a type, as added to attention scores.
bool is_additive_mask(const Array& values) {
  constexpr double kLowestFloat16 = -65504;
  bool blocks = false;
  for (Index i = 0; i < values.size(); ++i) {
    if (values[i] != 0 && !(values[i] <= kLowestFloat16)) return false;
    blocks |= values[i] != 0;
  }
  return blocks;
}

bool is_module_parameter(const File& file, const std::string& name) {
  const auto found = file.module_tensors.find(name);
  return found != file.module_tensors.end() && found->second;
}

bool passes_derivative(Op op, std::size_t operand) {
  if (op == Op::gate || op == Op::select) return operand > 0;
  return op == Op::take ? operand == 0 : !has_no_slope(op);
}

// The TorchScript exporter leaves "Identity(kept) -> former name" for each tensor that it merged.
Names merged_by_torchscript(const File& file, const std::set<std::string>& stored) {
  Names merged;
  for (const Operation& operation : file.graph.operations) {
    if (operation.type != "Identity" || operation.inputs.size() != 1 || operation.outputs.size() != 1)
      continue;
    const std::string& name = operation.outputs[0];
    if (stored.contains(operation.inputs[0]) && !name.starts_with('/') && !name.starts_with("onnx::"))
      merged.push_back(name);
  }
  return merged;
}

Names tensorflow_notes(const File& file) {
  Names folded;
  for (const StoredTensor& tensor : file.graph.initializers)
    if (tensor.name.ends_with("/batchnorm/mul:0") || tensor.name.ends_with("_weights_fused_bn"))
      folded.push_back(tensor.name);
  if (folded.empty()) return {};
  return {
      fmt::format("The exporter multiplied BatchNorm's statistics into other tensors ({}). Results are for "
                  "the tensors in the file; the model's .keras file keeps the parameters.",
                  list_names(folded, 3))};
}

}  // namespace

std::optional<TensorKind> stated_kind(const File& file, const StoredTensor& tensor) {
  if (tensor.kind != Kind::real || tensor.values.size() == 0) return {};
  // A scalar is a constant, unless it belongs to a PyTorch module, as a temperature may.
  const bool in_module = file.module_tensors.contains(tensor.name)
                             ? !file.unsaved_tensors.contains(tensor.name)
                             : file.is_from_torchscript && !is_generated_name(tensor.name);
  if (tensor.values.shape().empty() && !in_module) return {};
  if (file.module_tensors.contains(tensor.name))
    return is_module_parameter(file, tensor.name) ? TensorKind::parameter : TensorKind::frozen;
  if (is_additive_mask(tensor.values)) return {};
  if (file.module_tensors.empty()) return TensorKind::parameter;

  // The dynamo exporter's optimiser stores what it computes, from parameters or from constants alone.
  if (!tensor.folded_from.empty()) {
    const auto trained = [&](const std::string& name) { return is_module_parameter(file, name); };
    return std::ranges::any_of(tensor.folded_from, trained) ? std::optional(TensorKind::parameter)
                                                            : std::nullopt;
  }
  if (file.records_folding && tensor.name.starts_with("val_")) return {};
  return TensorKind::parameter;
}

void drop_added_biases(File& file) {
  if (file.producer != "tf2onnx") return;
  std::map<std::string, Index> readers;
  for (const Operation& operation : file.graph.operations)
    for (const std::string& name : operation.inputs) ++readers[name];
  std::map<std::string, StoredTensor*> stored;
  for (StoredTensor& tensor : file.graph.initializers) stored[tensor.name] = &tensor;
  std::vector<Operation> pads;
  for (Operation& layer : file.graph.operations) {
    const auto resets_after = layer.attributes.find("linear_before_reset");
    const bool has_one_bias =
        (layer.type == "LSTM" || layer.type == "RNN" || layer.type == "GRU") &&
        (resets_after == layer.attributes.end() || resets_after->second.integers == Indices{0});
    if (!has_one_bias || layer.inputs.size() < 4 || !stored.contains(layer.inputs[3]) ||
        readers[layer.inputs[3]] > 1)
      continue;
    Array& both = stored[layer.inputs[3]]->values;
    if (both.size() == 0 || both.shape().size() != 2 || both.shape()[1] % 2 != 0) continue;
    const Index half = both.shape()[1] / 2;
    std::vector<double> first, second;
    for (Index i = 0; i < both.size(); ++i) (i / half % 2 == 0 ? first : second).push_back(both[i]);
    if (std::ranges::count(second, 0) < std::ssize(second)) continue;
    both = Array({both.shape()[0], half}, std::move(first)).as(both.dtype());
    pads.push_back({.type = "Pad", .inputs = {layer.inputs[3]}, .outputs = {layer.inputs[3] + "/padded"}});
    pads.back().attributes["pads"].integers = {0, 0, 0, half};
    layer.inputs[3] += "/padded";
  }
  file.graph.operations.insert(file.graph.operations.end(), pads.begin(), pads.end());
}

void settle_tensors(Model& model) {
  const graph::Graph& graph = *model.graph;
  std::vector<bool> reached(graph.size());
  reached[model.output] = true;
  for (graph::NodeId id = model.output; id >= 0; --id) {
    if (!reached[id]) continue;
    for (std::size_t i = 0; i < graph[id].operands.size(); ++i)
      if (passes_derivative(graph[id].op, i)) reached[graph[id].operands[i]] = true;
  }
  for (ModelTensor& tensor : model.tensors)
    if (tensor.kind == TensorKind::parameter && !reached[tensor.node]) tensor.kind = TensorKind::frozen;

  // Parameters come first, so that they keep the file's names.
  std::map<std::string, Index> uses;
  for (const bool parameters : {true, false}) {
    for (ModelTensor& tensor : model.tensors) {
      if ((tensor.kind == TensorKind::parameter) != parameters) continue;
      while (const Index earlier = uses[tensor.name]++) tensor.name += fmt::format("#{}", earlier + 1);
    }
  }
}

Names export_notes(const File& file) {
  if (file.producer == "tf2onnx") return tensorflow_notes(file);
  if (file.producer != "pytorch") return {};
  std::set<std::string> stored;
  Names computed, absent;
  for (const StoredTensor& tensor : file.graph.initializers) {
    if (stated_kind(file, tensor) != TensorKind::parameter) continue;
    stored.insert(tensor.name);
    if (is_generated_name(tensor.name)) computed.push_back(tensor.name);
  }
  for (const auto& [name, is_parameter] : file.module_tensors)
    if (is_parameter && !stored.contains(name)) absent.push_back(name);
  if (stored.empty() && !absent.empty() && absent.front().find("_torch_params.") != std::string::npos)
    refuse("Keras exported all its weights as unnamed constants. Give the model's .keras file instead");

  Names notes;
  const auto note = [&](const Names& names, std::string_view what) {
    if (names.empty()) return;
    notes.push_back(
        fmt::format("{} ({}). Results are for the tensors in the file; docs/models.md has the export "
                    "call that keeps the parameters.",
                    what, list_names(names, 3)));
  };
  note(computed, "The exporter stored transposed or folded weights, which may have BatchNorm multiplied in");
  note(merged_by_torchscript(file, stored), "The exporter merged tensors that had equal values");
  note(absent,
       "Parameters of the PyTorch module are absent, because they were tied, folded, merged or unused");
  return notes;
}

}  // namespace lossland::io::onnx
