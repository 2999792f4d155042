#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "landscapes/networks/model/model.hpp"

namespace lossland::io {

struct NamedArray {
  std::string name;
  Array values;
};

// Every tensor of a lossland or Keras model, a plain HDF5 file, a safetensors file or an npz file. float16
// and bfloat16 widen to float32.
std::vector<NamedArray> read_weights(const std::filesystem::path& path);

// The model with all of its tensors replaced by name. Refuses, naming `source` and every tensor that is
// missing, extra or misshapen. PyTorch's `num_batches_tracked` and copies of a tied tensor are not extra,
// and a prefix such as `module.` is dropped if all names have it and the model's do not.
Model with_weights(Model model, const std::vector<NamedArray>& weights, const std::string& source);

// Both steps. Keras weights files know their layers only by position, so they need `model_file`: the Keras
// file that `model` came from.
Model load_weights(Model model, const std::filesystem::path& path,
                   const std::filesystem::path& model_file = {});

}  // namespace lossland::io
