#include "io/models/keras/layer_tree.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "io/models/keras/call.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

constexpr std::size_t kMaxPathBytes = 1000;

// Options of supported layers that would change the result.
constexpr std::array kUnsupportedOptions = {"stateful",
                                            "time_major",
                                            "renorm",
                                            "lora_rank",
                                            "use_gate",
                                            "sliding_window",
                                            "quantization_config",
                                            "pad_to_aspect_ratio"};

bool is_model_type(const std::string& type) {
  return type == "Sequential" || type == "Functional" || type == "Model";
}

const Rule* find_rule(const Rules& rules, const std::string& type) {
  const auto found = rules.find(type);
  return found == rules.end() ? nullptr : &found->second;
}

// Bidirectional stores its backward layer only if the user made one.
Json direction_of(const Json& wrapper, bool backward) {
  const bool is_stored = !backward || wrapper["backward_layer"];
  Json entry = wrapper[backward && is_stored ? "backward_layer" : "layer"];
  Json config = entry["config"];
  const std::string prefix = backward ? "backward_" : "forward_";
  if (const std::string name = config["name"].text; !name.starts_with(prefix))
    config.set("name", {Json::string, 0, prefix + name});
  if (!is_stored) config.set("go_backwards", {Json::boolean, config["go_backwards"].is_set() ? 0.0 : 1.0});
  config.set("zero_output_for_mask", config["return_sequences"]);
  entry.set("config", std::move(config));
  return entry;
}

class TreeReader {
 public:
  explicit TreeReader(const Dialect& dialect) : dialect_(dialect) {}

  // `parent` is null for the whole model.
  Layer read(const Json& entry, const Layer* parent) {
    if (++count_ > kMaxLayers) refuse("it is past the limit of {} layers", kMaxLayers);
    Layer layer = describe_layer(entry, dialect_);
    if (parent != nullptr) layer.path = parent->path.empty() ? layer.name : parent->path + "/" + layer.name;
    if (layer.path.size() > kMaxPathBytes)
      refuse("a layer's name, with those of the models around it, is past the limit of {} bytes",
             kMaxPathBytes);
    layer.shared |= parent != nullptr && parent->shared;
    const Json& config = entry["config"];
    if (is_model_type(layer.type) && !is_custom(entry) && (config["layers"] || config.kind == Json::array)) {
      // Before Keras 2.2.3, a Sequential model's description was the list of its layers.
      for (const Json& child : (config.kind == Json::array ? config : config["layers"]).items)
        layer.children.push_back(read(child, &layer));
      return layer;
    }
    if (layer.rule == nullptr) {
      const std::string& function = config["function"].text;
      lacks(layer, layer.type == "TFOpLambda" ? "the operation tf." + function : layer.type);
      return layer;
    }
    if (layer.type == "TimeDistributed") layer.children.push_back(read(config["layer"], &layer));
    if (layer.type == "Bidirectional") {
      // Each would double the work on those within it.
      if (std::exchange(in_bidirectional_, true))
        refuse("layer '{}' is a Bidirectional within another", layer.path);
      for (const bool backward : {false, true})
        layer.children.push_back(read(direction_of(config, backward), &layer));
      in_bidirectional_ = false;
    }
    if (layer.type == "Lambda" && !stock_preprocessing(layer.config)) lacks(layer, "Lambda");
    check_options(layer, parent);
    if (layer.rule->weights)
      for (const std::string& role : layer.rule->weights(config, dialect_))
        layer.weights.push_back(std::make_shared<Weight>(Weight{role, layer.path + "/" + role}));
    return layer;
  }

  void refuse_what_is_lacking() const {
    if (lacking_.empty()) return;
    std::string list;
    for (const auto& [what, layers] : lacking_)
      list += fmt::format("\n  {} ({})", what, list_names(layers, 3));
    refuse(
        "it uses what lossland cannot import:{}\nRebuild those parts from the stock layers in "
        "docs/models.md, "
        "or export the model to ONNX with model.export('model.onnx', format='onnx') or tf2onnx",
        list);
  }

 private:
  void lacks(const Layer& layer, const std::string& what) {
    std::vector<std::string>& layers = lacking_[what];
    layers.push_back(layer.path.empty() ? "the model itself" : layer.path);
  }

