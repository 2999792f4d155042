#include "io/models/onnx/inputs.hpp"

#include <algorithm>

#include "io/models/onnx/tracer.hpp"
#include "io/names.hpp"

namespace lossland::io::onnx {
namespace {

constexpr std::size_t kMaxInputs = 1024;

using Dimensions = std::vector<Dimension>;

Shape extents_of(const Dimensions& dimensions) {
  Shape shape;
  for (const Dimension& dimension : dimensions) shape.push_back(dimension.extent);
  return shape;
}

bool names_the_batch(const Dimension& dimension) {
  return lowercase(dimension.name).find("batch") != std::string::npos;
}

// Token ids that the file declares as floats, as Keras does: they are only cast to integers and compared.
bool holds_ids(const std::string& name, const std::vector<const Operation*>& operations) {
  bool cast = false;
  for (const Operation* operation : operations) {
    if (std::ranges::count(operation->inputs, name) == 0) continue;
    if (operation->type == "Equal" || operation->type == "Shape") continue;
    const auto to = operation->attributes.find("to");
    if (operation->type != "Cast" || to == operation->attributes.end() || to->second.integers.empty() ||
        kind_of(to->second.integers.front()) != Kind::integer)
      return false;
    cast = true;
  }
  return cast;
}

// Fills the open extents of `declared`, passing over those of its axes of length 1 that `given` lacks.
std::optional<Shape> matched(Shape declared, const Shape& given) {
  Index surplus = std::ssize(declared) - std::ssize(given);
  if (surplus < 0) return std::nullopt;
  // An image without a channel axis has one channel.
  if (surplus > std::ranges::count(declared, 1) && declared.front() == 0) declared.front() = 1;
  auto next = given.begin();
  for (Index& extent : declared) {
    if (extent == 1 && surplus > 0) {
      --surplus;
    } else if (next != given.end() && (extent == 0 || extent == *next)) {
      extent = *next++;
    } else {
      return std::nullopt;
    }
  }
  return next == given.end() ? std::optional(declared) : std::nullopt;
}

// The data may differ from the model in axes of length 1 and in the place of the channels.
Shape fitted(const Shape& declared, const Shape& given, const std::string& name) {
  Shape squeezed = given;
  std::erase(squeezed, 1);
  // A grey image may be repeated in three channels.
  const Shape coloured = given.size() == 3 && given[2] == 1 ? Shape{given[0], given[1], 3} : given;
  for (const Shape& shape : {given, squeezed, coloured}) {
    if (const auto found = matched(declared, shape)) return *found;
    if (shape.size() < 2) continue;
    for (const auto first : {shape.end() - 1, shape.begin() + 1}) {
      Shape turned(shape.size());
      std::rotate_copy(shape.begin(), first, shape.end(), turned.begin());
      if (const auto found = matched(declared, turned)) return *found;
    }
  }
  std::string pattern;
  for (const Index extent : declared)
    pattern += (pattern.empty() ? "" : " x ") + (extent == 0 ? "any" : std::to_string(extent));
  refuse("the input '{}' takes samples of shape {}, but the data's have shape {}", name, pattern,
         to_string(given));
}

std::vector<std::size_t> needed_inputs(const Body& graph, const std::string& output,
                                       const std::vector<const Operation*>& operations) {
  Names reads{output};
  for (const Operation* operation : operations) list_reads(*operation, reads);
  std::ranges::sort(reads);
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < graph.inputs.size(); ++place)
    if (std::ranges::binary_search(reads, graph.inputs[place].name)) places.push_back(place);
  if (places.empty()) refuse("the output '{}' does not depend on any input", output);
  if (places.size() > kMaxInputs) refuse("the graph is past the limit of {} inputs", kMaxInputs);
  return places;
}

const Shape* shape_in_data(const SampleShapes& data, const std::string& name, bool is_only_input) {
  if (const auto found = data.find(name); found != data.end()) return &found->second;
  return is_only_input && data.size() == 1 ? &data.begin()->second : nullptr;
}

}  // namespace

InputPlan plan_inputs(const File& file, const std::string& output, const SampleShapes& data,
                      Index batch_axis) {
  const std::vector<const Operation*> operations = running_order(file.graph, {output});
  const std::vector<std::size_t> places = needed_inputs(file.graph, output, operations);
  InputPlan plan;
  for (const std::size_t place : places) {
    const Input& input = file.graph.inputs[place];
    if (!input.kind)
      refuse("the input '{}' is not a tensor of real numbers, integers or booleans", input.name);
    const Shape* const given = shape_in_data(data, input.name, places.size() == 1);
    if (!input.shape && given == nullptr)
      refuse("the file gives no shape for the input '{}'; give data with --data", input.name);
    const Dimensions dimensions = input.shape ? *input.shape : Dimensions(given->size() + 1);
    const bool ids = input.kind == Kind::real && holds_ids(input.name, operations);
    PlannedInput& planned = plan.inputs.emplace_back(
        PlannedInput{place, input.name, ids ? Kind::integer : *input.kind, extents_of(dimensions)});
    Shape& shape = planned.shape;

    Index batch = 1;
    if (!shape.empty() && (given == nullptr || *given != shape || shape.front() == 1)) {
      const auto named = std::ranges::find_if(dimensions, names_the_batch);
      planned.batch_axis = named != dimensions.end() ? named - dimensions.begin()
                           : shape.size() > 2        ? batch_axis
                                                     : 0;
      batch = shape[*planned.batch_axis];
      shape.erase(shape.begin() + *planned.batch_axis);
    }
    if (batch != 0 && plan.batch != 0 && batch != plan.batch)
      refuse(
          "the inputs '{}' and '{}' differ in their number of samples ({} and {}). Each input needs a batch "
          "axis, and weights must be stored in the file (export_params=True)",
          plan.inputs.front().name, input.name, plan.batch, batch);
    if (batch != 0) plan.batch = batch;
    if (given != nullptr && std::ranges::count(shape, 0) > 0) shape = fitted(shape, *given, input.name);
  }
  return plan;
}

}  // namespace lossland::io::onnx
