#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "io/weights/weights.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland::io {

// Whether Keras wrote this HDF5 file or zip archive, be it a model or only weights.
bool is_keras_file(const std::filesystem::path& path);

struct KerasOptions {
  // The name or number of an output. By default it is the first, unless the file has a loss on another.
  std::string output;
  // Whether the caller sets the loss. If not, a file that names a loss that lossland lacks is refused.
  bool loss_is_given = false;
  // One sample of the data, by input name ("" for the only one), for extents that the file leaves open.
  std::map<std::string, Shape> sample_shapes;
  // Receives what a user should know about how the file was read.
  std::vector<std::string>* notes = nullptr;
  // The batch size in training, or 0. A file whose Keras sums activity regularisers over a batch needs it.
  Index fit_batch_size = 0;
};

// A model saved by Keras 2 or 3 as .h5 or .keras, with its loss and regularisers. Tensors are named
// `layer/weight`, after any nested models. Refuses, listing every unsupported layer at once.
Model load_keras(const std::filesystem::path& path, const KerasOptions& options = {});

// The tensors of any Keras file, matched to the layers of `architecture` as Keras matches them, and named
// as load_keras(architecture) names them. `architecture` is a complete Keras model, and may be the same file.
std::vector<NamedArray> read_keras_weights(const std::filesystem::path& path,
                                           const std::filesystem::path& architecture);

// What load_keras() supports, sorted, by the names that Keras gives them.
std::vector<std::string> keras_layers();
std::vector<std::string> keras_operations();
std::vector<std::string> keras_activations();

}  // namespace lossland::io
