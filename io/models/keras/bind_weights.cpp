// Finds each layer's weights in a file, in either of the two ways in which Keras stores them.
#include <algorithm>
#include <cctype>
#include <set>

#include "io/models/keras/call.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

struct Slot {
  Layer* layer;
  Weight* weight;
};

// Appends the weights below `layer`: all of them, or only those that are or are not trainable.
void gather(Layer& layer, std::optional<bool> trainable, const Dialect& dialect, std::vector<Slot>& slots) {
  if (trainable && !layer.trainable && !dialect.keras3()) {
    if (*trainable) return;
    // A frozen Keras 2 model still lists first what its layers would train.
    if (layer.is_model()) {
      for (const bool part : {true, false})
        for (Layer& child : layer.children) gather(child, part, dialect, slots);
      return;
    }
    trainable.reset();
  }
  for (const auto& weight : layer.weights)
    if (!trainable || *trainable == (layer.trainable && !weight->is_state()))
      slots.push_back({&layer, weight.get()});
  for (Layer& child : layer.children) gather(child, trainable, dialect, slots);
}

// A .h5 file lists a layer's trainable weights before the others.
std::vector<Slot> in_listed_order(Layer& layer, const Dialect& dialect) {
  std::vector<Slot> slots;
  if (dialect.keras3() && !layer.trainable)
    gather(layer, std::nullopt, dialect, slots);
  else
    for (const bool trainable : {true, false}) gather(layer, trainable, dialect, slots);
  return slots;
}

// Gives weights their values. A shared weight is met several times, and must get the same ones each time.
class Assigner {
 public:
  void assign(Weight& weight, Array values, std::string dataset) {
    if (!assigned_.insert(&weight).second && !std::ranges::equal(weight.values.bytes(), values.bytes()))
      refuse("it holds different values at '{}' and '{}', where the model shares one layer", weight.dataset,
             dataset);
    weight.values = std::move(values);
    weight.dataset = std::move(dataset);
  }
  bool is_assigned(const Weight& weight) const { return assigned_.contains(&weight); }

 private:
  std::set<const Weight*> assigned_;
};

std::string_view last_segment(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// "model/lstm/lstm_cell_1/kernel:0" becomes "model/lstm/kernel".
std::string plain_name(std::string name) {
  name = name.substr(0, name.rfind(':'));
  const std::size_t end = name.rfind('/');
  const std::size_t start =
      end == std::string::npos || end == 0 ? std::string::npos : name.rfind('/', end - 1);
  if (start != std::string::npos && name.find("_cell", start) < end) name.erase(start, end - start);
  return name;
}

std::string own_name(const Slot& slot) { return slot.layer->name + "/" + slot.weight->role; }

// For each slot its place in `stored`, if the names there settle that.
std::optional<Indices> places_by_name(const std::vector<Slot>& slots,
                                      const std::vector<std::string>& stored) {
  std::multimap<std::string, Index> by_ending;
  for (Index place = 0; place < std::ssize(stored); ++place) {
    const std::string name = "/" + plain_name(stored[place]);
    for (std::size_t at = 0; at != std::string::npos; at = name.find('/', at + 1))
      by_ending.emplace(name.substr(at + 1), place);
  }
  Indices places;
  for (const Slot& slot : slots) {
    if (by_ending.count(own_name(slot)) != 1) return std::nullopt;
    places.push_back(by_ending.find(own_name(slot))->second);
  }
  if (std::set(places.begin(), places.end()).size() != stored.size()) return std::nullopt;
  return places;
}

// Matching by order is right only if no weight takes the role of another.
Indices places_by_order(const std::vector<Slot>& slots, const std::vector<std::string>& stored,
                        const Layer& layer) {
  if (slots.size() != stored.size())
    refuse("layer '{}' needs {} weights, but the file holds {} for it: {}", layer.path, slots.size(),
           stored.size(), list_names(stored, 8));
  std::set<std::string_view> roles;
  for (const Slot& slot : slots) roles.insert(last_segment(slot.weight->role));
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const std::string role(last_segment(plain_name(stored[i])));
    if (roles.contains(role) && !slots[i].weight->role.ends_with(role))
      refuse("the file holds '{}' where '{}' belongs; were other layers frozen when it was saved?", stored[i],
             slots[i].weight->name);
  }
  return index_range(std::ssize(slots));
}

void bind_listed(Layer& model, const Dialect& dialect, const hdf5::Group& root) {
  std::vector<std::pair<Layer*, std::vector<Slot>>> layers;
  std::vector<std::string> needed, groups;
  for (Layer& layer : model.children) {
    std::vector<Slot> slots = in_listed_order(layer, dialect);
    if (slots.empty()) continue;
    needed.push_back(layer.name);
    layers.emplace_back(&layer, std::move(slots));
  }
  for (const std::string& name : listed_names(root, "layer_names"))
    if (!listed_names(root.group(name), "weight_names").empty()) groups.push_back(name);
  if (groups.size() != needed.size())
    refuse("the model has {} layers with weights ({}), but the file has {} ({})", needed.size(),
           list_names(needed), groups.size(), list_names(groups));
  if (std::set(groups.begin(), groups.end()) == std::set(needed.begin(), needed.end())) groups = needed;

  Assigner assigner;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto& [layer, slots] = layers[i];
    const hdf5::Group group = root.group(groups[i]);
    const std::vector<std::string> stored = listed_names(group, "weight_names");
    std::optional<Indices> places = places_by_name(slots, stored);
    if (!places) places = places_by_order(slots, stored, *layer);
    for (std::size_t k = 0; k < slots.size(); ++k) {
      const std::string& name = stored[(*places)[k]];
      assigner.assign(*slots[k].weight, group.dataset(name).read(), groups[i] + "/" + name);
      slots[k].weight->variable = name;
    }
  }
}

