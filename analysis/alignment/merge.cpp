#include "analysis/alignment/merge.hpp"

#include <algorithm>

#include "analysis/alignment/repair.hpp"

namespace lossland {
namespace {

Model averaged(const std::vector<Model>& models) {
  Model mean = models.front();
  for (std::size_t i = 0; i < mean.tensors.size(); ++i) {
    Array& values = mean.tensors[i].values;
    const auto is_same = [&](const Model& model) {
      return std::ranges::equal(model.tensors[i].values.bytes(), values.bytes());
    };
    if (values.is_integer() || std::ranges::all_of(models, is_same)) continue;
    Doubles sum(values.size());
    for (const Model& model : models)
      add_scaled(sum, 1 / static_cast<double>(models.size()), model.tensors[i].values.to_doubles());
    values = Array(values.shape(), std::move(sum)).as(values.dtype());
  }
  return mean;
}

}  // namespace

std::vector<MergeStage> merge(std::vector<Model> models, const std::vector<std::string>& names,
                              const Probe* probe, const MergeOptions& options, Runner& runner) {
  std::vector<MergeStage> stages{{"naive", averaged(models)}};
  if (options.aligns) {
    for (std::size_t i = 1; i < models.size(); ++i)
      models[i] = align(models.front(), models[i], *probe,
                        {options.method, names[i - 1], {}, static_cast<Index>(i)}, runner)
                      .model;
    stages.push_back({"aligned", averaged(models)});
  }
  const Model mean = stages.back().model;
  if (options.reestimate) stages.push_back({"re-estimated", options.reestimate(mean)});
  if (options.repairs) {
    runner.step("repairing", 0, 0);
    const Model repaired =
        Repair(models, *probe)(mean, Doubles(models.size(), 1 / static_cast<double>(models.size())));
    stages.push_back({"repaired", options.reestimate ? options.reestimate(repaired) : repaired});
  }
  return stages;
}

Needs merge_needs(const Model& model, Index samples, const MergeOptions& options) {
  double stored = 0;
  for (const ModelTensor& tensor : model.tensors) stored += static_cast<double>(tensor.values.bytes().size());
  Needs needs;
  if (options.aligns) needs.calls(alignment_needs(model, options.method), stored);
  // Each stage has its own tensors, but the one that only changes the statistics.
  needs.leaves(stored * (1 + (options.aligns ? 1 : 0) + (options.repairs ? 1 : 0)));
  if (options.repairs) needs.holds(needs.result + Repair::bytes(model, samples));
  return needs;
}

}  // namespace lossland
