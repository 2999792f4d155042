#pragma once

#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "landscapes/networks/model/model.hpp"

// lossland's own model file: plain HDF5 with each tensor at /tensors/<name>. See docs/file-formats.md.
namespace lossland {

inline constexpr Index kModelFormat = 2;

// In the order of LossKind and TensorKind.
inline const std::vector<std::string> kLossNames = {"cross-entropy", "mse", "binary-cross-entropy"};
inline const std::vector<std::string> kTensorKindNames = {"parameter", "frozen", "statistic"};

bool is_model_file(const hdf5::Group& root);
Model read_model(const hdf5::Group& root);
void write_model(const hdf5::Group& root, const Model& model);
// Under a temporary name, then renamed.
void save_model(const Path& file, const Model& model);

}  // namespace lossland
