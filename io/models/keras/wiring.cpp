// Follows the connections between the layers of a functional model.
#include <algorithm>
#include <utility>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

constexpr const char* kConstant = "_CONSTANT_VALUE";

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

class FunctionalModel {
 public:
  explicit FunctionalModel(const Call& call) : call_(call) {
    for (const Layer& layer : call.layer.children) {
      spend_on_description(layer.calls);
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
    const std::vector<Reference> outputs = output_references();
    if (outputs.empty()) refuse("model '{}' has no outputs", call_.layer.name);
    for (Step* step : running_order(outputs)) take(*step);
    Values values;
    for (const Reference& reference : outputs) values.push_back(value_of(reference));
    return values;
  }

 private:
  using Key = std::pair<std::string, Index>;

  struct Step {
    const Layer* layer;
    Index number;
    Arguments arguments;
    // The steps that compute its arguments.
    std::vector<Step*> parents;
    bool visited = false;
    // The longest way from here to an output; -1 until running_order() meets the step.
    Index depth = -1;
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

  // The steps that the outputs need, each after its parents.
  std::vector<Step*> depth_first(const std::vector<Reference>& outputs) {
    std::map<Key, Step*> by_key;
    for (Step& step : steps_) by_key[{step.layer->name, step.number}] = &step;
    const auto link = [&](Step& step, const std::vector<Reference>& references) {
      for (const Reference& reference : references)
        if (const auto found = by_key.find(key_of(reference)); found != by_key.end())
          step.parents.push_back(found->second);
    };
    for (Step& step : steps_)
      for_each_argument(step.arguments,
                        [&](const Argument& given) { link(step, references_in(given.literal)); });
    Step end{};
    link(end, outputs);

    std::vector<Step*> finished;
    std::vector<std::pair<Step*, std::size_t>> open = {{&end, 0}};
    while (!open.empty()) {
      auto& [step, next] = open.back();
      if (next == step->parents.size()) {
        if (step != &end) finished.push_back(step);
        open.pop_back();
      } else if (Step* parent = step->parents[next++]; !std::exchange(parent->visited, true)) {
        open.emplace_back(parent, 0);
      }
    }
    return finished;
  }

  // Layers change masks and the training mode for those that run later, so the order must be exactly Keras's:
  // the deepest step first, and steps of equal depth as a walk back from the outputs meets them.
  std::vector<Step*> running_order(const std::vector<Reference>& outputs) {
    std::vector<Step*> order;
    const auto deepen = [&](Step* step, Index depth) {
      if (step->depth < 0) order.push_back(step);
      return step->depth = std::max(step->depth, depth);
    };
    std::map<const Layer*, Index> layer_depths;
    const std::vector<Step*> steps = depth_first(outputs);
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      Index& depth = layer_depths[(*step)->layer];
      depth = deepen(*step, depth);
      for (Step* parent : (*step)->parents) deepen(parent, depth + 1);
    }
    std::ranges::stable_sort(order, std::greater{}, &Step::depth);
    return order;
  }

  void take(Step& step) {
    for_each_argument(step.arguments, [&](Argument& argument) {
      for (const Reference& reference : references_in(argument.literal))
        argument.values.push_back(value_of(reference));
    });
    results_[{step.layer->name, step.number}] = call_.apply(*step.layer, std::move(step.arguments));
  }

  std::vector<Reference> output_references() const {
    std::vector<Reference> references = references_in(call_["output_layers"]);
    for (Reference& reference : references) {
      // Keras 3 counts a functional model's calls from 1 here, and only here.
      const auto layer = layers_.find(reference.layer);
      if (call_.dialect().keras3() && layer != layers_.end() && layer->second->config["output_layers"])
        reference.call = std::max<Index>(reference.call - 1, 0);
    }
    return references;
  }

  const Call& call_;
  std::map<std::string, const Layer*> layers_;
  std::vector<Step> steps_;
  std::map<std::string, Index> first_calls_;
  std::map<Key, Values> results_;
};

}  // namespace

Values lower_functional(const Call& call) { return FunctionalModel(call).run(); }

std::vector<std::string> endpoint_names(const Json& endpoints) {
  std::vector<std::string> names;
  for (const Reference& reference : references_in(endpoints)) names.push_back(reference.layer);
  return names;
}

}  // namespace lossland::io::keras
