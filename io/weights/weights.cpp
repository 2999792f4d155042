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

// What DataParallel, torch.compile or a group in the file put before every name.
std::size_t foreign_prefix(const Model& model, const std::vector<NamedArray>& weights) {
  if (weights.empty()) return 0;
  std::set<std::string_view> wanted;
  for (const ModelTensor& tensor : model.tensors) wanted.insert(tensor.name);
  const std::string& first = weights.front().name;
  for (std::size_t length = 0; length < first.size(); ++length) {
    if (length > 0 && first[length - 1] != '.' && first[length - 1] != '/') continue;
    const auto has_prefix = [&](const NamedArray& weight) {
      return weight.name.compare(0, length, first, 0, length) == 0;
    };
    const auto is_wanted = [&](const NamedArray& weight) {
      return wanted.contains(std::string_view(weight.name).substr(length));
    };
    if (!std::all_of(weights.begin(), weights.end(), has_prefix)) break;
    if (std::any_of(weights.begin(), weights.end(), is_wanted)) return length;
  }
  return 0;
}

// Vectors do not count: biases that are still zero are equal without being tied.
bool is_tied_copy(const Array& extra, const Model& model) {
  const auto bytes = extra.bytes();
  return extra.shape().size() > 1 &&
         std::any_of(model.tensors.begin(), model.tensors.end(), [&](const ModelTensor& tensor) {
           const auto other = tensor.values.bytes();
           return tensor.values.shape() == extra.shape() &&
                  std::equal(bytes.begin(), bytes.end(), other.begin(), other.end());
         });
}

}  // namespace

std::vector<NamedArray> read_weights(const Path& path) {
  const std::string start = read_start(path, 16);
  if (is_safetensors(start)) return read_safetensors(path);
  if (is_keras_file(path)) return read_keras_weights(path, path);
  if (hdf5::is_hdf5(path)) return read_hdf5(path);
  if (is_zip(path)) return read_archive(path);
  if (start.starts_with('\x80')) refuse("{} {}", path.string(), kPickleAdvice);
  refuse("{} is not an HDF5, Keras, safetensors or npz file, or its start is damaged", path.string());
}

Model with_weights(Model model, const std::vector<NamedArray>& weights, const std::string& source) {
  const std::size_t prefix = foreign_prefix(model, weights);
  std::map<std::string, Array> unused;
  for (const NamedArray& weight : weights)
    if (!unused.emplace(weight.name.substr(prefix), weight.values).second)
      refuse("{} has two tensors called '{}'", source, weight.name);

  std::map<std::string, std::vector<std::string>> faults;
  for (ModelTensor& tensor : model.tensors) {
    const auto given = unused.extract(tensor.name);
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
    if (!name.ends_with("num_batches_tracked") && !is_tied_copy(values, model))
      faults["extra"].push_back(name);
  if (faults.empty()) return model;

  std::string list;
  for (const auto& [fault, names] : faults)
    list += fmt::format("\n  {}: {}", fault, list_names(names, kNamesShown));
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
