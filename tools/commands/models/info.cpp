#include <fmt/core.h>

#include <map>

#include "io/models/model_file.hpp"
#include "io/names.hpp"
#include "tools/commands/command.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr const char* kRoleNames[] = {"weight", "bias", "normalization"};

std::string joined(const Vector& values) {
  std::vector<std::string> texts;
  for (const double value : values) texts.push_back(fmt::format("{:.6g}", value));
  return join(texts, ",");
}

// The parameters go under "tensors", and whatever else the model holds under "fixed_tensors".
void add_tensors(const Problem& problem, const std::vector<ModelTensor>& all, Outcome& outcome) {
  std::map<std::string, const Parameter*> parameters;
  for (const Parameter& tensor : problem.layout().tensors()) parameters[tensor.name] = &tensor;
  std::vector<std::vector<std::string>> rows = {{"tensor", "shape", "size", "kind", "filters", "norm"}};
  Report::List varied;
  Report::List fixed;
  for (const ModelTensor& tensor : all) {
    const double size = norm(tensor.values.to_doubles());
    Report entry;
    entry.set("name", tensor.name)
        .set("shape", tensor.values.shape())
        .set("size", tensor.values.size())
        .set("norm", size);
    std::string kind = tensor.kind == TensorKind::parameter ? "fixed by --only"
                                                            : kTensorKindNames[static_cast<int>(tensor.kind)];
    std::string filters;
    if (const auto found = parameters.find(tensor.name); found != parameters.end()) {
      kind = kRoleNames[static_cast<int>(found->second->role)];
      filters = format_count(found->second->filter_count());
      varied.push_back(entry.set("role", kind).set("filters", found->second->filter_count()));
    } else {
      fixed.push_back(entry.set("kind", kind));
    }
    rows.push_back({tensor.name, to_string(tensor.values.shape()), format_count(tensor.values.size()), kind,
                    filters, fmt::format("{:.4g}", size)});
  }
  outcome.report.set("tensors", varied).set("fixed_tensors", fixed);
  outcome.summary += format_table(rows);
}

void add_interface(const Model& model, Outcome& outcome) {
  Report::List inputs;
  for (const ModelInput& input : model.inputs) {
    const Shape& shape = (*model.graph)[input.node].shape;
    inputs.push_back(Report().set("name", input.name).set("shape", shape).set("integer", input.integer));
    outcome.summary += fmt::format("Input{}: {}{}\n", input.name.empty() ? "" : " " + input.name,
                                   to_string(shape), input.integer ? ", integers" : "");
  }
  const Shape& output = (*model.graph)[model.output].shape;
  const auto loss = model.loss ? std::optional(kLossNames[static_cast<int>(*model.loss)]) : std::nullopt;
  const Preprocessing& preprocessing = model.preprocessing;
  outcome.report.set("inputs", inputs).set("output_shape", output).set("loss_function", loss);
  outcome.report.set("regularisers", model.regularisers.size()).set("class_names", model.class_names);
  outcome.report.set("scale", preprocessing.scale)
      .set("mean", preprocessing.mean)
      .set("std", preprocessing.std);

  outcome.summary +=
      fmt::format("Output: {}\nLoss: {}", to_string(output), loss.value_or("chosen by the targets"));
  if (!model.regularisers.empty())
    outcome.summary += fmt::format(", regularisers: {}", model.regularisers.size());
  outcome.summary += "\nPreprocessing: scale " +
                     (preprocessing.scale ? joined({*preprocessing.scale}) : "1/255 for uint8 data, else 1");
  if (!preprocessing.mean.empty()) outcome.summary += ", mean " + joined(preprocessing.mean);
  if (!preprocessing.std.empty()) outcome.summary += ", std " + joined(preprocessing.std);
  outcome.report.set("headings", model.headings);
  if (!model.headings.empty()) outcome.summary += "\nColumns: " + list_names(model.headings);
  outcome.summary += model.class_names.empty() ? "\n" : "\nClasses: " + join(model.class_names, ", ") + "\n";
}

Outcome info(const Context& context) {
  const Problem& problem = context.problem();
  Outcome outcome;
  outcome.report.set("parameters", problem.layout().size());
  if (problem.is_network()) {
    const Model model = problem.model();
    if (model.graph) add_interface(model, outcome);
    add_tensors(problem, model.tensors, outcome);
  } else {
    std::vector<ModelTensor> variables;
    for (const Parameter& tensor : problem.layout().tensors()) {
      const auto first = problem.point().begin() + tensor.offset;
      variables.push_back({tensor.name, Array(tensor.shape, Vector(first, first + tensor.size()))});
    }
    add_tensors(problem, variables, outcome);
  }
  outcome.report.set("notes", problem.origin().notes);
  return outcome;
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .purpose = "what a model holds",
          .description =
              "Lists a model's inputs, loss and tensors, under the names that --only and --weights use.\n\n"
              "  lossland info model.onnx",
          .takes = Takes::model,
          .writes = Writes::report_if_asked,
          .on_manifolds = true,
          .run = info};
}

}  // namespace lossland
