#include "landscapes/layer_groups.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

// In the order of their first tensors.
std::vector<Layer> grouped(const Layout& layout,
                           const std::function<std::string(const Parameter&)>& name_of) {
  std::vector<Layer> layers;
  std::map<std::string, std::size_t> places;
  for (Index tensor = 0; tensor < std::ssize(layout.tensors()); ++tensor) {
    if (layout.tensors()[tensor].size() == 0) continue;
    const auto [place, is_new] = places.emplace(name_of(layout.tensors()[tensor]), layers.size());
    if (is_new) layers.push_back({.name = place->first});
    layers[place->second].tensors.push_back(tensor);
  }
  return layers;
}

std::string layer_of(const Parameter& tensor) {
  const std::size_t last = tensor.name.find_last_of("./");
  return last == 0 ? tensor.name : tensor.name.substr(0, last);
}

// Where the first part of the name that is a number ends, if there is one.
std::size_t end_of_block(const std::string& name) {
  for (std::size_t start = 0, end = 0; (end = name.find_first_of("./", start)) != std::string::npos;
       start = end + 1) {
    if (end > start && name.find_first_not_of("0123456789", start) == end) return end;
  }
  return std::string::npos;
}

std::string block_of(const Parameter& tensor) {
  const std::size_t end = end_of_block(tensor.name);
  return end == std::string::npos ? layer_of(tensor) : tensor.name.substr(0, end);
}

bool mentions(std::string name, std::initializer_list<const char*> words) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::ranges::any_of(words, [&](const char* word) { return name.find(word) != std::string::npos; });
}

bool is_attention(const Parameter& tensor) { return mentions(tensor.name, {"attn", "attention"}); }

std::vector<Layer> kinds_of(const Layout& layout) {
  // BERT's dense layers have no telling name, but they share a block with attention.
  std::map<std::string, bool> has_attention;
  for (const Parameter& tensor : layout.tensors()) has_attention[block_of(tensor)] |= is_attention(tensor);
  return grouped(layout, [&](const Parameter& tensor) {
    if (tensor.role == Role::normalization || mentions("." + tensor.name, {"norm", ".ln_"})) return "norm";
    if (is_attention(tensor)) return "attention";
    if (mentions("." + tensor.name, {"embed_out", "lm_head"})) return "other";
    if (mentions("." + tensor.name, {"emb", ".wte.", ".wpe.", ".shared."})) return "embedding";
    return mentions(tensor.name, {"mlp", "ffn", "feed_forward"}) || has_attention[block_of(tensor)] ? "MLP"
                                                                                                    : "other";
  });
}

}  // namespace

std::vector<Layer> layers_of(const Layout& layout) { return grouped(layout, layer_of); }

std::vector<Layer> groups_of(const Layout& layout, const std::vector<std::string>& rules) {
  const std::string word = rules.empty() ? "layer" : rules.size() == 1 ? rules.front() : "";
  if (word == "layer") return layers_of(layout);
  if (word == "block") return grouped(layout, block_of);
  if (word == "kind") return kinds_of(layout);
  std::vector<Layer> groups;
  for (const std::string& pattern : rules) {
    Layer& group = groups.emplace_back(Layer{pattern});
    for (Index place = 0; place < std::ssize(layout.tensors()); ++place) {
      const Parameter& tensor = layout.tensors()[place];
      if (tensor.size() > 0 &&
          (tensor.name == pattern || fnmatch(pattern.c_str(), tensor.name.c_str(), 0) == 0))
        group.tensors.push_back(place);
    }
    if (group.tensors.empty()) {
      refuse(
          "--group-by '{}' matches no parameter's whole name. Give one of layer, block and kind, or patterns "
          "such as '*.mlp.*' for the names that `lossland info` lists",
          pattern);
    }
  }
  return groups;
}

}  // namespace lossland
