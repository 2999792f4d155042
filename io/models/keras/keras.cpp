#include "io/models/keras/keras.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "io/models/keras/model_inputs.hpp"
#include "io/models/keras/objective.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"

namespace lossland::io {
namespace keras {
namespace {

// Tried in turn for open extents when there is no data.
constexpr std::array<Index, 4> kUsualExtents = {32, 28, 224, 299};

std::vector<std::string> output_names(const Layer& model, std::size_t count) {
  std::vector<std::string> names = endpoint_names(model.config["output_layers"]);
  // Outputs given as a dictionary are known by its keys.
  if (const Json& outputs = model.config["output_layers"];
      outputs.kind == Json::object && outputs.items.size() == count) {
    for (std::size_t i = 0; i < count; ++i) names[i] = outputs.items[i].key;
    std::sort(names.begin(), names.end());
  }
  names.resize(count, model.children.back().name);
  return names;
}

Index chosen_output(const std::vector<std::string>& names, const std::string& asked) {
  if (asked.empty()) return 0;
  if (const Index place = find_name(names, asked); place >= 0) return place;
  for (Index place = 0; place < std::ssize(names); ++place)
    if (asked == std::to_string(place)) return place;
  refuse("it has no output '{}'; --output may be {}, or their number from 0", asked, list_names(names));
}

// The penalties of the layers that `output` needs, or of all layers if it is the only output.
std::vector<graph::NodeId> regularisers_for(const Lowering& lowering, const Value& output, bool is_only) {
  std::vector<bool> is_needed(lowering.calls.size(), is_only), counts(lowering.penalties.size());
  if (output.source >= 0) is_needed[output.source] = true;
  for (Index place = std::ssize(lowering.calls) - 1; place >= 0; --place) {
    if (!is_needed[place]) continue;
    const CallRecord& call = lowering.calls[place];
    for (const Index source : call.sources) is_needed[source] = true;
    for (std::size_t i = call.first_penalty; i < call.end_penalty; ++i) counts[i] = true;
  }
  std::vector<graph::NodeId> regularisers;
  std::set<const Weight*> counted;
  for (std::size_t i = 0; i < counts.size(); ++i)
    if (const Penalty& penalty = lowering.penalties[i];
        counts[i] && (penalty.weight == nullptr || counted.insert(penalty.weight).second))
      regularisers.push_back(penalty.value.id);
  return regularisers;
}

// Keeps the inputs and tensors that the output and the regularisers need.
Model assemble(const Lowering& lowering, const Layer& tree, std::vector<ModelInput> inputs, Tensor output,
               std::vector<graph::NodeId> regularisers) {
  const graph::Graph& graph = *lowering.graph;
  Model model{.graph = lowering.graph, .output = output.id, .regularisers = std::move(regularisers)};
  std::vector<graph::NodeId> results = model.regularisers;
  results.push_back(output.id);
  const std::vector<bool> needed = graph.needed_by(results);
  const std::vector<bool> holds_ids = graph.needed_by(lowering.indices);
  for (ModelInput& input : inputs) {
    input.integer |= holds_ids[input.node];
    if (needed[input.node]) model.inputs.push_back(std::move(input));
  }
  if (model.inputs.empty()) refuse("its output depends on no input");
  for (const Weight* weight : all_weights(tree))
    if (const auto used = lowering.tensors.find(weight);
        used != lowering.tensors.end() && needed[used->second.node])
      model.tensors.push_back(used->second);
  return model;
}

// The loss is a mean over samples, but some versions of Keras add to it the activity regularisers of a whole
// batch.
void sum_activity_over_batch(const Lowering& lowering, Model& model, Index batch_size) {
  const Dialect& dialect = lowering.dialect;
  if (dialect.keras3() ? dialect.version >= Version{3, 14} : !dialect.standalone()) return;
  for (graph::NodeId& id : model.regularisers) {
    const Tensor regulariser = lowering.graph->tensor(id);
    if (!regulariser.per_sample()) continue;
    if (batch_size == 0)
      refuse(
          "Keras {} sums activity regularisers over a batch, and the file does not record its size. Give "
          "--fit-batch-size with the batch_size of fit(), which is 32 by default",
          dialect.name);
    id = (regulariser * static_cast<double>(batch_size)).id;
  }
}

Model build(const SavedFile& file, const Layer& tree, const KerasOptions& options, Index usual_extent) {
  const graph::Allowance allowance;
  Lowering lowering{file.dialect};
  std::vector<ModelInput> inputs;
  Values values;
  for (const DeclaredInput& input : declared_inputs(tree, file)) {
    std::optional<Shape> shape = shape_for_data(input, options.sample_shapes);
    if (!shape) {
      if (!input.shape) refuse("it does not record the shape of its input; give --data");
      shape = input.shape;
      std::replace(shape->begin(), shape->end(), Index{-1}, usual_extent);
      lowering.note(fmt::format("the size of '{}' is open; without data it is taken as {}", input.name,
                                to_string(*shape)));
    }
    const Tensor x = lowering.graph->sample_input(*shape);
    inputs.push_back({input.name, x.id, input.integer});
    shape->insert(shape->begin(), 1);
    values.push_back({.tensor = reshape(x, *shape), .object = std::ssize(lowering.masks)});
    lowering.masks.emplace_back();
  }
  const Values outputs = lower(lowering, tree, only_inputs(std::move(values)));
  const std::vector<std::string> names = output_names(tree, outputs.size());
  if (options.output.empty()) require_one_loss(file.training, names);
  const Index place = chosen_output(names, options.output);
  const DeclaredLoss loss =
      read_loss(lowering, file.training, outputs[place], names, place, options.loss_is_given);

  const Shape& batched = outputs[place].tensor.shape();
  if (batched.empty()) refuse("its output has no batch axis");
  Model model =
      assemble(lowering, tree, std::move(inputs), reshape(loss.output, {batched.begin() + 1, batched.end()}),
               regularisers_for(lowering, outputs[place], outputs.size() == 1));
  model.loss = loss.kind;
  sum_activity_over_batch(lowering, model, options.fit_batch_size);
  if (options.notes != nullptr)
    options.notes->insert(options.notes->end(), lowering.notes.begin(), lowering.notes.end());
  return model;
}

// Runs `read`, and puts the file's name before whatever it refuses.
template <class Read>
auto about(const SavedFile& file, Read read) {
  try {
    return read();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(file.name) != std::string_view::npos) throw;
    refuse("{}: {}", file.name, error.what());
  }
}

Layer read_model(const SavedFile& architecture, const SavedFile& weights) {
  Layer tree = about(architecture, [&] { return read_layer_tree(architecture); });
  const auto bind = [&](const SavedFile& file) {
    about(file, [&] { bind_weights(tree, architecture.dialect, file); });
  };
  // Only the model's own file decides which layers are shared.
  const bool may_share = has_repeated_layers(tree);
  if (may_share) {
    bind(architecture);
    about(architecture, [&] { tie_shared_layers(tree, architecture); });
  }
  if (!may_share || weights.name != architecture.name) bind(weights);
  return tree;
}

std::vector<std::string> names_in(const Rules& rules) {
  std::vector<std::string> names;
  for (const auto& entry : rules) names.push_back(entry.first);
  return names;
}

}  // namespace
}  // namespace keras

