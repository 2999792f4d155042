#pragma once

#include <string>

#include "analysis/alignment/orders.hpp"
#include "analysis/alignment/probe.hpp"
#include "analysis/needs.hpp"
#include "analysis/runner.hpp"

namespace lossland {

enum class AlignMethod { weights, activations };

struct AlignOptions {
  AlignMethod method = AlignMethod::weights;
  // For messages.
  std::string name = "the other model";
  // Places in Model::tensors of parameters that must stay as they are.
  Indices held;
  // Tells the alignments of one run apart.
  Index number = 1;
};

struct Alignment {
  // The other model with its units reordered.
  Model model;
  Symmetry symmetry;
  Orders orders;
  // Between the two models' parameters.
  double distance_before = 0, distance_after = 0;
  // The greatest change of an output on the probe's inputs, relative to the greatest output.
  double output_change = 0;
};

// Reorders the units of `other` to match those of `reference`, which has the same graph. The result is
// checked to compute what `other` does. A frozen tensor that is the same in both stays as it is.
Alignment align(const Model& reference, const Model& other, const Probe& probe, const AlignOptions& options,
                Runner& runner);

// The step of align() that compares weights.
Orders match_weights(const Model& reference, const Model& other, const Symmetry& symmetry,
                     const Backend& backend, Runner& runner);

// What align() takes besides the two models.
Needs alignment_needs(const Model& model, AlignMethod method);

}  // namespace lossland
