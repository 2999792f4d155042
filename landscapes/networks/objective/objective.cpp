#include "landscapes/networks/objective/objective.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/affine.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "landscapes/networks/objective/target_fitting.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;
using graph::Tensor;
using graph::Tensors;

template <class Item>
void append(std::vector<Item>& list, const std::vector<Item>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

Tensors inputs_like(const Tensors& tensors) {
  Tensors inputs;
  for (const Tensor tensor : tensors) inputs.push_back(tensor.graph->shared_input(tensor.shape()));
  return inputs;
}

// The loss reads past views and reshapes, so only the tensor under them is sure to lie on its path. J'HJ is
// the same there.
Tensor before_rearranging(Tensor x) {
  while (x.node().op == Op::reshape || x.node().op == Op::view) x = x.graph->tensor(x.node().operands[0]);
  return x;
}

// The mean of g g' t over the samples, where g is the gradient of a sample's loss, scaled so that the mean
// of g is the gradient of the data loss.
Tensors empirical_fisher_product(Tensor sample_loss, const Tensors& weights, const Tensors& free,
                                 const Tensors& tangents) {
  const Tensor factor = weights[kSampleLoss] * weights[kSampleLoss] / weights[kSampleRegulariser];
  return vjp({sample_loss}, {jvp({sample_loss}, free, tangents)[0] * factor}, free);
}

}  // namespace

Objective::Objective(const Model& model, const Dataset& data, std::optional<LossKind> loss,
                     const Backend& backend)
    : backend_(backend), graph_(*model.graph) {
  if (data.samples() == 0) refuse("{}: there are no samples", data.source);
  if (data.targets && data.targets->samples() != data.samples()) {
    refuse("{}: there are {} inputs but {} targets; each sample needs both", data.source, data.samples(),
           data.targets->samples());
  }
  FittedInputs inputs = fit_inputs(graph_, model, data);
  has_outliers_ = inputs.has_outliers;
  std::unordered_map<NodeId, Tensor> fed;
  for (std::size_t i = 0; i < model.inputs.size(); ++i) fed[model.inputs[i].node] = inputs.prepared[i];
  Tensors results = tensors_of(graph_, model.regularisers);
  results.push_back(graph_.tensor(model.output));
  results = substitute(results, fed);

  if (data.targets) {
    inputs.columns.push_back(data.targets);
    inputs.raw.push_back(graph_.sample_input(data.targets->sample_shape()));
  }
  FittedTargets targets =
      fit_targets(spread(results.back()), data.targets ? inputs.raw.back() : inputs.prepared.at(0), model,
                  data, loss ? loss : model.loss);
  results.pop_back();
  const Tensor zero = graph_.fill({}, 0);
  Tensors landmarks = {targets.sample.loss, zero, zero,
                       targets.sample.correct ? targets.sample.correct : zero, targets.logits};
  for (const Tensor regulariser : results) {
    Tensor& total = landmarks[regulariser.per_sample() ? kSampleRegulariser : kSharedRegulariser];
    total = total + sum_all(regulariser);
  }
  for (const Score score : {kSampleLoss, kSampleRegulariser, kCorrect})
    landmarks[score] = spread(landmarks[score]);
  append(landmarks, inputs.raw);
  for (Index place = 0; const ModelTensor& tensor : model.tensors) {
    landmarks.push_back(graph_.tensor(tensor.node));
    if (tensor.kind == TensorKind::statistic) statistics_[tensor.node] = place;
    ++place;
  }

  landmarks_ = ids_of(landmarks);
  for (const ColumnPtr& column : inputs.columns) columns_.push_back(backend.bind(column));
  counts_ = std::move(targets.counts);
  has_accuracy_ = static_cast<bool>(targets.sample.correct);
  task_ = {targets.kind, targets.classes, inputs.preprocessing};
  const std::vector<bool> needed = graph_.needed_by(landmarks_);
  const bool has_statistics = !statistics_.empty();
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (needed[id] && graph_[id].op == Op::batch_sum)
      refuse("the model mixes samples, which only BatchNorm may do");
    task_.has_batch_norm =
        task_.has_batch_norm || (needed[id] && has_statistics && graph_[id].op == Op::batch_norm);
    task_.has_dropout = task_.has_dropout || (needed[id] && graph_[id].op == Op::dropout);
  }
}

