#include <fnmatch.h>

#include <set>

#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/objective/data_fitting.hpp"
#include "landscapes/wrappers/manifold.hpp"
#include "tools/problem/problem_parts.hpp"
#include "tools/run/memory_plan.hpp"
#include "tools/run/process_memory.hpp"

namespace lossland {
namespace {

using Parts = Problem::Parts;

std::string text_or_empty(const Settings& settings, std::string_view name) {
  return settings.has(name) ? settings.text(name) : "";
}

void refuse_given(const Settings& settings, std::initializer_list<std::string_view> names,
                  std::string_view reason) {
  for (const std::string_view name : names) {
    if (settings.given(name)) refuse("--{} {}", name, reason);
  }
}

Precision precision_of(const Settings& settings, Precision usual) {
  return settings.has("precision") ? settings.choice<Precision>("precision") : usual;
}

void load_function(const Settings& settings, const Subject& subject, Parts& parts) {
  if (settings.has("model"))
    refuse("give a model or --function, not both ('{}' was taken for a model)", settings.text("model"));
  refuse_given(settings,
               {"data", "test-data", "weights", "output", "normalization", "activation", "split", "target",
                "resize", "samples", "scale", "mean", "std", "loss", "weight-decay", "only"},
               "applies to networks, not to --function");
  parts.name = settings.text("function");
  if (subject.function) {
    refuse_given(settings, {"at", "coordinates"}, "applies to a formula");
    parts.landscape = subject.function->in_precision(precision_of(settings, subject.function->precision()));
    if (std::ssize(subject.point) != parts.landscape->size())
      refuse("{} has {} variables, not {}", parts.name, parts.landscape->size(), subject.point.size());
    parts.point = std::make_shared<const Vector>(subject.point);
    return;
  }
  const Function function = make_function(parts.name, text_or_empty(settings, "coordinates"));
  parts.landscape = make_function_landscape(function, precision_of(settings, Precision::float64));
  parts.point = std::make_shared<const Vector>(
      function_point(function, settings.has("at") ? settings.numbers("at") : Vector{0}));
}

void load_data(const Settings& settings, const Subject& subject, Parts& parts) {
  const auto list_files = [&](const std::string& source, const std::string& split) {
    for (const Path& file : io::dataset_files(source, split)) note_input(file);
  };
  const std::string source = settings.text("data");
  io::DataOptions& reading = parts.reading;
  reading.split = settings.text("split");
  reading.target = text_or_empty(settings, "target");
  reading.resize = settings.integers("resize");
  // A rank reads only its share, where the format allows that.
  reading.memory = parts.ranks != nullptr && parts.network.batch_norm == BatchNormMode::stored
                       ? 0
                       : std::max<Index>(parts.memory - kProgramBytes, 0) / 4;
  if (subject.data) {
    refuse_given(settings, {"split", "target", "resize"}, "applies to data in files");
    parts.data = *subject.data;
  } else {
    parts.data = io::load_dataset(source, reading);
    list_files(source, reading.split);
  }
  reading.class_names = parts.data.class_names;
  if (reading.headings.empty()) reading.headings = parts.data.headings;

  if (subject.test_data) {
    parts.test_data = subject.test_data;
  } else if (settings.has("test-data")) {
    const std::string test_source = settings.text("test-data");
    io::DataOptions test = reading;
    test.split = io::has_split(test_source, "test") ? "test" : "train";
    parts.test_data = io::load_dataset(test_source, test);
    list_files(test_source, test.split);
  } else if (!subject.data && reading.split != "test" && io::has_split(source, "test")) {
    parts.split_source = source;
    list_files(source, "test");
  }
}

Model load_model_and_data(const Settings& settings, const Subject& subject, Parts& parts) {
  const std::string name = settings.text("model");
  const bool has_data = settings.has("data");
  if (subject.model) {
    refuse_given(settings, {"output", "normalization", "activation"}, "does not apply to a model in memory");
    parts.reading.class_names = subject.model->class_names;
    parts.reading.headings = subject.model->headings;
    if (has_data) load_data(settings, subject, parts);
    parts.name = name;
    return *subject.model;
  }
  if (is_architecture(name) && !std::filesystem::is_regular_file(name)) {
    refuse_given(settings, {"output"}, "applies to model files, not to an architecture");
    if (has_data) load_data(settings, subject, parts);
    parts.name = name;
    parts.fresh = !settings.has("weights");
    const ArchitectureOptions options{text_or_empty(settings, "normalization"),
                                      text_or_empty(settings, "activation"), parts.network.loss};
    parts.draw_architecture = [=, data = parts.data](std::uint64_t seed) {
      ArchitectureOptions seeded = options;
      seeded.seed = seed;
      return make_architecture(name, has_data ? &data : nullptr, seeded);
    };
    return parts.draw_architecture(parts.seed);
  }
  if (!std::filesystem::exists(name))
    refuse("cannot read {}: there is no such file, and the architectures are {}", name, kArchitectureNames);
  refuse_given(settings, {"normalization", "activation"}, "applies to an architecture, not to a model file");
  parts.name = Path(name).filename().string();
  parts.import = {text_or_empty(settings, "output"), settings.has("loss")};
  // Only a lossland model knows its classes and columns, and only the others may need the data's shapes.
  std::optional<Model> model;
  if (model_format(name) == ModelFormat::lossland) {
    model = load_model(name, parts.import);
    parts.reading.class_names = model->class_names;
    parts.reading.headings = model->headings;
  }
  if (has_data) load_data(settings, subject, parts);
  for (const DataInput& input : parts.data.inputs)
    parts.import.sample_shapes[input.name] = input.column->sample_shape();
  return model ? *model : load_model(name, parts.import, &parts.notes);
}

Indices matching_tensors(const Layout& layout, const std::vector<std::string>& patterns) {
  std::vector<std::string> names;
  for (const Parameter& tensor : layout.tensors()) names.push_back(tensor.name);
  std::set<Index> matched;
  for (const std::string& pattern : patterns) {
    bool any = false;
    for (Index i = 0; i < std::ssize(names); ++i) {
      if (names[i] != pattern && fnmatch(pattern.c_str(), names[i].c_str(), 0) != 0) continue;
      matched.insert(i);
      any = true;
    }
    if (!any) {
      refuse("--only '{}' matches no parameter's whole name.{} `lossland info` lists them", pattern,
             suggestion(pattern, names));
    }
  }
  return {matched.begin(), matched.end()};
}

// Classes that are stored as floating-point numbers get mse. A model that was trained with it is nearer to
// targets of 0 and 1 than a constant is, whose error is at most 1/4, and one that gives logits is far off.
void refuse_mse_of_logits(const Parts& parts) {
  constexpr Index kSamples = 256;
  constexpr double kFarOff = 0.5;
  if (parts.whole->task().loss != LossKind::mse || !parts.data.targets || !holds_flags(*parts.data.targets))
    return;
  const LandscapePtr few = parts.whole->on_samples(index_range(std::min(kSamples, parts.whole->samples())));
  if (const double error = few->value(*parts.all_parameters).data_loss; error > kFarOff) {
    refuse(
        "{}: the targets are 0 and 1 as floating-point numbers, which get mse by default, but the outputs of "
        "{} "
        "are far from them (mse {:.3g}), as logits are. Give --loss cross-entropy for one class in each row, "
        "--loss binary-cross-entropy for yes or no, or --loss mse",
        parts.data.source, parts.name, error);
  }
}

void load_network(const Settings& settings, bool needs_data, const Subject& subject, Parts& parts) {
  if (!settings.has("model")) refuse("give a MODEL with --data, or --function");
  refuse_given(settings, {"at", "coordinates"}, "applies to --function, not to a network");
  if (!settings.has("data")) {
    if (needs_data)
      refuse("{} needs --data: a file, a folder, fashion-mnist or spirals", settings.text("model"));
    refuse_given(settings, {"test-data", "split", "target", "resize", "samples", "only"}, "needs --data");
  }
  if (settings.has("loss")) parts.network.loss = settings.choice<LossKind>("loss");
  parts.network.weight_decay = settings.number("weight-decay");
  parts.network.batch_norm = settings.choice<BatchNormMode>("batch-norm");
  parts.network.batch_norm_samples = settings.integer("batch-norm-size");
  parts.network.precision = precision_of(settings, Precision::float32);
  parts.network.memory = parts.memory / 2;
  parts.sample_limit = settings.optional_integer("samples");

  if (subject.engine) {
    refuse_given(settings, {"scale", "mean", "std", "loss"}, "is fixed by the engine of this model");
    parts.engine = subject.engine;
    parts.loss_name = subject.loss_name;
    parts.draw_architecture = subject.draw_fresh;
  }
  Model model = load_model_and_data(settings, subject, parts);
  if (!subject.model && !is_architecture(settings.text("model")))
    parts.import.model_file = settings.text("model");
  if (settings.has("weights"))
    model = with_tensors_from(std::move(model), settings.text("weights"), parts.import);
  if (parts.network.loss) model.loss = parts.network.loss;
  if (settings.has("scale")) model.preprocessing.scale = settings.number("scale");
  if (settings.has("mean")) model.preprocessing.mean = settings.numbers("mean");
  if (settings.has("std")) model.preprocessing.std = settings.numbers("std");
  if (model.class_names.empty()) model.class_names = parts.data.class_names;
  if (model.headings.empty()) model.headings = parts.data.headings;
  parts.layout = subject.engine ? subject.layout : parameter_layout(model);
  if (needs_data && parts.layout.size() == 0)
    refuse("{} has no trainable parameters", settings.text("model"));
  parts.only = matching_tensors(parts.layout, settings.texts("only"));
  const bool guesses_loss = !model.loss && !parts.fresh && !subject.engine;
  parts.take_tensors(std::move(model));
  if (guesses_loss && parts.whole) refuse_mse_of_logits(parts);
}

}  // namespace

Problem Problem::load(const Settings& settings, bool needs_data, Ranks* ranks, const Subject& subject) {
  const auto parts = std::make_shared<Parts>();
  parts->ranks = ranks;
  parts->seed = settings.integer("seed");
  parts->memory = settings.has("memory") ? settings.integer("memory") : default_memory();
  parts->plan = std::make_shared<const MemoryPlan>(MemoryPlan{.solver = parts->memory / 2});
  const Index before = process_is_claimed() ? 0 : resident_memory(), peak_before = peak_memory();
  const InputLog log;
  settings.has("function") ? load_function(settings, subject, *parts)
                           : load_network(settings, needs_data, subject, *parts);
  parts->files = log.files;
  const Index others = before + Problem(parts).releasable_bytes(), peak = peak_memory();
  // A host's earlier peak says nothing of this one.
  parts->cost = {std::max<Index>(resident_memory() - others, 0), peak > peak_before ? peak - others : 0};
  if (!settings.has("manifold")) return Problem(parts);

  parts->manifold = make_manifold(settings.text("manifold"), std::ssize(*parts->point));
  Vector point = *parts->point;
  if (!parts->model && !subject.function && !settings.has("at") && !parts->manifold->is_euclidean()) {
    Random(parts->seed, "point").fill_normal(point);
    point = parts->manifold->nearest(point);
  }
  return Problem(parts).at(require_on_manifold(*parts->manifold, point));
}

}  // namespace lossland
