// HDF5 and npz files, which hold arrays by name.
#include <algorithm>
#include <array>

#include "io/arrays/npz.hpp"
#include "io/datasets/formats.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

struct Arrays {
  Path file;
  std::vector<std::string> names;
  std::function<ColumnPtr(const std::string& name, Index memory)> column;
};

// How the names of one split are spelled: "train/" before, or "_train" after.
struct Affixes {
  std::string before, after;

  std::string around(std::string_view word) const { return before + std::string(word) + after; }
};

constexpr std::array kInputWords = {"inputs", "x", "images", "features", "data"};
constexpr std::array kTargetWords = {"targets", "y", "labels", "target", "label"};

// The array called `name`, or else the arrays in the group of that name.
std::vector<std::string> inputs_named(const Arrays& arrays, const std::string& name) {
  if (const Index at = find_name(arrays.names, name); at >= 0) return {arrays.names[at]};
  std::vector<std::string> members;
  for (const std::string& member : arrays.names)
    if (member.starts_with(name + "/") && member.find('/', name.size() + 1) == std::string::npos)
      members.push_back(member);
  return members;
}

std::string target_name(const Arrays& arrays, const Affixes& affixes, const std::string& asked) {
  std::vector<std::string> candidates{affixes.around(asked), asked};
  if (asked.empty()) {
    candidates.clear();
    for (const char* word : kTargetWords) candidates.push_back(affixes.around(word));
  }
  for (const std::string& candidate : candidates)
    if (const Index at = find_name(arrays.names, candidate); at >= 0) return arrays.names[at];
  refuse("{} has no array '{}', only {}; name one with --target, or give --target inputs for an autoencoder",
         arrays.file.string(), candidates.front(), list_names(arrays.names));
}

void add_split(Splits& splits, const std::string& split, const Arrays& arrays, const Affixes& affixes) {
  for (const char* word : kInputWords) {
    const std::string whole = affixes.around(word);
    const std::vector<std::string> inputs = inputs_named(arrays, whole);
    if (inputs.empty()) continue;
    const auto load = [=](const DataOptions& options) {
      Dataset data;
      for (const std::string& input : inputs)
        data.inputs.push_back({input.substr(std::min(whole.size() + 1, input.size())),
                               arrays.column(input, options.memory / std::ssize(inputs))});
      if (!targets_are_inputs(options))
        data.targets = arrays.column(target_name(arrays, affixes, options.target), options.memory);
      return data;
    };
    splits.emplace(split, Split{{arrays.file}, load});
    return;
  }
}

Splits splits_of(const Arrays& arrays) {
  Splits splits;
  for (const std::string split : {kTrain, "test", "validation", "valid", "val"})
    for (const Affixes& affixes : {Affixes{split + "/", ""}, Affixes{"", "_" + split},
                                   Affixes{split + "_", ""}, Affixes{split + "_set_", ""}})
      add_split(splits, split, arrays, affixes);
  add_split(splits, kTrain, arrays, {});
  if (splits.empty())
    refuse(
        "{} has no inputs: expected arrays named inputs and targets, x and y, or x_train and y_train, but "
        "found {}",
        arrays.file.string(), list_names(arrays.names, 8));
  return splits;
}

void require_samples(const Shape& shape, const std::string& name, const Path& file) {
  if (shape.empty()) refuse("'{}' in {} is one number; it needs an axis of samples", name, file.string());
}

}  // namespace

Splits hdf5_splits(const Path& file) {
  const FileStamp opened(file);
  const hdf5::Group root = hdf5::open_data(file);
  const auto column = [=](const std::string& name, Index memory) {
    const InputLog side_files;
    const hdf5::Dataset stored = root.dataset(name);
    require_samples(stored.shape(), name, file);
    std::vector<FileStamp> stamps(side_files.files.begin(), side_files.files.end());
    stamps.push_back(opened);
    return column_within(
        memory, stored.shape(), stored.dtype(),
        [stored](std::span<const Index> rows) { return stored.read_rows(rows); },
        [stamps](std::span<const Index>) { std::ranges::for_each(stamps, &FileStamp::require_unchanged); });
  };
  return splits_of({file, root.all_datasets(), column});
}

Splits npz_splits(const Path& file) {
  const ZipArchive archive(file);
  const std::vector<std::string> names = npz_names(archive);
  if (names.empty())
    refuse(
        "{} is a zip archive without NumPy arrays. Unpack an archive of images; save PyTorch tensors with "
        "numpy.savez",
        file.string());
  return splits_of({file, names, [archive, file](const std::string& name, Index) {
                      Array values = read_npz(archive, name);
                      require_samples(values.shape(), name, file);
                      return column_in_memory(std::move(values));
                    }});
}

}  // namespace lossland::io