  void check_options(const Layer& layer, const Layer* parent) {
    for (const char* option : kUnsupportedOptions)
      if (layer.config[option].is_set()) lacks(layer, fmt::format("{} with {}", layer.type, option));
    const Json& policy = layer.config["dtype"];
    if (policy["class_name"].text.starts_with("Quantized") || policy.text.find("_from_") != std::string::npos)
      lacks(layer, "quantised " + layer.type);
    for (const Json& option : layer.config.items) {
      if (option.key == "activation" || option.key == "recurrent_activation")
        if (const std::string name = unknown_activation(option, dialect_); !name.empty())
          lacks(layer, "the activation " + name);
      if (option.key.ends_with("_regularizer"))
        if (const std::string name = unknown_regulariser(option); !name.empty())
          lacks(layer, "the regulariser " + name);
    }
    // Keras applies these to inner results too, and differently from version to version.
    const bool has_inner_results =
        layer.type == "MultiHeadAttention" || (parent && parent->type == "TimeDistributed");
    if (has_inner_results && (layer.config["activity_regularizer"] || layer.type == "ActivityRegularization"))
      lacks(layer, "an activity regulariser in MultiHeadAttention or TimeDistributed");
  }

  const Dialect& dialect_;
  Index count_ = 0;
  bool in_bidirectional_ = false;
  std::map<std::string, std::vector<std::string>> lacking_;
};

void collect_weights(const Layer& layer, std::vector<const Weight*>& weights, std::set<const Weight*>& seen) {
  for (const auto& weight : layer.weights)
    if (seen.insert(weight.get()).second) weights.push_back(weight.get());
  for (const Layer& child : layer.children) collect_weights(child, weights, seen);
}

}  // namespace

bool Weight::is_state() const {
  return role.starts_with("moving_") || role == "mean" || role == "variance" || role == "count";
}

const Rules& layer_rules() {
  static const Rules kRules = [] {
    Rules rules;
    for (const auto add :
         {add_core_layers, add_activation_layers, add_spatial_layers, add_normalization_layers,
          add_sequence_layers, add_merging_layers, add_preprocessing_functions})
      add(rules);
    return rules;
  }();
  return kRules;
}

bool is_custom(const Json& entry) {
  const bool has_module = std::any_of(entry.items.begin(), entry.items.end(),
                                      [](const Json& item) { return item.key == "module"; });
  const std::string& module = entry["module"].text;
  const std::string package = module.substr(0, module.find('.'));
  // Before Keras 3.16, every function is said to come from "builtins".
  if (entry["class_name"].text == "function" && (package == "builtins" || package == "tensorflow"))
    return false;
  return has_module && package != "keras" && package != "tf_keras";
}

Layer describe_layer(const Json& entry, const Dialect& dialect) {
  const Json& config = entry["config"];
  Layer layer{.type = entry["class_name"].text_or("an unnamed class"),
              .name = entry["name"].text_or(config["name"].text),
              .config = {Json::object},
              .calls = entry["inbound_nodes"],
              .trainable = config["trainable"].flag_or(true),
              .shared = static_cast<bool>(entry["shared_object_id"])};
  if (config.kind == Json::object)
    for (const Json& option : config.items)
      if (option.key != "layers" && option.key != "layer" && option.key != "backward_layer")
        layer.config.items.push_back(option);

  // Keras 3 has both a layer and an operation called Add. A layer records `trainable`, or at least a dtype.
  const bool is_operation = dialect.keras3() && !config["trainable"] &&
                            (operation_rules().contains(layer.type) || !config["dtype"]);
  if (is_custom(entry))
    layer.type = "custom class " + layer.type;
  else if (layer.type == "TFOpLambda" || layer.type == "SlicingOpLambda")
    layer.rule = find_rule(operation_rules(), operation_of_function(config["function"].text));
  else
    layer.rule = find_rule(is_operation ? operation_rules() : layer_rules(), layer.type);
  return layer;
}

Layer read_layer_tree(const SavedFile& file) {
  if (!file.model)
    refuse(
        "it holds weights only, without an architecture. Save the whole model with "
        "model.save('model.keras'), "
        "or give this file as --weights beside the Keras model that it belongs to");
  if (file.dialect.version.major < 2)
    refuse(
        "it was saved by Keras 1 (version {}), whose layers differ; load it in Keras 2.2 and save it again",
        file.dialect.name.empty() ? "not recorded" : file.dialect.name);
  TreeReader reader(file.dialect);
  Layer model = reader.read(file.model, nullptr);
  reader.refuse_what_is_lacking();
  if (!model.is_model() || model.children.empty()) refuse("it holds no model with layers");
  return model;
}

std::vector<const Weight*> all_weights(const Layer& model) {
  std::vector<const Weight*> weights;
  std::set<const Weight*> seen;
  collect_weights(model, weights, seen);
  return weights;
}

}  // namespace lossland::io::keras
