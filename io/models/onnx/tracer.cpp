#include "io/models/onnx/tracer.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "io/models/onnx/parameters.hpp"
#include "io/names.hpp"
#include "landscapes/backends/evaluate.hpp"

namespace lossland::io::onnx {
namespace {

// Shapes are always folded. Larger constants stay operations once they would use up the allowance.
constexpr Index kShapeElements = 64;
// Running a graph at all takes as long as adding this many operations to one.
constexpr Index kOperationsPerRun = 10;

std::string described(const Operation& operation) {
  const bool anonymous = operation.name.empty() && !operation.outputs.empty();
  return fmt::format("node '{}' ({})", anonymous ? operation.outputs.front() : operation.name,
                     operation.type);
}

bool is_quantised(const std::string& type) {
  return std::ranges::any_of(
      std::array{"Quant", "quant", "QLinear", "Integer", "NBits", "QGemm", "QAttention"},
      [&](const char* mark) { return type.find(mark) != std::string::npos; });
}

class UnsupportedOperators {
 public:
  explicit UnsupportedOperators(const File& file) : file_(file) {}

  std::set<std::string> types;
  bool outside_branches = false;

  void visit(const Body& body, const Names& outputs, bool in_branch, Index depth) {
    if (depth > kMaxNesting || !seen_.emplace(&body, in_branch).second) return;
    for (const Operation* operation : running_order(body, outputs)) {
      if (const auto called = file_.functions.find(operation->type); called != file_.functions.end()) {
        visit(called->second.body, called->second.body.outputs, in_branch, depth + 1);
      } else if (find_operator(operation->type) == nullptr) {
        types.insert(operation->type);
        outside_branches |= !in_branch;
      }
      for (const auto& [name, attribute] : operation->attributes)
        if (attribute.body)
          visit(*attribute.body, attribute.body->outputs, in_branch || operation->type == "If", depth + 1);
    }
  }

 private:
  const File& file_;
  std::set<std::pair<const Body*, bool>> seen_;
};

}  // namespace

void refuse_unsupported(const File& file, const std::string& output, bool in_branches) {
  UnsupportedOperators found(file);
  found.visit(file.graph, {output}, false, 0);
  if (found.types.empty() || !(found.outside_branches || in_branches)) return;
  const std::string list = join({found.types.begin(), found.types.end()}, ", ");
  if (std::ranges::any_of(found.types, is_quantised))
    refuse(
        "the graph is quantised, so it has no useful derivatives (unsupported operators: {}). Export the "
        "model before quantising it",
        list);
  refuse(
      "unsupported operators: {}. Export the model without them, or choose an output before them with "
      "--output; docs/models.md lists the supported ones",
      list);
}

void list_reads(const Operation& operation, Names& names) {
  names.insert(names.end(), operation.inputs.begin(), operation.inputs.end());
  for (const auto& [name, attribute] : operation.attributes) {
    if (!attribute.body) continue;
    Names inner = attribute.body->outputs;
    std::set<std::string> own;
    for (const Input& input : attribute.body->inputs) own.insert(input.name);
    for (const Operation& nested : attribute.body->operations) {
      list_reads(nested, inner);
      own.insert(nested.outputs.begin(), nested.outputs.end());
    }
    std::ranges::copy_if(inner, std::back_inserter(names),
                         [&](const auto& read) { return !own.contains(read); });
  }
}

std::vector<const Operation*> running_order(const Body& body, const Names& outputs) {
  std::unordered_map<std::string_view, const Operation*> producers;
  for (const Operation& operation : body.operations)
    for (const std::string& name : operation.outputs)
      if (!name.empty() && !producers.emplace(name, &operation).second)
        refuse("two nodes compute '{}'; the file is damaged", name);

  struct Visit {
    const Operation* operation;
    Names reads;
    std::size_t next = 0;
  };
  std::vector<Visit> path{{nullptr, outputs}};
  std::unordered_map<const Operation*, bool> finished;
  std::vector<const Operation*> order;
  while (true) {
    Visit& visit = path.back();
    if (visit.next == visit.reads.size()) {
      if (visit.operation == nullptr) return order;
      finished[visit.operation] = true;
      order.push_back(visit.operation);
      path.pop_back();
    } else if (const auto producer = producers.find(visit.reads[visit.next++]); producer != producers.end()) {
      const auto [entry, is_new] = finished.emplace(producer->second, false);
      if (is_new) {
        list_reads(*producer->second, path.emplace_back(Visit{producer->second}).reads);
      } else if (!entry->second) {
        refuse("{} depends on its own result; the file is damaged", described(*producer->second));
      }
    }
  }
}

struct Tracer::Scope {
  // Null in the main graph and in a function.
  Scope* outer = nullptr;
  Index opset = 0, depth = 0;
  // Those of the enclosing function's call.
  std::map<std::string, const Attribute*> arguments;
  std::unordered_map<std::string, Value> values;
  std::unordered_map<std::string, const StoredTensor*> initializers;
  // Results that an operator has by the standard but not here.
  std::unordered_map<std::string, const Operation*> withheld;
};

Value Tracer::trace(const Values& inputs, const std::string& output) {
  return run(file_.graph, inputs, {output}, {.opset = file_.opset}).front();
}

Values Tracer::run_subgraph(const Attribute& subgraph, const Values& inputs) {
  if (!subgraph.body || subgraph.body->inputs.size() != inputs.size())
    refuse("a subgraph is missing or has the wrong number of inputs");
  return run(*subgraph.body, inputs, subgraph.body->outputs,
             {scope_, scope_->opset, scope_->depth + 1, scope_->arguments});
}

Values Tracer::run(const Body& body, const Values& inputs, const Names& outputs, Scope scope) {
  if (scope.depth > kMaxNesting)
    throw graph::PastLimit(
        fmt::format("functions and subgraphs nest past the limit of {} levels", kMaxNesting));
  graph::Allowance::spend_operations(1 + std::ssize(body.operations) + std::ssize(body.initializers) +
                                     std::ssize(body.inputs) + std::ssize(outputs));
  for (std::size_t i = 0; i < body.inputs.size(); ++i)
    scope.values[body.inputs[i].name] = i < inputs.size() ? inputs[i] : Value{};
  for (const StoredTensor& stored : body.initializers) scope.initializers[stored.name] = &stored;

  Scope* const caller = std::exchange(scope_, &scope);
  for (const Operation* operation : running_order(body, outputs)) run(*operation);
  Values results;
  for (const std::string& name : outputs) results.push_back(look_up(name));
  scope_ = caller;
  return results;
}

void Tracer::run(const Operation& operation) try {
  const std::size_t parts = operation.inputs.size() + operation.outputs.size() + operation.attributes.size();
  graph::Allowance::spend_operations(static_cast<Index>(parts / 2));
  Call call{*this, operation, scope_->opset};
  for (const std::string& name : operation.inputs)
    call.inputs.push_back(name.empty() ? Value{} : look_up(name));
  for (const auto& [name, attribute] : operation.attributes) {
    if (attribute.reference.empty()) {
      call.attributes[name] = &attribute;
    } else if (scope_->arguments.contains(attribute.reference)) {
      call.attributes[name] = scope_->arguments[attribute.reference];
    }
  }
  if (operation.type == "Tile") tiled_.insert(operation.outputs.begin(), operation.outputs.end());
  Values results = lower(call);
  results.resize(operation.outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].tensor) results[i].tensor = folded(results[i].tensor);
    if (results[i]) {
      scope_->values[operation.outputs[i]] = std::move(results[i]);
    } else {
      scope_->withheld[operation.outputs[i]] = &operation;
    }
  }
  origins_.resize(graph_->size(), &operation);
} catch (const TraceError&) {
  throw;
} catch (const graph::PastLimit& error) {
  throw TraceError(TraceError::too_large, fmt::format("{}: {}", described(operation), error.what()));
} catch (const InputError& error) {
  throw TraceError(TraceError::misfit, fmt::format("{}: {}", described(operation), error.what()));
}

