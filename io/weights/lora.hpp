#pragma once

#include "io/files.hpp"
#include "io/weights/weights.hpp"

namespace lossland::io {

// PEFT's settings for an adapter, which lie beside its tensors.
Path lora_config_of(const Path& adapter);

// Whether the weights are a LoRA adapter, and the model has no tensors of its own for one.
bool needs_merging(const Model& model, const std::vector<NamedArray>& weights);

// All tensors of `base`, with W + (alpha / rank) B A for each layer that the adapter changes (Hu et al.,
// arXiv 2106.09685). Whole layers that PEFT saved beside the adapter replace those of `base`.
std::vector<NamedArray> merged_with_lora(const Model& base, const std::vector<NamedArray>& adapter,
                                         const Path& file);

}  // namespace lossland::io
