#include "io/models/keras/model_inputs.hpp"

#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

std::optional<Shape> sample_shape(const Json& batch_shape) {
  if (batch_shape.items.empty()) return std::nullopt;
  Shape shape;
  for (auto extent = batch_shape.items.begin() + 1; extent != batch_shape.items.end(); ++extent)
    shape.push_back(extent->integer_or(-1));
  return shape;
}

DeclaredInput input_of(const Layer& layer) {
  const Json& config = layer.config;
  const std::string& type = config["dtype"].text;
  if (type == "string")
    refuse("its input '{}' is text; give lossland the model from the token ids on", layer.name);
  return {layer.type == "InputLayer" ? layer.name : "input",
          sample_shape(config["batch_shape"] ? config["batch_shape"] : config["batch_input_shape"]),
          type.starts_with("int") || type == "bool"};
}

bool fits(const Shape& declared, const Shape& sample) {
  return std::equal(declared.begin(), declared.end(), sample.begin(), sample.end(),
                    [](Index extent, Index given) { return extent < 0 || extent == given; });
}

}  // namespace

std::vector<DeclaredInput> declared_inputs(const Layer& model, const SavedFile& file) {
  if (model.config["input_layers"]) {
    std::map<std::string, const Layer*> layers;
    for (const Layer& layer : model.children) layers[layer.name] = &layer;
    std::vector<DeclaredInput> inputs;
    for (const std::string& name : endpoint_names(model.config["input_layers"])) {
      if (!layers.contains(name)) refuse("it is damaged: its input '{}' is no layer", name);
      inputs.push_back(input_of(*layers.at(name)));
    }
    if (inputs.empty()) refuse("model '{}' has no inputs", model.name);
    return inputs;
  }
  if (model.children.empty()) refuse("model '{}' has no layers", model.name);
  const Layer& first = model.children.front();
  DeclaredInput input = first.is_model() ? declared_inputs(first, file).at(0) : input_of(first);
  if (!input.shape) input.shape = sample_shape(model.config["build_input_shape"]);
  if (!input.shape) input.shape = sample_shape(file.model["build_config"]["input_shape"]);
  return {input};
}

std::optional<Shape> shape_for_data(const DeclaredInput& input, const std::map<std::string, Shape>& samples) {
  if (input.shape && std::count(input.shape->begin(), input.shape->end(), -1) == 0) return input.shape;
  if (samples.empty()) return std::nullopt;
  const auto named = samples.size() == 1 ? samples.begin() : samples.find(input.name);
  if (named == samples.end())
    refuse("the data has no input '{}'; store it as /inputs/{}", input.name, input.name);
  const Shape& sample = named->second;
  if (!input.shape) return sample;

  // As it is; with a channel axis added or dropped; with the channels at the other end.
  std::vector<Shape> candidates(5, sample);
  candidates[1].push_back(1);
  candidates[2].insert(candidates[2].begin(), 1);
  if (!sample.empty()) {
    std::rotate(candidates[3].begin(), candidates[3].begin() + 1, candidates[3].end());
    std::rotate(candidates[4].begin(), candidates[4].end() - 1, candidates[4].end());
    if (sample.back() == 1) candidates.emplace_back(sample.begin(), sample.end() - 1);
  }
  // A grey image is repeated for a model that takes colour.
  if (sample.size() == 3 && sample.back() == 1) {
    candidates.push_back({sample[0], sample[1], 3});
    candidates.push_back({3, sample[0], sample[1]});
  }
  // Flat samples can fill one open extent.
  Shape shape = *input.shape;
  if (sample.size() == 1 && std::count(shape.begin(), shape.end(), -1) == 1) {
    Index& open = *std::find(shape.begin(), shape.end(), -1) = 1;
    open = sample.front() / std::max<Index>(element_count(shape), 1);
    if (element_count(shape) == sample.front()) candidates.push_back(shape);
  }
  for (const Shape& candidate : candidates)
    if (fits(*input.shape, candidate)) return candidate;
  refuse("its input '{}' has shape {} (-1 is any size), but the data's samples have shape {}", input.name,
         to_string(*input.shape), to_string(sample));
}

}  // namespace lossland::io::keras
