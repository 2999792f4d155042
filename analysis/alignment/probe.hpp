#pragma once

#include <functional>

#include "landscapes/networks/objective/data_fitting.hpp"

namespace lossland {

// An architecture with inputs, for looking at what happens inside its layers.
class Probe {
 public:
  // It uses these rows of the data, and the first of them where fewer will do.
  Probe(const Model& model, const Dataset& data, Indices rows, const Backend& backend, Precision precision);
  // On a few random inputs.
  Probe(const Model& model, std::uint64_t seed, const Backend& backend);

  Index samples() const { return std::ssize(rows_); }
  const Backend& backend() const { return *backend_; }

  // One computation on the probe's inputs. Build it with trace() and the graph's operations, then run it.
  class Query {
   public:
    explicit Query(const Probe& probe) : probe_(probe), graph_(probe.graph_) {}

    // Gets a node of the model's graph and its tensor, and returns what later layers are to see instead.
    using Edit = std::function<graph::Tensor(graph::NodeId, graph::Tensor)>;
    // These nodes of `model`, which has the probe's architecture.
    graph::Tensors trace(const Model& model, std::span<const graph::NodeId> nodes, const Edit& edit = {});
    graph::Tensor given(const Array& values);
    // BatchNorm layers then use the statistics of the samples, all taken as one batch.
    void use_batch_statistics() { uses_batch_statistics_ = true; }

    // Per-sample results have the samples first.
    std::vector<Array> run(const graph::Tensors& results, Index samples,
                           std::optional<Precision> precision = {}) const;

   private:
    const Probe& probe_;
    graph::Graph graph_;
    std::vector<std::pair<graph::NodeId, Array>> given_;
    std::vector<graph::NodeId> statistics_;
    bool uses_batch_statistics_ = false;
  };

 private:
  graph::Graph graph_;
  std::vector<ColumnPtr> columns_;
  // For each of the model's inputs: the node that its column feeds, and the one after preprocessing.
  std::vector<graph::NodeId> raw_, prepared_;
  Indices rows_;
  const Backend* backend_;
  Precision precision_ = Precision::float32;
};

// The mean and the standard deviation of each unit, over the samples and the unit's entries.
struct UnitMoments {
  graph::Tensor mean, deviation;
};
// `units` sends each entry of the per-sample tensor x to the number of its unit. With a `centre` that is
// near the mean, one pass over the samples is enough and no digits are lost.
UnitMoments moments_of(graph::Tensor x, const graph::StridedMap& units, graph::Tensor centre = {});

}  // namespace lossland
