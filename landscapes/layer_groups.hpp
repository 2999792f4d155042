#pragma once

#include <string>
#include <vector>

#include "landscapes/layout.hpp"

namespace lossland {

struct Layer {
  std::string name;
  // Ascending places in the layout.
  Indices tensors;
};

// Tensors whose names agree up to the last '.' or '/' form a layer; one without either is a layer by itself.
std::vector<Layer> layers_of(const Layout& layout);

// Each rule is one of these three words, alone, or a pattern for tensors' whole names, which makes one group.
//   layer  as layers_of(), which is also the default
//   block  tensors whose names agree up to their first number, such as "model.layers.7"
//   kind   attention, MLP, embedding, norm, and other, as the names and roles show
// Refuses a pattern that matches nothing.
std::vector<Layer> groups_of(const Layout& layout, const std::vector<std::string>& rules);

}  // namespace lossland