Values Tracer::lower(const Call& call) {
  if (const auto called = file_.functions.find(call.operation.type); called != file_.functions.end()) {
    const Function& function = called->second;
    Scope scope{nullptr, function.opset > 0 ? function.opset : call.opset, scope_->depth + 1,
                call.attributes};
    for (const auto& [name, attribute] : function.defaults) scope.arguments.emplace(name, &attribute);
    return run(function.body, call.inputs, function.body.outputs, std::move(scope));
  }
  const Operator* const known = find_operator(call.operation.type);
  if (known == nullptr)
    throw TraceError(TraceError::unsupported, described(call.operation) + " is not supported");
  if (call.opset < 7 && ((call.has("broadcast") && call.has("axis")) || call.operation.type == "PRelu"))
    refuse("it broadcasts as opsets before 7 did. Export the model again, or use onnx.version_converter");
  if (known->several != nullptr) return known->several(call);
  const Tensor result = known->single(call);
  return {{result, known->kind ? *known->kind : call.value(0).kind}};
}

Value Tracer::look_up(const std::string& name) {
  for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    if (scope->initializers.contains(name)) return load(*scope->initializers[name]);
    if (scope->withheld.contains(name))
      refuse("the output '{}' of {} is not supported", name, described(*scope->withheld[name]));
  }
  refuse("nothing computes '{}'; the file is damaged", name);
}

Value Tracer::load(const StoredTensor& stored) {
  Value& value = loaded_[&stored];
  if (value) return value;
  if (!stored.kind)
    refuse("the tensor '{}' holds strings, complex or quantised numbers; export floating-point weights",
           stored.name);
  const std::optional<TensorKind> kind = stated_kind(file_, stored);
  value = {kind ? add_tensor(stored, stored.name, *kind) : graph_->constant(stored.values), *stored.kind};
  return value;
}

Tensor Tracer::add_tensor(const StoredTensor& source, const std::string& name, TensorKind kind) {
  const Tensor node = graph_->shared_input(source.values.shape());
  tensors_[node.id] = {&source, {name, source.values, kind, node.id, file_.unsaved_tensors.contains(name)}};
  return node;
}

