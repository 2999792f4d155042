#pragma once

#include <memory>

#include "io/models/keras/saved_file.hpp"

namespace lossland::io::keras {

inline constexpr Index kMaxLayers = 100'000;

struct Rule;

struct Weight {
  // Within its layer: "kernel", or "query/kernel".
  std::string role;
  // In the model: "encoder/dense/kernel".
  std::string name;
  Array values;
  // The dataset that `values` came from, and the name of the Keras variable if the file gives it.
  std::string dataset, variable;

  // Statistics, which no optimiser changes.
  bool is_state() const;
};

// A layer, an operation or a model, as a file describes it.
struct Layer {
  std::string type;
  std::string name;
  // After the names of the layers that hold it.
  std::string path;
  // Without the entries that became `children`.
  Json config;
  // Within a functional model: the arguments of each call.
  Json calls;
  // Null for a model.
  const Rule* rule = nullptr;
  // Its own flag. Scope says how those of the models around it count.
  bool trainable = true;
  // Whether the file says that the layer appears more than once.
  bool shared = false;
  // A layer that several models hold has the same weights in each.
  std::vector<std::shared_ptr<Weight>> weights;
  // Of a model or a wrapper.
  std::vector<Layer> children;

  bool is_model() const { return rule == nullptr; }
};

// The model, with its weights named but not read. Refuses Keras 1, a file without an architecture, and
// every unsupported layer at once.
Layer read_layer_tree(const SavedFile& file);

// Whether a serialised class or function is the user's own, which may have the name of one of Keras's.
bool is_custom(const Json& entry);

// A layer without weights from its {"class_name", "config"}; null `rule` if it is unsupported.
Layer describe_layer(const Json& entry, const Dialect& dialect);

// Reads every weight from `file`, which need not be the model's own. Refuses one that is missing or extra.
void bind_weights(Layer& model, const Dialect& dialect, const SavedFile& file);

// Whether two layers with weights have the same class and name, as a layer in two nested models has.
bool has_repeated_layers(const Layer& model);
// Makes the descriptions of one layer share its weights, after bind_weights() with the model's own `file`.
// Refuses a file that does not tell a shared layer from equal copies.
void tie_shared_layers(Layer& model, const SavedFile& file);

// Each weight once, in the order of the layers.
std::vector<const Weight*> all_weights(const Layer& model);

}  // namespace lossland::io::keras