Model load_keras(const Path& path, const KerasOptions& options) {
  const keras::SavedFile file = keras::open_saved_file(path);
  const keras::Layer tree = keras::read_model(file, file);
  return keras::about(file, [&] {
    const auto inputs = keras::declared_inputs(tree, file);
    const bool guesses = std::any_of(inputs.begin(), inputs.end(), [&](const keras::DeclaredInput& input) {
      return !keras::shape_for_data(input, options.sample_shapes);
    });
    for (std::size_t attempt = 0;; ++attempt) {
      try {
        return keras::build(file, tree, options, keras::kUsualExtents[attempt]);
      } catch (const graph::PastLimit&) {
        throw;
      } catch (const InputError&) {
        if (!guesses || attempt + 1 == keras::kUsualExtents.size()) throw;
      }
    }
  });
}

std::vector<NamedArray> read_keras_weights(const Path& path, const Path& architecture) {
  const keras::SavedFile file = keras::open_saved_file(path);
  const keras::Layer tree =
      keras::read_model(path == architecture ? file : keras::open_saved_file(architecture), file);
  std::vector<NamedArray> weights;
  for (const keras::Weight* weight : keras::all_weights(tree))
    if (weight->role != "count") weights.push_back({weight->name, weight->values});
  return weights;
}

std::vector<std::string> keras_layers() { return keras::names_in(keras::layer_rules()); }
std::vector<std::string> keras_operations() { return keras::names_in(keras::operation_rules()); }

}  // namespace lossland::io
