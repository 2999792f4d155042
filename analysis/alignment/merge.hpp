#pragma once

#include <string>
#include <vector>

#include "analysis/alignment/align.hpp"

namespace lossland {

struct MergeOptions {
  bool aligns = true;
  AlignMethod method = AlignMethod::weights;
  bool repairs = false;
  // The model with BatchNorm's statistics estimated anew. It is empty for a model without any.
  std::function<Model(const Model&)> reestimate;
};

// The average after each step that was taken: "naive", "aligned", "re-estimated" or "repaired". The first two
// have averaged statistics.
struct MergeStage {
  std::string name;
  Model model;
};

// Averages models of one graph, after aligning each to the first. The last stage is the result. `names` are
// those of the models after the first. `probe` may be null if nothing is aligned or repaired.
std::vector<MergeStage> merge(std::vector<Model> models, const std::vector<std::string>& names,
                              const Probe* probe, const MergeOptions& options, Runner& runner);

// Besides the models that it is given. `samples` are those of the probe.
Needs merge_needs(const Model& model, Index samples, const MergeOptions& options);

}  // namespace lossland
