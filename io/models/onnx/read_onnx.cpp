#include "io/models/onnx/read_onnx.hpp"

#include <algorithm>
#include <cmath>

#include "io/models/onnx/buffers.hpp"
#include "io/models/onnx/inputs.hpp"
#include "io/models/onnx/one_sample.hpp"
#include "io/models/onnx/parameters.hpp"
#include "io/models/onnx/tracer.hpp"
#include "io/names.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/network_landscape.hpp"

namespace lossland::io::onnx {
namespace {

// For open extents, when there is no data.
constexpr std::array<Index, 9> kUsualExtents = {32, 224, 28, 16, 8, 64, 128, 256, 1};

std::string chosen_output(const Body& graph, const std::string& name) {
  if (graph.outputs.empty()) refuse("the graph has no output; the file is damaged");
  if (name.empty()) return graph.outputs.front();
  if (std::ranges::count(graph.outputs, name) == 0)
    refuse("there is no output '{}'; --output takes one of {}", name, list_names(graph.outputs));
  return name;
}

// At a batch of 1, nothing shows where the output has its samples, except that the axis has length 1.
Tensor without_unit_axis(Tensor output, Index usual) {
  Shape shape = output.shape();
  for (const Index axis : {usual, Index{0}, Index{1}}) {
    const bool holds_classes = axis > 0 && axis + 1 == output.rank();
    if (axis >= output.rank() || shape[axis] != 1 || holds_classes) continue;
    shape.erase(shape.begin() + axis);
    break;
  }
  return reshape(output, shape);
}

Model traced(const File& file, const std::string& output, const InputPlan& plan, Index batch) {
  Tracer tracer(file, batch);
  Values values(file.graph.inputs.size());
  std::vector<ModelInput> inputs;
  std::vector<std::optional<Index>> batch_axes;
  for (const PlannedInput& input : plan.inputs) {
    Shape shape = input.shape;
    if (input.batch_axis) shape.insert(shape.begin() + *input.batch_axis, batch);
    values[input.place] = {tracer.graph().sample_input(shape), input.kind};
    inputs.push_back({input.name, values[input.place].tensor.id, input.kind != Kind::real});
    batch_axes.push_back(input.batch_axis);
  }
  Tensor result = tracer.trace(values, output).tensor;
  if (!result || !result.per_sample())
    refuse("the output '{}' is not a tensor computed from the inputs' values; choose another with --output",
           output);
  if (batch == 1 && batch_axes.front()) result = without_unit_axis(result, *batch_axes.front());

  Model model = tracer.model();
  model.inputs = inputs;
  model.output = result.id;
  try {
    return for_one_sample(model, batch, batch_axes);
  } catch (const MixesSamples& mixing) {
    const Operation* const origin = tracer.origin_of(mixing.node);
    const bool recurs =
        origin != nullptr && (origin->type == "RNN" || origin->type == "GRU" || origin->type == "LSTM");
    throw TraceError(
        recurs ? TraceError::mixing_in_recurrence : TraceError::mixing,
        fmt::format(
            "{} mixes samples: one sample's result depends on the others in its batch, or on its place "
            "there. Export a model that treats each sample alone, with samples on axis 0 of each input "
            "or on an axis named 'batch'",
            tracer.describe(mixing.node)));
  }
}

bool have_same_nodes(const graph::Graph& a, const graph::Graph& b) {
  const auto fields = [](const graph::Node& x) {
    return std::tie(x.op, x.operands, x.shape, x.scalars, x.axis, x.map, x.contraction);
  };
  bool same = a.size() == b.size();
  for (graph::NodeId id = 0; same && id < a.size(); ++id)
    same =
        fields(a[id]) == fields(b[id]) && std::ranges::equal(a[id].constant.bytes(), b[id].constant.bytes());
  return same;
}

// The outputs for a few made-up samples. The parameters are moved, since a layer of zeros would hide all
// else.
std::vector<double> trial_outputs(Model model) {
  constexpr Index kSamples = 4;
  Random random(0, "trial");
  for (ModelTensor& tensor : model.tensors) {
    if (tensor.kind != TensorKind::parameter) continue;
    std::vector<double> values = tensor.values.to_doubles();
    for (double& value : values) value += 0.01 * random.uniform();
    tensor.values = {tensor.values.shape(), std::move(values)};
  }
  std::vector<Array> inputs;
  for (const ModelInput& input : model.inputs) {
    Shape shape = (*model.graph)[input.node].shape;
    shape.insert(shape.begin(), kSamples);
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = input.integer ? std::round(random.uniform()) : random.uniform();
    inputs.emplace_back(shape, std::move(values));
  }
  return predict(model, inputs, Precision::float64).to_doubles();
}

// Graphs that differ may still compute the same, for instance where they look up each sample's own rows.
bool compute_alike(const Model& a, const Model& b) {
  const auto is_close = [](double x, double y) { return !(std::abs(x - y) > 1e-9 * (1 + std::abs(x))); };
  return have_same_nodes(*a.graph, *b.graph) ||
         std::ranges::equal(trial_outputs(a), trial_outputs(b), is_close);
}

// Two samples are enough to see whether they meet, and a third shows whether their number matters. Some files
// declare an open batch but run on only one size.
Model traced(const File& file, const std::string& output, const InputPlan& plan) {
  if (plan.batch > 0) return traced(file, output, plan, plan.batch);
  const auto if_it_fits = [&](Index batch) -> std::optional<Model> {
    try {
      return traced(file, output, plan, batch);
    } catch (const TraceError& error) {
      if (error.cause != TraceError::misfit) throw;
      return std::nullopt;
    }
  };
  const std::optional<Model> of_two = if_it_fits(2);
  if (!of_two) return traced(file, output, plan, 1);
  if (const std::optional<Model> of_three = if_it_fits(3); of_three && !compute_alike(*of_two, *of_three))
    refuse(
        "a sample's output depends on the batch size, as in x / x.size(0). Export the model with a fixed "
        "batch size, the one that it was trained with");
  return *of_two;
}

Model traced_at_usual_extents(const File& file, const std::string& output, const InputPlan& plan,
                              Names& notes) {
  Names open;
  for (const PlannedInput& input : plan.inputs)
    if (std::ranges::count(input.shape, 0) > 0) open.push_back(input.name);
  if (open.empty()) return traced(file, output, plan);

  std::string first_error;
  for (const Index extent : kUsualExtents) {
    InputPlan guess = plan;
    for (PlannedInput& input : guess.inputs) std::ranges::replace(input.shape, 0, extent);
    try {
      Model model = traced(file, output, guess);
      notes.push_back(
          fmt::format("The file leaves sizes of {} open, and {} was assumed. With --data they come "
                      "from the data.",
                      list_names(open), extent));
      return model;
    } catch (const TraceError& error) {
      if (error.cause != TraceError::misfit) throw;
      if (first_error.empty()) first_error = error.what();
    }
  }
  refuse("the file leaves sizes of {} open; give data that has them with --data (with {}: {})",
         list_names(open), kUsualExtents.front(), first_error);
}

Model imported(const File& file, const std::string& output, const SampleShapes& data, Names& notes) {
  refuse_unsupported(file, output, false);
  const auto with_batch_axis = [&](Index axis) {
    return traced_at_usual_extents(file, output, plan_inputs(file, output, data, axis), notes);
  };
  try {
    return with_batch_axis(0);
  } catch (const TraceError& error) {
    if (error.cause == TraceError::unsupported) refuse_unsupported(file, output, true);
    if (error.cause != TraceError::mixing_in_recurrence) throw;
    // PyTorch's recurrent layers take (steps, samples, features) by default.
    try {
      Model model = with_batch_axis(1);
      notes.emplace_back("A recurrent layer runs along axis 0 of the input, so axis 1 counts the samples.");
      return model;
    } catch (const InputError&) {
      throw error;
    }
  }
}

}  // namespace
}  // namespace lossland::io::onnx

namespace lossland::io {

Model read_onnx(const std::filesystem::path& path, const std::string& output_name,
                const SampleShapes& sample_shapes, std::vector<std::string>* notes,
                std::vector<std::string>* unclear, const GivenTensors& given) {
  onnx::File file = onnx::read_file(path, given);
  onnx::gather_dropouts(file.graph);
  onnx::drop_added_biases(file);
  try {
    onnx::Names found = onnx::export_notes(file);
    Model model = onnx::imported(file, onnx::chosen_output(file.graph, output_name), sample_shapes, found);
    onnx::settle_tensors(model);
    const onnx::Names undecided = onnx::freeze_buffers(file, model);
    if (unclear != nullptr) *unclear = undecided;
    if (notes != nullptr) notes->insert(notes->end(), found.begin(), found.end());
    return model;
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

}  // namespace lossland::io
