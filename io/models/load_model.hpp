#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland {

enum class ModelFormat { lossland, keras, onnx };

// By content. Any other file is refused with what it seems to be and how to make a model of it.
ModelFormat model_format(const Path& file);

// What with_tensors_from() does with the preprocessing that a lossland model remembers. Under `required`, it
// also refuses the other formats, which remember none.
enum class StoredScaling { adopted, ignored, must_agree, required };

struct ImportOptions {
  // One of several outputs; by default the first.
  std::string output;
  // If so, a loss that the file names and lossland lacks is no obstacle.
  bool loss_is_given = false;
  // One sample of the data by input name, for extents that the file leaves open.
  std::map<std::string, Shape> sample_shapes;
  // For with_tensors_from(): where the model came from, which a Keras weights file needs to name its layers.
  Path model_file;
  // For with_tensors_from(): the file of --weights, which holds the base of a LoRA adapter unless it is one.
  Path base_weights;
  StoredScaling stored_scaling = StoredScaling::adopted;
  // Patterns of tensors to hold constant, and of those to vary whatever the file or `freeze` says.
  std::vector<std::string> freeze, unfreeze;
  // If so, the user picks what varies, and a tensor that may be a buffer is no obstacle.
  bool only_is_given = false;
  // The batch size in training, which some Keras files need; 0 if it is not known.
  Index fit_batch_size = 0;
};

// `notes` receives what a user should know about the file.
Model load_model(const Path& file, const ImportOptions& options = {},
                 std::vector<std::string>* notes = nullptr);

// The model in a lossland file. For any other file or folder, an empty one.
Model lossland_model_in(const Path& file);

// `model` with its tensors replaced, by name, by those of a weights file or of another model file.
Model with_tensors_from(Model model, const Path& file, const ImportOptions& options = {});

// The other files that hold parts of this one: external ONNX tensors, shards, and whatever HDF5 links reach.
std::vector<Path> companion_files(const Path& file);

// hdf5::visit_structure() on an HDF5 file or the weights in a Keras archive. Refuses nothing.
void visit_hdf5_in(const Path& file);

}  // namespace lossland
