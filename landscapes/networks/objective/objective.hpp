#pragma once

#include <map>
#include <mutex>

#include "landscapes/networks/network_landscape.hpp"

namespace lossland {

// Each job's program takes as fixed inputs the three kTermWeights and then every model tensor that it does
// not take as a varying input.
enum class Job {
  value,     // free tensors -> scores, batch statistics
  gradient,  // free tensors -> scores, batch statistics, their gradients
  plane,     // coordinates -> scores; each direction's free tensors are further fixed inputs
  hessian,   // a vector's free tensors -> those of its product
  gauss_newton,
  empirical_fisher,
};

// The objective is the weighted sum of these terms, the first two summed over the samples. With the
// number of correct answers, they are the scores.
enum Score { kSampleLoss, kSampleRegulariser, kSharedRegulariser, kCorrect, kScores };
inline constexpr Index kTermWeights = 3;

enum class Phase { inference, batch_statistics, training };

struct ProgramKey {
  Job job;
  Phase phase;
  Precision precision;
  // Places in Model::tensors.
  Indices free_tensors;
  Index directions = 0;
  bool few_samples = false;

  auto operator<=>(const ProgramKey&) const = default;
};

struct ObjectiveProgram {
  struct Statistic {
    Index tensor;
    double momentum;
  };
  struct Mask {
    Index size;
    double rate;
  };

  ProgramPtr program;
  std::vector<Statistic> statistics;
  // Per-sample inputs that follow the data's.
  std::vector<Mask> masks;
};

// A model joined to a data set by a loss: one graph, and the programs made from it on first use.
class Objective {
 public:
  // It keeps none of the model's values.
  Objective(const Model& model, const Dataset& data, std::optional<LossKind> loss, const Backend& backend);

  const Backend& backend() const { return backend_; }
  const Task& task() const { return task_; }
  const std::vector<ColumnPtr>& columns() const { return columns_; }
  bool has_accuracy() const { return has_accuracy_; }
  // How many terms a sample's loss sums.
  double count(Index sample) const { return counts_[sample]; }

  ObjectiveProgram program(const ProgramKey& key) const;

 private:
  ObjectiveProgram build(const ProgramKey& key) const;

  const Backend& backend_;
  // The places in Model::tensors of the statistics, by their nodes.
  std::map<graph::NodeId, Index> statistics_;
  Task task_;
  std::vector<ColumnPtr> columns_;
  Doubles counts_;
  bool has_accuracy_ = false;
  bool has_outliers_ = false;

  graph::Graph graph_;
  // The scores, the logits, each column's input, then each model tensor's.
  std::vector<graph::NodeId> landmarks_;

  mutable std::mutex mutex_;
  mutable std::map<ProgramKey, ObjectiveProgram> programs_;
};

}  // namespace lossland
