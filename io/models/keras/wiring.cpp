// Follows the connections between the layers of Sequential and functional models.
#include <algorithm>
#include <set>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"

namespace lossland::io::keras {
namespace {

constexpr const char* kConstant = "_CONSTANT_VALUE";
// Following this much of a description takes as long as adding an operation to the graph.
constexpr Index kValuesPerOperation = 4;

Index size_of(const Json& json) {
  Index size = 1 + std::ssize(json.text) / 256;
  for (const Json& item : json.items) size += size_of(item);
  return size;
}

// An output of one call of a layer.
struct Reference {
  std::string layer;
  Index call, output;
};

// Keras 2 writes [layer, call, output], and in a first argument the other arguments after them.
bool is_triple(const Json& json) {
  return json.kind == Json::array && json.items.size() >= 3 && json.items[0].kind == Json::string &&
         json.items[1].kind == Json::number;
}

void collect(const Json& json, std::vector<const Json*>& triples) {
  if (is_triple(json)) return triples.push_back(&json);
  if (json["class_name"].text == "__keras_tensor__") return collect(json["config"]["keras_history"], triples);
  std::vector<const Json*> items;
  for (const Json& item : json.items) items.push_back(&item);
  // Keras flattens a dictionary in the order of its keys.
  std::stable_sort(items.begin(), items.end(), [](const Json* a, const Json* b) { return a->key < b->key; });
  for (const Json* item : items) collect(*item, triples);
}

std::vector<Reference> references_in(const Json& json) {
  std::vector<const Json*> triples;
  collect(json, triples);
  std::vector<Reference> references;
  for (const Json* triple : triples)
    if (const auto& parts = triple->items; parts[0].text != kConstant)
      references.push_back({parts[0].text, parts[1].integer(), parts[2].integer()});
  return references;
}

// A call's arguments, with the literals only.
Arguments parse_call(const Json& call) {
  Arguments arguments;
  Json named = call["kwargs"];
  if (call.kind == Json::object) {
    for (const Json& argument : call["args"].items) arguments.positional.push_back({argument});
  } else {
    std::vector<const Json*> triples;
    collect(call, triples);
    if (!triples.empty() && triples.front()->items.size() > 3) named = triples.front()->items[3];
    const bool is_constant = triples.size() == 1 && triples.front()->items[0].text == kConstant;
    arguments.positional.push_back({is_constant ? triples.front()->items[2] : call});
  }
  for (const Json& argument : named.items) arguments.named[argument.key] = {argument};
  return arguments;
}

template <class Visit>
void for_each_argument(Arguments& arguments, Visit visit) {
  for (Argument& argument : arguments.positional) visit(argument);
  for (auto& entry : arguments.named) visit(entry.second);
}

class FunctionalModel {
 public:
  explicit FunctionalModel(const Call& call) : call_(call) {
    for (const Layer& layer : call.layer.children) {
      graph::Allowance::spend_operations(size_of(layer.calls) / kValuesPerOperation);
      layers_[layer.name] = &layer;
      for (Index number = 0; number < std::ssize(layer.calls.items); ++number)
        steps_.push_back({&layer, number, parse_call(layer.calls.items[number])});
    }
    if (!call.dialect().keras3()) find_first_calls();
  }

  Values run() {
    const std::vector<Reference> inputs = references_in(call_["input_layers"]);
    if (inputs.size() != call_.inputs().size())
      refuse("model '{}' has {} inputs, but is given {}", call_.layer.name, inputs.size(),
             call_.inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i) results_[{inputs[i].layer, 0}] = {call_.inputs()[i]};
    // A shared layer is listed once, so its later calls come before their inputs.
    // Otherwise they run in the order of the list, as in Keras.
    std::set<Step*> ready;
    std::multimap<Key, Step*> waiting;
    for (Step& step : steps_) {
      for_each_argument(step.arguments, [&](const Argument& argument) {
        for (const Reference& reference : references_in(argument.literal))
          if (!results_.contains(key_of(reference))) {
            waiting.emplace(key_of(reference), &step);
            ++step.missing;
          }
      });
      if (step.missing == 0) ready.insert(&step);
    }
    while (!ready.empty()) {
      const auto [first, last] = waiting.equal_range(take(*ready.extract(ready.begin()).value()));
      for (auto entry = first; entry != last; ++entry)
        if (--entry->second->missing == 0) ready.insert(entry->second);
    }
    return outputs();
  }

 private:
  using Key = std::pair<std::string, Index>;

  struct Step {
    const Layer* layer;
    Index number;
    Arguments arguments;
    Index missing = 0;
  };