// As Keras does it: Conv2DTranspose becomes conv2d_transpose, and PReLU p_re_lu.
std::string snake_case(const std::string& type) {
  const auto is_lower = [&](std::size_t at) {
    return at < type.size() && type[at] >= 'a' && type[at] <= 'z';
  };
  std::string name;
  for (std::size_t i = 0; i < type.size(); ++i) {
    if (i > 0 && type[i] >= 'A' && type[i] <= 'Z' && (is_lower(i - 1) || is_lower(i + 1))) name += '_';
    name += type[i];
  }
  return lowercase(name);
}

// Folders are named after Python attributes, which vary with the version and, on Windows, the separator.
std::string plain_folder(std::string path) {
  std::replace(path.begin(), path.end(), '\\', '/');
  path.insert(0, "/");
  const auto replace = [&](std::string_view from, std::string_view to) {
    for (std::size_t at = 0; (at = path.find(from, at)) != std::string::npos; at += to.size())
      path.replace(at, from.size(), to);
  };
  replace("/_layer_checkpoint_dependencies/", "/layers/");
  replace("/_", "/");
  return path;
}

class NumberedWeights {
 public:
  NumberedWeights(const hdf5::Group& root, const Dialect& dialect) : root_(root), dialect_(dialect) {
    for (const std::string& path : root.all_datasets()) unread_[plain_folder(path)] = path;
  }

  void bind(Layer& layer, const std::string& folder) {
    std::map<std::string, Index> counts;
    for (const auto& weight : layer.weights) {
      const std::string inner = inner_folder(layer, weight->role);
      const std::string path = fmt::format("{}{}/vars/{}", folder, inner, counts[inner]++);
      std::vector<const Weight*>& namesakes = read_[own_name({&layer, weight.get()})];
      if (const auto stored = unread_.extract(path)) {
        assigner_.assign(*weight, root_.dataset(stored.mapped()).read(), path);
        namesakes.push_back(weight.get());
      } else if (assigner_.is_assigned(*weight)) {
        continue;
      } else if (namesakes.empty() || (!layer.shared && dialect_.marks_shared_layers)) {
        missing_.push_back(weight->name);
      } else if (namesakes.size() == 1) {
        // A layer that two models hold is stored with the first.
        assigner_.assign(*weight, namesakes.front()->values, namesakes.front()->dataset);
      } else {
        refuse(
            "it does not tell whether '{}' is shared with '{}' or with '{}'. Give these layers different "
            "names, and save the model again",
            weight->name, namesakes[0]->name, namesakes[1]->name);
      }
    }
    for (Layer& child : layer.children) {
      if (child.rule != nullptr && child.rule->is_operation) continue;
      const bool seen = !visited_.insert(child.name).second && child.shared;
      // Keras 2 gives no number to a layer that it has stored before.
      bind(child, seen && !dialect_.keras3() ? "" : folder + child_folder(layer, child, counts));
    }
  }

  void finish() const {
    std::vector<std::string> extra;
    for (const auto& [plain, path] : unread_)
      if (plain.starts_with("/layers/") && plain.find("generator/") == std::string::npos)
        extra.push_back(path);
    if (!missing_.empty() || !extra.empty())
      refuse("its weights do not match the model's layers. Missing: {}. Extra: {}", list_names(missing_),
             list_names(extra));
  }

 private:
  static std::string inner_folder(const Layer& layer, const std::string& role) {
    const std::size_t slash = role.find('/');
    if (slash == std::string::npos) return layer.rule->folder.empty() ? "" : "/" + layer.rule->folder;
    return role.starts_with("attention_output") ? "/output_dense" : "/" + role.substr(0, slash) + "_dense";
  }

  static std::string child_folder(const Layer& parent, const Layer& child,
                                  std::map<std::string, Index>& counts) {
    if (parent.type == "Bidirectional")
      return &child == parent.children.data() ? "/forward_layer" : "/backward_layer";
    if (!parent.is_model()) return "/layer";
    const std::string name = snake_case(child.type == "Model" ? "Functional" : child.type);
    const Index number = counts[name]++;
    return number == 0 ? "/layers/" + name : fmt::format("/layers/{}_{}", name, number);
  }

  const hdf5::Group& root_;
  const Dialect& dialect_;
  std::map<std::string, std::string> unread_;
  std::map<std::string, std::vector<const Weight*>> read_;
  Assigner assigner_;
  std::set<std::string> visited_;
  std::vector<std::string> missing_;
};

}  // namespace

void bind_weights(Layer& model, const Dialect& dialect, const SavedFile& file) {
  if (file.dialect.theano() != dialect.theano())
    refuse(
        "only one of the model and its weights was saved with Theano, which flips kernels; convert one in "
        "Keras");
  if (file.weights_are_listed) {
    bind_listed(model, dialect, file.weights);
  } else {
    NumberedWeights weights(file.weights, dialect);
    weights.bind(model, "");
    weights.finish();
  }
}

}  // namespace lossland::io::keras
