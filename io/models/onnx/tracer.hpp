#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/models/onnx/call.hpp"
#include "landscapes/graph/allowance.hpp"
#include "landscapes/networks/model/model.hpp"

namespace lossland::io::onnx {

// Of functions and subgraphs.
inline constexpr Index kMaxNesting = 64;

// A refusal that already names its node.
class TraceError : public InputError {
 public:
  // Only the first may go away with other input shapes.
  enum Cause { misfit, unsupported, too_large, mixing, mixing_in_recurrence };

  TraceError(Cause cause, const std::string& message) : InputError(message), cause(cause) {}

  Cause cause;
};

// The least that must be known to compute a tensor. `layers` is a softmax or the like of the first two.
enum class Source { constants, weights, layers, data };

// Appends the operation's inputs, and all that its subgraphs read from around it.
void list_reads(const Operation& operation, Names& names);
// The operations of `body` that `outputs` need, in an order to run them in.
std::vector<const Operation*> running_order(const Body& body, const Names& outputs);

// Runs a file's operations on symbolic tensors, and so builds a graph for one batch. Whatever depends only on
// shapes and constants is computed on the way.
class Tracer {
 public:
  Tracer(const File& file, Index batch) : file_(file), batch_(batch) {}

  // `inputs` has one value for each of the file's; those that the output does not need may be absent.
  Value trace(const Values& inputs, const std::string& output);
  // Runs a subgraph of the current operation, which sees the values around it.
  Values run_subgraph(const Attribute& subgraph, const Values& inputs);

  graph::Graph& graph() { return *graph_; }
  Source source_of(Tensor x);
  // Refuses a tensor that depends on the data, calling it `what`.
  std::vector<double> numbers(Tensor x, const std::string& what);
  // x as a constant node, if it can be one.
  Tensor folded(Tensor x);
  // Input 3 or 4 of a BatchNormalization, as a statistic of that layer alone: exporters merge equal tensors.
  Tensor statistic(const Call& call, Index input);
  // Whether a BatchNormalization's statistics are repeated for each sample of the batch.
  bool has_samples_as_channels(const Call& call) const;

  // The graph and the stored tensors that it met, in the file's order. All but statistics have the kind that
  // the file suggests.
  Model model() const;
  // "node 'name' (Type)", for the operation that made a node of the graph.
  std::string describe(graph::NodeId node) const;
  const Operation* origin_of(graph::NodeId node) const;

 private:
  struct Scope;
  struct Stored {
    const StoredTensor* source;
    ModelTensor tensor;
  };

  Values run(const Body& body, const Values& inputs, const Names& outputs, Scope scope);
  void run(const Operation& operation);
  Values lower(const Call& call);
  Value look_up(const std::string& name);
  Value load(const StoredTensor& stored);
  Tensor add_tensor(const StoredTensor& source, const std::string& name, TensorKind kind);
  // About how many numbers are touched to compute x.
  double cost_of(Tensor x) const;

  const File& file_;
  Index batch_;
  // What Tile operators have computed.
  std::set<std::string> tiled_;
  std::shared_ptr<graph::Graph> graph_ = std::make_shared<graph::Graph>();
  Scope* scope_ = nullptr;
  std::vector<Source> sources_;
  std::vector<const Operation*> origins_;
  std::map<graph::NodeId, Stored> tensors_;
  std::unordered_map<const StoredTensor*, Value> loaded_;
  std::map<std::pair<Names, graph::NodeId>, Tensor> statistics_;
  std::unordered_map<graph::NodeId, Tensor> folded_;
  graph::Allowance allowance_;
};

// Refuses, all at once, the operators that `output` needs and that are not supported. Those in a branch of an
// If count only with `in_branches` or beside others, since the branch may never be taken.
void refuse_unsupported(const File& file, const std::string& output, bool in_branches);

}  // namespace lossland::io::onnx
