#pragma once

#include <functional>
#include <map>

#include "io/datasets/load_dataset.hpp"
#include "io/files.hpp"

// What load_dataset() asks of each format.
namespace lossland::io {

inline constexpr const char* kTrain = "train";

struct Split {
  std::vector<Path> files;
  std::function<Dataset(const DataOptions&)> load;
  bool can_resize = false;
};
// By name. Empty for a folder that is not in the format.
using Splits = std::map<std::string, Split>;

Splits spirals_splits();
Splits hdf5_splits(const Path& file);
Splits npz_splits(const Path& file);
// `files` are those of one folder.
Splits idx_splits(const std::vector<Path>& files);
Splits cifar_splits(const std::vector<Path>& files);
Splits csv_splits(const std::vector<Path>& files);
Splits image_splits(const Path& folder);

bool is_csv_name(const Path& file);
Dataset load_csv(const Path& file, const DataOptions& options);

// Whether the options ask for no targets, since the inputs serve as such.
inline bool targets_are_inputs(const DataOptions& options) { return options.target == "inputs"; }
// For formats with one set of labels: refuses any --target but `inputs`.
void require_default_target(const DataOptions& options, const std::string& source);

// What a folder holds, sorted, without hidden entries.
std::vector<Path> entries_of(const Path& folder);

// A column that calls `read` when asked, or has read everything if that takes at most `memory` bytes. Each
// read is followed by `require_unchanged` for the same samples, so no numbers from a changed file are ever
// used.
ColumnPtr column_within(Index memory, Shape shape, Dtype dtype,
                        std::function<Array(std::span<const Index>)> read,
                        std::function<void(std::span<const Index>)> require_unchanged);

// Sets the data's targets and class names. `labels` are places in `names`; they are numbered by `classes`,
// or if that is empty in sorted order.
void set_classes(Dataset& data, const std::vector<std::string>& names, Indices labels,
                 const std::vector<std::string>& classes);

}  // namespace lossland::io
