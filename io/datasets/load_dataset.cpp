#include "io/datasets/load_dataset.hpp"

#include <algorithm>

#include "io/arrays/zip_archive.hpp"
#include "io/datasets/formats.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFashionFolder = "/usr/share/datasets/fashion-mnist";

std::vector<Path> files_in(const Path& folder) {
  std::vector<Path> files = entries_of(folder);
  std::erase_if(files, [](const Path& file) { return !fs::is_regular_file(file); });
  return files;
}

Splits folder_splits(const Path& folder) {
  // torchvision keeps IDX files in raw/.
  const std::vector<Path> files = files_in(fs::is_directory(folder / "raw") ? folder / "raw" : folder);
  if (Splits splits = idx_splits(files); !splits.empty()) return splits;
  if (Splits splits = cifar_splits(files); !splits.empty()) return splits;
  if (Splits splits = image_splits(folder); !splits.empty()) return splits;
  if (Splits splits = csv_splits(files); !splits.empty()) return splits;
  if (fs::exists(folder / "data_batch_1") || fs::exists(folder / "meta"))
    refuse("{} holds CIFAR as Python pickles, which lossland never loads; download the binary version",
           folder.string());
  refuse(
      "{} holds no data: expected IDX files (train-images-idx3-ubyte), CIFAR batches (data_batch_1.bin), "
      "train.csv, or a folder of PNG or JPEG images for each class",
      folder.string());
}

// A single file of a format that divides its data into files is all of the data.
Splits undivided(const Splits& splits, const Path& file) {
  for (const auto& [name, split] : splits)
    if (std::count(split.files.begin(), split.files.end(), file) > 0) return {{kTrain, split}};
  return {};
}

Splits file_splits(const Path& file) {
  require_file(file);
  if (hdf5::is_hdf5(file)) return hdf5_splits(file);
  const std::string extension = lowercase(file.extension().string());
  if (extension == ".xlsx" || extension == ".xls" || extension == ".ods")
    refuse("{} is a spreadsheet; save it as CSV", file.string());
  if (is_zip(file)) return npz_splits(file);
  if (is_csv_name(file))
    return {{kTrain, {{file}, [file](const DataOptions& options) { return load_csv(file, options); }}}};
  if (Splits splits = undivided(cifar_splits({file}), file); !splits.empty()) return splits;
  if (file.filename().string().find("idx") != std::string::npos) {
    const Path whole = fs::absolute(file);
    if (Splits splits = undivided(idx_splits(files_in(whole.parent_path())), whole); !splits.empty())
      return splits;
  }
  if (extension == ".npy")
    refuse("{} holds one array; save both with numpy.savez('data.npz', x=inputs, y=targets)", file.string());
  if (extension == ".h5" || extension == ".hdf5" || extension == ".npz")
    refuse("{} is damaged, or not a valid {} file", file.string(), extension);
  refuse("{} is not in a known data format: HDF5, npz, CSV (.csv, .tsv, .txt), IDX or CIFAR binary",
         file.string());
}

Splits splits_of(const std::string& source) {
  if (source == "spirals") return spirals_splits();
  std::error_code ignored;
  if (fs::is_directory(kFashionFolder, ignored) && source == "fashion-mnist")
    return folder_splits(kFashionFolder);
  try {
    if (fs::is_directory(source)) return folder_splits(source);
    if (fs::exists(source)) return file_splits(source);
  } catch (const fs::filesystem_error& error) {
    refuse("cannot read {}: {}", error.path1().string(), error.code().message());
  }
  if (source == "fashion-mnist")
    refuse(
        "fashion-mnist is not installed: install Debian's dataset-fashion-mnist, or give a folder of its IDX "
        "files");
  refuse("cannot open {}: no such file or folder; the built-in data sets are fashion-mnist and spirals",
         source);
}

Split split_of(const std::string& source, const std::string& name) {
  Splits splits = splits_of(source);
  if (const auto found = splits.find(name); found != splits.end()) return std::move(found->second);
  std::vector<std::string> names;
  for (const auto& entry : splits) names.push_back(entry.first);
  refuse("{} has no split '{}'; --split may be {}", source, name, list_names(names));
}

}  // namespace

Dataset load_dataset(const std::string& source, const DataOptions& options) {
  const Split split = split_of(source, options.split);
  if (!options.resize.empty() && !split.can_resize)
    refuse("--resize applies to folders of images, not to {}", source);
  Dataset data = split.load(options);
  data.source = source;
  if (data.samples() == 0) refuse("{} has no samples", source);
  for (const DataInput& input : data.inputs)
    if (const Shape& shape = input.column->sample_shape(); element_count(shape) == 0)
      refuse("{} has samples of shape {}, which hold no numbers", source, to_string(shape));
  for (const DataInput& input : data.inputs)
    if (input.column->samples() != data.samples())
      refuse("{} has {} samples of the input '{}' but {} of '{}'; samples must be the first axis", source,
             data.samples(), data.inputs.front().name, input.column->samples(), input.name);
  if (data.targets && data.targets->samples() != data.samples())
    refuse("{} has {} inputs but {} targets; samples must be the first axis of both", source, data.samples(),
           data.targets->samples());
  return data;
}

DataOptions as_in_training(DataOptions options, const Dataset& training) {
  options.class_names = training.class_names;
  if (options.headings.empty()) options.headings = training.headings;
  options.encoding = training.encoding;
  options.finds_categories = false;
  options.skipped_columns.clear();
  return options;
}

bool has_split(const std::string& source, const std::string& split) {
  return splits_of(source).contains(split);
}

std::vector<Path> dataset_files(const std::string& source, const std::string& split) {
  return split_of(source, split).files;
}

}  // namespace lossland::io