ObjectiveProgram Objective::program(const ProgramKey& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = programs_.find(key);
  if (found != programs_.end()) return found->second;
  // One program for each layer, each about as large as the model's graph, would add up to its square.
  std::erase_if(programs_, [&](const auto& made) {
    return made.first.job == key.job && made.first.free_tensors != key.free_tensors;
  });
  return programs_.emplace(key, build(key)).first->second;
}

ObjectiveProgram Objective::build(const ProgramKey& key) const {
  LayerMode mode{.dropout = key.phase == Phase::training, .few_samples = key.few_samples};
  for (const auto& [node, place] : statistics_) {
    if (key.phase != Phase::inference) mode.replaced_statistics.push_back(node);
  }
  graph::Graph graph;
  const Expansion expansion = expand_layers(graph_, landmarks_, mode, graph);
  const auto logits = expansion.results.begin() + kScores, first_tensor = logits + 1 + std::ssize(columns_);
  const Tensors scores(expansion.results.begin(), logits), tensors(first_tensor, expansion.results.end());
  Tensors columns(logits + 1, first_tensor), free, held;
  for (Index i = 0; i < std::ssize(tensors); ++i) {
    (std::ranges::binary_search(key.free_tensors, i) ? free : held).push_back(tensors[i]);
  }

  const Tensors weights = inputs_like(Tensors(kTermWeights, scores[kSampleLoss]));
  const Tensor data_loss = batch_sum(scores[kSampleLoss]) * weights[kSampleLoss];
  const Tensor total = data_loss + batch_sum(scores[kSampleRegulariser]) * weights[kSampleRegulariser] +
                       scores[kSharedRegulariser] * weights[kSharedRegulariser];
  ObjectiveProgram built;
  Tensors fixed = weights, varying, outputs;
  append(fixed, key.job <= Job::gradient ? held : tensors);
  if (key.job <= Job::gradient) {
    varying = free;
    outputs = scores;
    for (const BatchStatistic& statistic : expansion.statistics) {
      outputs.push_back(statistic.value);
      built.statistics.push_back({statistics_.at(statistic.stored), statistic.momentum});
    }
    if (key.job == Job::gradient) append(outputs, gradient(total, free));
  } else if (key.job == Job::plane) {
    std::vector<Tensors> directions;
    for (Index k = 0; k < key.directions; ++k) append(fixed, directions.emplace_back(inputs_like(free)));
    varying = {graph.shared_input({key.directions})};
    outputs = on_affine_subspace(scores, free, directions, varying[0]);
  } else {
    varying = inputs_like(free);
    outputs = key.job == Job::hessian ? hessian_product(total, free, varying)
              : key.job == Job::gauss_newton
                  ? gauss_newton_product(data_loss, before_rearranging(*logits), free, varying)
                  : empirical_fisher_product(scores[kSampleLoss], weights, free, varying);
  }
  for (const DropoutMask& mask : expansion.masks) {
    columns.push_back(mask.input);
    built.masks.push_back({mask.input.size(), mask.rate});
  }
  Signature signature{ids_of(fixed), ids_of(varying), ids_of(columns), ids_of(outputs)};
  // Training with batch statistics leaves no pre-activation exactly at a kink.
  const bool kinks_matter = key.job != Job::value && key.job != Job::plane &&
                            (key.phase != Phase::training || expansion.statistics.empty());
  signature.few_samples = key.few_samples;
  if (kinks_matter) signature.exact = ids_of(scores);
  if (has_outliers_) signature.exact = signature.outputs;
  built.program = backend_.compile(graph, signature, key.precision);
  return built;
}

}  // namespace lossland
