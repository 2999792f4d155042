#include "analysis/alignment/probe.hpp"

#include <algorithm>
#include <unordered_map>

#include "landscapes/core/random.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"

namespace lossland {

using graph::NodeId;
using graph::Tensor;
using graph::Tensors;

Probe::Probe(const Model& model, const Dataset& data, Indices rows, const Backend& backend,
             Precision precision)
    : graph_(*model.graph), rows_(std::move(rows)), backend_(&backend), precision_(precision) {
  const FittedInputs inputs = fit_inputs(graph_, model, data);
  for (const ColumnPtr& column : inputs.columns) columns_.push_back(backend.bind(column));
  raw_ = ids_of(inputs.raw);
  prepared_ = ids_of(inputs.prepared);
}

Probe::Probe(const Model& model, std::uint64_t seed, const Backend& backend)
    : graph_(*model.graph), backend_(&backend) {
  constexpr Index kSamples = 8;
  rows_ = index_range(kSamples);
  for (const ModelInput& input : model.inputs) {
    Shape shape = graph_[input.node].shape;
    shape.insert(shape.begin(), kSamples);
    const Index vocabulary = vocabulary_of(graph_, input.node);
    Random random(seed, "probe", raw_.size());
    // Whole numbers that are no tokens are a mask, which hides nothing.
    std::vector<double> values(element_count(shape));
    for (double& value : values)
      value = vocabulary > 0  ? static_cast<double>(random.below(vocabulary))
              : input.integer ? 1
                              : random.normal();
    columns_.push_back(backend.bind(column_in_memory(Array(shape, std::move(values)))));
    raw_.push_back(input.node);
  }
  prepared_ = raw_;
}

Tensor Probe::Query::given(const Array& values) {
  return graph_.tensor(given_.emplace_back(graph_.shared_input(values.shape()).id, values).first);
}

Tensors Probe::Query::trace(const Model& model, std::span<const NodeId> nodes, const Edit& edit) {
  std::unordered_map<NodeId, Tensor> sources;
  for (std::size_t i = 0; i < model.inputs.size(); ++i)
    sources[model.inputs[i].node] = graph_.tensor(probe_.prepared_[i]);
  for (const ModelTensor& tensor : model.tensors) {
    sources[tensor.node] = given(tensor.values.reshaped(graph_[tensor.node].shape));
    if (tensor.kind == TensorKind::statistic) statistics_.push_back(sources[tensor.node].id);
  }
  return rewrite(*model.graph, nodes, graph_, [&](NodeId id, const Tensors& operands) {
    if (sources.contains(id)) return sources[id];
    return edit ? edit(id, reapply(graph_, (*model.graph)[id], operands)) : Tensor{};
  });
}

std::vector<Array> Probe::Query::run(const Tensors& results, Index samples,
                                     std::optional<Precision> precision) const {
  const Space space{probe_.backend_, 0, precision.value_or(probe_.precision_)};
  std::vector<NodeId> landmarks = probe_.raw_;
  std::vector<Vector> fixed;
  for (const auto& [node, values] : given_) {
    landmarks.push_back(node);
    fixed.push_back(space.backend->upload(values, space.precision));
  }
  for (const Tensor result : results) landmarks.push_back(result.id);
  graph::Graph expanded;
  const LayerMode mode{uses_batch_statistics_ ? statistics_ : std::vector<NodeId>()};
  const std::vector<NodeId> ids = ids_of(expand_layers(graph_, landmarks, mode, expanded).results);
  const auto first_given = ids.begin() + std::ssize(probe_.raw_),
             first_result = first_given + std::ssize(given_);
  const Signature signature{.fixed = {first_given, first_result},
                            .columns = {ids.begin(), first_given},
                            .outputs = {first_result, ids.end()}};

  samples = std::min(samples, probe_.samples());
  std::vector<Vector> outputs;
  Call call;
  for (const Tensor result : results)
    call.outputs.push_back(
        outputs.emplace_back(space.resized(result.size() * (result.per_sample() ? samples : 1)).allocate())
            .edit());
  space.backend->compile(expanded, signature, space.precision)
      ->start(std::move(fixed), {probe_.columns_, {probe_.rows_.begin(), probe_.rows_.begin() + samples}})
      ->run(call);
  std::vector<Array> arrays;
  for (const Vector& output : outputs) arrays.push_back(output.download());
  return arrays;
}

UnitMoments moments_of(Tensor x, const graph::StridedMap& units, Tensor centre) {
  Index count = 1;
  for (std::size_t axis = 0; axis < units.shape.size(); ++axis)
    count += (units.shape[axis] - 1) * units.strides[axis];
  x = reshape(x, units.shape);
  const Index per_unit = x.size() / count;
  const Tensor entries = batch_sum(scalar_like(x, static_cast<double>(per_unit)));
  const auto mean_of = [&](Tensor y) { return batch_sum(scatter(y, units, {count})) / entries; };
  const Tensor mean = mean_of(x);
  if (!centre) centre = mean;
  const Tensor variance = mean_of(power(x - view(centre, units), 2)) - power(mean - centre, 2);
  return {mean, sqrt(relu(variance))};
}

}  // namespace lossland