  // Keras 2 numbers the calls of most nested models from 1, by rules that changed between versions. Every
  // call is used, so the highest number tells.
  void find_first_calls() {
    const auto see = [&](const Json& json) {
      for (const Reference& reference : references_in(json))
        if (const auto layer = layers_.find(reference.layer);
            layer != layers_.end() && layer->second->is_model())
          if (reference.call >= std::ssize(layer->second->calls.items)) first_calls_[reference.layer] = 1;
    };
    see(call_["output_layers"]);
    for (Step& step : steps_)
      for_each_argument(step.arguments, [&](const Argument& argument) { see(argument.literal); });
  }

  Key key_of(const Reference& reference) const {
    return {reference.layer, reference.call - (first_calls_.contains(reference.layer) ? 1 : 0)};
  }

  Value value_of(const Reference& reference) const {
    const auto found = results_.find(key_of(reference));
    if (found == results_.end() || reference.output < 0 || reference.output >= std::ssize(found->second))
      refuse("it is damaged: nothing computes output {} of layer '{}'", reference.output, reference.layer);
    return found->second[reference.output];
  }

  Key take(Step& step) {
    for_each_argument(step.arguments, [&](Argument& argument) {
      for (const Reference& reference : references_in(argument.literal))
        argument.values.push_back(value_of(reference));
    });
    // Since Keras 3.8, attention takes the masks off its inputs, so that later users of those see none.
    if (step.layer->type == "MultiHeadAttention" && call_.dialect().version >= Version{3, 8})
      for_each_argument(step.arguments, [&](const Argument& argument) {
        for (const Reference& reference : references_in(argument.literal))
          results_[key_of(reference)][reference.output].mask = {};
      });
    Key key{step.layer->name, step.number};
    results_[key] = call_.apply(*step.layer, std::move(step.arguments));
    return key;
  }

  Values outputs() const {
    Values values;
    for (Reference reference : references_in(call_["output_layers"])) {
      // Keras 3 counts a functional model's calls from 1 here, and only here.
      const auto layer = layers_.find(reference.layer);
      if (call_.dialect().keras3() && layer != layers_.end() && layer->second->config["output_layers"])
        reference.call = std::max<Index>(reference.call - 1, 0);
      values.push_back(value_of(reference));
    }
    if (values.empty()) refuse("model '{}' has no outputs", call_.layer.name);
    return values;
  }

  const Call& call_;
  std::map<std::string, const Layer*> layers_;
  std::vector<Step> steps_;
  std::map<std::string, Index> first_calls_;
  std::map<Key, Values> results_;
};

Values lower_sequential(const Call& call) {
  Values values = call.inputs();
  for (const Layer& layer : call.layer.children) values = call.apply(layer, only_inputs(std::move(values)));
  return values;
}

// A mask that the call names replaces those that came with the inputs.
void take_given_masks(Arguments& arguments) {
  const auto given = arguments.named.find("mask");
  if (given == arguments.named.end() || given->second.values.empty() || arguments.positional.empty()) return;
  const Argument& masks = given->second;
  Values& inputs = arguments.positional.front().values;
  const bool is_list = masks.literal.kind == Json::array && !is_triple(masks.literal);
  std::size_t next = 0;
  for (std::size_t i = 0; i < inputs.size() && next < masks.values.size(); ++i)
    if (!is_list || (i < masks.literal.items.size() && masks.literal.items[i]))
      inputs[i].mask = masks.values[next++].tensor;
}

}  // namespace

Values lower(Lowering& lowering, const Layer& layer, Arguments arguments, Scope scope) {
  graph::Allowance::spend_operations(1 + std::ssize(layer.children) +
                                     size_of(layer.config) / kValuesPerOperation);
  take_given_masks(arguments);
  scope.trainable &= layer.trainable;
  // Keras 3 overrides this argument while training.
  if (const auto training = arguments.named.find("training");
      training != arguments.named.end() && !lowering.dialect.keras3())
    scope.inference |= !training->second.literal.flag_or(true);
  const Call call{lowering, layer, std::move(arguments), scope};
  if (layer.is_model()) return call["output_layers"] ? FunctionalModel(call).run() : lower_sequential(call);
  try {
    Values results = layer.rule->lower(call);
    if (const Json& regulariser = call["activity_regularizer"])
      for (const Value& result : results)
        lowering.penalties.push_back({penalty(regulariser, result.tensor), result.tensor});
    return results;
  } catch (const graph::PastLimit&) {
    throw;
  } catch (const InputError& error) {
    if (!layer.children.empty()) throw;
    refuse("layer '{}' ({}): {}", layer.path, layer.type, error.what());
  }
}

std::vector<std::string> endpoint_names(const Json& endpoints) {
  std::vector<std::string> names;
  for (const Reference& reference : references_in(endpoints)) names.push_back(reference.layer);
  return names;
}

}  // namespace lossland::io::keras
