// A layer that several nested models hold is described once in each. So are equal copies of a layer, which
// have parameters of their own. This file tells the two apart.
#include <algorithm>
#include <map>
#include <set>

#include "io/models/keras/layer_tree.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

template <class Tree, class Visit>
void for_each_layer_with_weights(Tree& parent, const Visit& visit) {
  for (auto& layer : parent.children) {
    if (!layer.weights.empty()) visit(layer, parent);
    for_each_layer_with_weights(layer, visit);
  }
}

// Two descriptions of one layer have the same fingerprint.
std::string fingerprint(const Layer& layer, const SavedFile& file) {
  std::string text = fmt::format("{}/{}/{}", layer.type, layer.name, layer.trainable);
  for (const auto& weight : layer.weights) {
    const auto bytes = weight->values.bytes();
    const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    text +=
        fmt::format("/{}/{}/{}", weight->role, file.weights_are_listed ? weight->variable : weight->dataset,
                    std::hash<std::string_view>{}(content));
  }
  return text;
}

// An optimiser names its variables after the weights. HDF5 refuses to store one name twice, so a weight whose
// name is found there has no trainable namesake.
bool has_optimizer_variable(const Weight& weight, const SavedFile& file) {
  const auto flat = [](std::string name) {
    std::ranges::replace(name, '/', '_');
    return name;
  };
  const std::string start = flat(weight.variable.substr(0, weight.variable.rfind(':'))) + "_";
  return std::ranges::any_of(file.optimizer_variables, [&](const std::string& name) {
    return flat(name.substr(name.find('/') + 1)).starts_with(start);
  });
}

struct Occurrence {
  const Layer* layer;
  const Layer* parent;
};

// Decides for two layers with the same fingerprint, in a file that does not mark shared layers.
bool is_one_layer(const Occurrence& first, const Occurrence& second, const SavedFile& file) {
  const Layer& layer = *second.layer;
  const Weight& weight = *layer.weights.front();
  const Dialect& dialect = file.dialect;
  // TensorFlow 1 gives every variable a name of its own.
  if (dialect.standalone() && dialect.version < Version{2, 3} && dialect.backend == "tensorflow") return true;
  // A variable is named after the Sequential model that built it, so a copy would be named after the other.
  if (first.parent->name != second.parent->name)
    for (const Layer* parent : {first.parent, second.parent})
      if (("/" + weight.variable).find(fmt::format("/{}/{}/", parent->name, layer.name)) != std::string::npos)
        return true;
  if (layer.trainable && has_optimizer_variable(weight, file)) return true;

  // Frozen copies give the same loss as one frozen layer, unless Keras 2 counts their regularisers.
  const auto is_regulariser = [](const Json& option) {
    return option && option.key.ends_with("_regularizer");
  };
  if (!layer.trainable && (dialect.keras3() || std::ranges::none_of(layer.config.items, is_regulariser)))
    return false;
  refuse(
      "the layers '{}' and '{}' have the same name and weights, and a .h5 file from Keras {} does not tell "
      "one shared layer from two copies. Save the model with model.save('model.keras'), which does",
      first.layer->path, layer.path, dialect.name);
}

}  // namespace

bool has_repeated_layers(const Layer& model) {
  std::set<std::string> names;
  bool found = false;
  for_each_layer_with_weights(model, [&](const Layer& layer, const Layer&) {
    found |= !names.insert(layer.type + "/" + layer.name).second;
  });
  return found;
}

void tie_shared_layers(Layer& model, const SavedFile& file) {
  std::map<std::string, std::vector<Occurrence>> distinct;
  for_each_layer_with_weights(model, [&](Layer& layer, const Layer& parent) {
    std::vector<Occurrence>& equals = distinct[fingerprint(layer, file)];
    const auto is_repetition = [&] {
      const Layer& first = *equals.front().layer;
      if (first.weights.front()->dataset == layer.weights.front()->dataset) return true;
      if (!file.dialect.marks_shared_layers) return is_one_layer(equals.front(), {&layer, &parent}, file);
      if (layer.shared && equals.size() > 1)
        refuse(
            "it does not tell whether '{}' is shared with '{}' or with '{}'. Give these layers different "
            "names, and save the model again",
            layer.path, first.path, equals[1].layer->path);
      return layer.shared;
    };
    if (!equals.empty() && is_repetition())
      layer.weights = equals.front().layer->weights;
    else
      equals.push_back({&layer, &parent});
  });
}

}  // namespace lossland::io::keras
