#include "io/weights/weights.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/arrays/npz.hpp"
#include "io/memory.hpp"
#include "io/models/keras/keras.hpp"
#include "io/models/model_file.hpp"
#include "io/names.hpp"
#include "io/weights/safetensors.hpp"
#include "io/weights/tensor_names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

constexpr Index kNamesShown = 1000;
constexpr const char* kPickleAdvice =
    "is a PyTorch or Python pickle, which lossland never opens, since that can run code. Save the weights "
    "with "
    "safetensors.torch.save_file(model.state_dict(), 'weights.safetensors')";

std::vector<NamedArray> read_hdf5(const Path& path) {
  const hdf5::Group root = hdf5::open(path);
  const hdf5::Group group = is_model_file(root) ? root.group("tensors") : root;
  std::vector<NamedArray> tensors;
  for (const std::string& name : group.all_datasets())
    if (const hdf5::Dataset stored = group.dataset(name); !stored.is_text())
      tensors.push_back({name, stored.read()});
  return tensors;
}

std::vector<NamedArray> read_archive(const Path& path) {
  const ZipArchive archive(path);
  for (const std::string& member : archive.members())
    if (member.ends_with(".pkl")) refuse("{} {}", path.string(), kPickleAdvice);
  require_room(archive.unpacked_bytes(), path.string());
  std::vector<NamedArray> tensors;
  for (const std::string& name : npz_names(archive)) tensors.push_back({name, read_npz(archive, name)});
  return tensors;
}

std::vector<NamedArray> read_shards(const std::vector<Path>& shards) {
  std::vector<NamedArray> tensors;
  for (const Path& shard : shards) {
    if (!is_safetensors(read_start(shard, 16)))
      refuse("{} is not a safetensors file. Save the model again with a recent save_pretrained()",
             shard.string());
    std::ranges::move(read_safetensors(shard), std::back_inserter(tensors));
  }
  return tensors;
}

// Exporters leave out counters, and the layers that PEFT has replaced by copies.
bool is_never_exported(const std::string& name) {
  return name.ends_with("num_batches_tracked") || name.ends_with("position_ids") ||
         name.find(".original_module.") != std::string::npos;
}

}  // namespace

Path weights_file(const Path& file_or_folder) {
  if (!std::filesystem::is_directory(file_or_folder)) return file_or_folder;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"})
    if (std::filesystem::exists(file_or_folder / name)) return file_or_folder / name;
  refuse(
      "{} is a folder without the model.safetensors that save_pretrained() writes. Give the file of weights "
      "itself",
      file_or_folder.string());
}

std::vector<NamedArray> read_weights(const Path& file_or_folder) {
  const Path path = weights_file(file_or_folder);
  const std::string start = read_start(path, 16);
  if (is_safetensors(start)) return read_safetensors(path);
  if (const std::vector<Path> shards = shard_files(path); !shards.empty()) return read_shards(shards);
  if (is_keras_file(path)) return read_keras_weights(path, path);
  if (hdf5::is_hdf5(path)) return read_hdf5(path);
  if (is_zip(path)) return read_archive(path);
  if (start.starts_with('\x80')) refuse("{} {}", path.string(), kPickleAdvice);
  refuse("{} is not an HDF5, Keras, safetensors or npz file, or its start is damaged", path.string());
}

Model with_weights(Model model, const std::vector<NamedArray>& weights, const std::string& source) {
  ArraysByName unused = under_model_names(model, weights, source);
  // PEFT saves only what it trains. A file with a base layer's own weights is a whole state dict.
  const auto is_base_layer = [](const auto& entry) { return entry.first.ends_with(".base_layer.weight"); };
  const bool is_adapter = std::ranges::any_of(model.tensors, is_adapter_name, &ModelTensor::name) &&
                          std::ranges::none_of(unused, is_base_layer);

  std::map<std::string, std::vector<std::string>> faults;
  for (ModelTensor& tensor : model.tensors) {
    const auto given = unused.extract(tensor.name);
    const bool is_of_base =
        is_adapter && !is_adapter_name(tensor.name) && tensor.kind != TensorKind::statistic;
    if (!given && (tensor.is_optional || is_of_base)) continue;
    if (!given)
      faults["missing"].push_back(tensor.name);
    else if (given.mapped().shape() != tensor.values.shape())
      faults["misshapen"].push_back(fmt::format("{} ({}, where the model has {})", tensor.name,
                                                to_string(given.mapped().shape()),
                                                to_string(tensor.values.shape())));
    else if (given.mapped().is_integer() && !tensor.values.is_integer())
      faults["quantised to integers"].push_back(tensor.name);
    else
      tensor.values = given.mapped();
  }
  for (const auto& [name, values] : unused)
    if (!is_never_exported(name)) faults["extra"].push_back(name);
  if (faults.empty()) return model;

  std::string list;
  for (const auto& [fault, names] : faults)
    list += fmt::format("\n  {}: {}", fault, list_names(names, kNamesShown));
  if (source.find("-of-") != std::string::npos)
    list += "\nIf this is one of several shards, give their .index.json file instead";
  refuse("the tensors in {} do not match the model's, which `lossland info` lists:{}", source, list);
}

Model load_weights(Model model, const Path& path, const Path& model_file) {
  if (model_file.empty() || !is_keras_file(path) || !is_keras_file(model_file))
    return with_weights(std::move(model), read_weights(path), path.string());
  std::set<std::string> wanted;
  for (const ModelTensor& tensor : model.tensors) wanted.insert(tensor.name);
  // The rest belong to outputs other than the chosen one.
  std::vector<NamedArray> weights = read_keras_weights(path, model_file);
  std::erase_if(weights, [&](const NamedArray& weight) { return !wanted.contains(weight.name); });
  return with_weights(std::move(model), weights, path.string());
}

}  // namespace lossland::io
