#pragma once

#include <cstdint>
#include <vector>

#include "analysis/alignment/probe.hpp"

namespace lossland {

// Averaging two networks shrinks the spread of each unit, since the units are not perfectly correlated, and
// the loss compounds from layer to layer. REPAIR (Jordan et al. 2023) gives each unit the weighted mean of
// the models' own means and standard deviations. The correction goes into the layer's weights and bias.
class Repair {
 public:
  // The models are aligned. `held` is as in AlignOptions.
  Repair(const std::vector<Model>& models, const Probe& probe, const Indices& held = {});

  // `mixed` is the sum of the models times `shares`, which add up to 1. BatchNorm's statistics must be
  // estimated anew afterwards. It may be called concurrently.
  Model operator()(Model mixed, ConstSpan shares) const;

  // Layers whose weights serve other layers too cannot be corrected, and do not count.
  Index layers() const { return std::ssize(layers_); }

  // What a Repair and one call of it take.
  static double bytes(const Model& model, Index samples);

  // The unit that each entry of a model's tensor belongs to, or -1.
  struct Entries {
    Index tensor = -1;
    std::vector<std::int32_t> units;
  };
  // A result that is proportional, unit by unit, to `scale`. What is added to `shift` is added to it.
  struct Layer {
    graph::NodeId node;
    graph::StridedMap units;
    Entries scale, shift;
    // Whether the result holds the shift already, as BatchNorm's does.
    bool includes_shift = false;
  };

 private:
  Probe probe_;
  std::vector<Layer> layers_;
  Index samples_;
  // For each model, each layer's means and then its standard deviations.
  std::vector<std::vector<Array>> moments_;
};

}  // namespace lossland
