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

// The file of weights in a folder that save_pretrained() wrote. Any other path is returned as it is.
std::filesystem::path weights_file(const std::filesystem::path& file_or_folder);

// Every tensor of a lossland or Keras model, a plain HDF5 file, an npz file, a safetensors file or an index
// of shards. float16 and bfloat16 widen to float32.
std::vector<NamedArray> read_weights(const std::filesystem::path& file_or_folder);

// The model with its tensors replaced by name, as tensor_names.hpp matches them. Refuses, naming `source` and
// every tensor that is missing, extra or misshapen. Optional tensors may be missing, and so may the base
// model's parameters where the weights are a PEFT adapter. BatchNorm statistics never may.
Model with_weights(Model model, const std::vector<NamedArray>& weights, const std::string& source);

// Both steps. Keras weights files know their layers only by position, so they need `model_file`: the Keras
// file that `model` came from.
Model load_weights(Model model, const std::filesystem::path& path,
                   const std::filesystem::path& model_file = {});

}  // namespace lossland::io