Tensor Tracer::statistic(const Call& call, Index input) {
  const Tensor given = call[input];
  if (!tensors_.contains(given.id)) return given;
  Names layer(call.operation.inputs.begin() + 1, call.operation.inputs.end());
  layer.push_back(std::to_string(input));
  Tensor& own = statistics_[{layer, given.id}];
  const StoredTensor& source = *tensors_[given.id].source;
  // In the main graph, an Identity gives a merged tensor its former name back.
  if (!own)
    own = add_tensor(source, scope_->depth == 0 ? call.operation.inputs[input] : source.name,
                     TensorKind::statistic);
  return own;
}

bool Tracer::has_samples_as_channels(const Call& call) const {
  const bool lacks_batch_axis = batch_ > 1 && call[0].per_sample() && call[0].extent(0) == 1;
  return lacks_batch_axis || tiled_.contains(call.operation.inputs.at(3));
}

Source Tracer::source_of(Tensor x) {
  while (std::ssize(sources_) <= x.id) {
    const graph::Node& node = (*graph_)[static_cast<graph::NodeId>(sources_.size())];
    Source source = node.per_sample          ? Source::data
                    : node.op >= Op::softmax ? Source::layers
                    : node.op == Op::input   ? Source::weights
                                             : Source::constants;
    for (const graph::NodeId operand : node.operands) source = std::max(source, sources_[operand]);
    sources_.push_back(source);
  }
  return sources_[x.id];
}

double Tracer::cost_of(Tensor x) const {
  constexpr double kProductsPerNumber = 32;
  double cost = static_cast<double>(x.size());
  std::set<graph::NodeId> seen{x.id};
  for (std::vector<graph::NodeId> pending{x.id}; !pending.empty();) {
    const graph::Node& node = (*graph_)[pending.back()];
    pending.pop_back();
    double products = 1;
    for (const graph::LoopAxis& axis : node.contraction.axes) products *= static_cast<double>(axis.extent);
    for (const graph::Window& window : node.contraction.windows)
      products /= static_cast<double>(node.contraction.axes[window.image].extent);
    cost += products / kProductsPerNumber + static_cast<double>(element_count(node.shape));
    for (const graph::NodeId operand : node.operands)
      if (seen.insert(operand).second) pending.push_back(operand);
  }
  graph::Allowance::spend_operations(std::ssize(seen) / 4);
  return cost;
}

std::vector<double> Tracer::numbers(Tensor x, const std::string& what) {
  if (source_of(x) > Source::weights)
    refuse(
        "{} depends on the data, but must be the same for all samples. Export the model with fixed shapes "
        "and control flow",
        what);
  if (x.size() > graph::kMaxTableRows)
    refuse("{} is past the limit of {} numbers", what, graph::kMaxTableRows);
  graph::Allowance::spend_numbers(cost_of(x));
  if (x.node().op == Op::constant) return x.node().constant.to_doubles();
  if (x.node().op == Op::fill) return std::vector<double>(x.size(), x.node().scalars[0]);
  std::vector<std::pair<graph::NodeId, Array>> weights;
  if (source_of(x) == Source::weights)
    for (const auto& [node, stored] : tensors_) weights.emplace_back(node, stored.tensor.values);
  graph::Allowance::spend_operations(kOperationsPerRun + std::ssize(weights) / 8);
  return lossland::evaluate(x, weights).to_doubles();
}

Tensor Tracer::folded(Tensor x) {
  if (x.node().op <= Op::fill || source_of(x) != Source::constants) return x;
  if (const auto known = folded_.find(x.id); known != folded_.end()) return known->second;
  if (x.size() > kShapeElements &&
      (x.size() > graph::kMaxTableRows || !graph::Allowance::can_spare_numbers(cost_of(x))))
    return x;
  std::vector<double> values = numbers(x, "a constant");
  const bool uniform = std::ranges::count(values, values.front()) == x.size();
  return folded_[x.id] = uniform ? graph_->fill(x.shape(), values.front())
                                 : graph_->constant({x.shape(), std::move(values)});
}

Model Tracer::model() const {
  const std::vector<StoredTensor>& listed = file_.graph.initializers;
  std::unordered_map<const StoredTensor*, std::size_t> places;
  for (const StoredTensor& stored : listed) places.emplace(&stored, places.size());
  std::multimap<std::size_t, ModelTensor> ordered;
  for (const auto& [node, stored] : tensors_)
    ordered.emplace(places.contains(stored.source) ? places[stored.source] : listed.size(), stored.tensor);
  Model model{.graph = graph_};
  for (const auto& [place, tensor] : ordered) model.tensors.push_back(tensor);
  return model;
}

const Operation* Tracer::origin_of(graph::NodeId node) const {
  return node >= 0 && node < std::ssize(origins_) ? origins_[node] : nullptr;
}

std::string Tracer::describe(graph::NodeId node) const {
  return origin_of(node) != nullptr ? described(*origin_of(node)) : "the output";
}

}  // namespace lossland::io::onnx
