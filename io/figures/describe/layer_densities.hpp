#pragma once

#include "io/figures/describe/story.hpp"

namespace lossland::figures {

// The density of each layer's block, and the heat map of their distances, from a spectrum's group "layers".
void tell_layer_densities(Story& story, const Report& layers);

}  // namespace lossland::figures
