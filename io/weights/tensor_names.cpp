#include "io/weights/tensor_names.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

using Names = std::vector<std::string>;

// "weight" of "fc.weight".
std::string_view leaf_of(std::string_view name) { return name.substr(name.find_last_of("./") + 1); }

// The prefix that all of `names` have and `others` lack, as DataParallel, torch.compile or a wrapper adds it.
std::optional<std::string> added_prefix(const Names& names, const Names& others) {
  if (names.empty()) return std::nullopt;
  const std::set<std::string_view> known(others.begin(), others.end());
  const std::string& first = names.front();
  for (std::size_t length = 0; length < first.size(); ++length) {
    if (length > 0 && first[length - 1] != '.' && first[length - 1] != '/') continue;
    const std::string prefix = first.substr(0, length);
    if (!std::ranges::all_of(names, [&](const std::string& name) { return name.starts_with(prefix); })) break;
    if (std::ranges::any_of(names,
                            [&](std::string_view name) { return known.contains(name.substr(length)); }))
      return prefix;
  }
  return std::nullopt;
}

// The name under which PEFT saves a tensor. It leaves out the adapter's own name, which is usually "default".
std::string as_saved_by_peft(std::string name) {
  for (const std::string_view holder : {".modules_to_save.", ".lora_", ".ia3_"}) {
    const std::size_t start = name.find(holder), adapter = name.find('.', start + 1);
    if (start == std::string::npos || adapter == std::string::npos) continue;
    const std::size_t from = holder.ends_with('.') ? start : adapter;
    name.erase(from, name.find('.', adapter + 1) - from);
  }
  return name;
}

bool are_equal(const Array& a, const Array& b) {
  return a.shape() == b.shape() && std::ranges::equal(a.bytes(), b.bytes());
}

// save_pretrained() keeps one name of a tied tensor, and the exporter may have kept another.
void settle_ties(const Model& model, ArraysByName& given) {
  ArraysByName extra = given;
  for (const ModelTensor& tensor : model.tensors) extra.erase(tensor.name);
  if (extra.empty()) return;
  const std::set<std::string> tied = tied_tensors(model);
  const auto could_be = [&](const auto& entry, const ModelTensor& tensor) {
    return tied.contains(tensor.name) && entry.second.shape() == tensor.values.shape() &&
           leaf_of(entry.first) == leaf_of(tensor.name);
  };
  std::vector<ModelTensor> missing;
  std::ranges::copy_if(model.tensors, std::back_inserter(missing),
                       [&](const ModelTensor& tensor) { return !given.contains(tensor.name); });
  for (const auto& entry : extra) {
    const auto fits = [&](const ModelTensor& tensor) { return could_be(entry, tensor); };
    if (std::ranges::count_if(missing, fits) == 1)
      given.emplace(std::ranges::find_if(missing, fits)->name, entry.second);
    // Vectors may be equal without being tied, as biases that are still zero are.
    const auto is_original = [&](const ModelTensor& tensor) {
      const bool may_be_tied = entry.second.shape().size() > 1 || fits(tensor) ||
                               (leaf_of(entry.first) == "bias" && leaf_of(tensor.name) == "bias");
      return may_be_tied && given.contains(tensor.name) && are_equal(given.at(tensor.name), entry.second);
    };
    if (std::ranges::any_of(model.tensors, is_original)) given.erase(entry.first);
  }
}

}  // namespace

ArraysByName under_model_names(const Model& model, const std::vector<NamedArray>& weights,
                               const std::string& source) {
  Names wanted, offered;
  std::map<std::string, std::string> own_names;
  for (const ModelTensor& tensor : model.tensors) own_names[tensor.name] = tensor.name;
  for (const ModelTensor& tensor : model.tensors) {
    // Where two adapters have one saved name, it stands for neither.
    const auto [entry, is_new] = own_names.emplace(as_saved_by_peft(tensor.name), tensor.name);
    if (!is_new && entry->first != entry->second) entry->second.clear();
    if (!tensor.is_optional) wanted.insert(wanted.end(), {tensor.name, entry->first});
  }
  for (const NamedArray& weight : weights) offered.push_back(weight.name);
  const std::optional<std::string> dropped = added_prefix(offered, wanted);
  const std::string added = dropped ? "" : added_prefix(wanted, offered).value_or("");

  ArraysByName given;
  for (const NamedArray& weight : weights) {
    const std::string name = added + weight.name.substr(dropped.value_or("").size());
    if (!given.emplace(own_names[name].empty() ? name : own_names[name], weight.values).second)
      refuse("{} has two tensors called '{}'", source, weight.name);
  }
  settle_ties(model, given);
  return given;
}

bool is_adapter_name(const std::string& name) {
  return std::ranges::any_of(std::array{".lora_", ".ia3_", ".modules_to_save."},
                             [&](const char* mark) { return name.find(mark) != std::string::npos; });
}

std::set<std::string> tied_tensors(const Model& model) {
  if (!model.graph) return {};
  // Both readers may go through the same transpose, so a view passes its readers on to its operand.
  const graph::Graph& graph = *model.graph;
  std::vector<Index> readers(graph.size());
  for (graph::NodeId id = graph.size() - 1; id >= 0; --id) {
    const bool is_view = graph[id].op == graph::Op::view || graph[id].op == graph::Op::reshape;
    for (const graph::NodeId operand : graph[id].operands) readers[operand] += is_view ? readers[id] : 1;
  }
  std::set<std::string> tied;
  for (const ModelTensor& tensor : model.tensors)
    if (readers[tensor.node] > 1) tied.insert(tensor.name);
  return tied;
}

}  // namespace lossland::io
