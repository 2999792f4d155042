#include <cmath>

#include "io/figures/describe/comparison.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"

// The model itself, its sharpness, and series of its checkpoints.
namespace lossland::figures {
namespace {

// The first entry of each row of a series' column, or entry `place` of it.
Doubles series_column(const Report& group, const std::string& key, std::size_t place = 0) {
  const Doubles values = column(group, key);
  const std::size_t width = values.size() / group.vector("step").size();
  Doubles picked;
  for (std::size_t i = place; place < width && i < values.size(); i += width) picked.push_back(values[i]);
  return picked;
}

struct Quantity {
  const char* key;
  const char* label;
  const char* error;
  Spacing spacing;
};

constexpr Quantity kQuantities[] = {{"loss", "loss", "", Spacing::automatic},
                                    {"accuracy", "accuracy", "", Spacing::linear},
                                    {"gradient_norm", "gradient norm", "", Spacing::automatic},
                                    {"top", "top eigenvalue", "top_error", Spacing::automatic},
                                    {"bottom", "bottom eigenvalue", "bottom_error", Spacing::linear},
                                    {"trace", "trace", "trace_error", Spacing::automatic},
                                    {"worst", "worst rise in loss", "worst_error", Spacing::automatic},
                                    {"average", "average rise in loss", "average_error", Spacing::automatic},
                                    {"llc", "local learning coefficient", "llc_error", Spacing::linear}};

std::string shape_of(const Report& group, std::string_view key) {
  Shape shape;
  for (const double extent : column(group, key)) shape.push_back(std::llround(extent));
  return to_string(shape);
}

void add_interface(Story& story, const Report& info) {
  for (const Report& input : info.list("inputs")) {
    story.detail("Input{}: {}{}", input.text("name").empty() ? "" : " " + input.text("name"),
                 shape_of(input, "shape"), is(input, "integer") ? ", integers" : "");
  }
  story.detail("Output: {}", shape_of(info, "output_shape"));
  story.detail("Loss: {}{}", info.has("loss_function") ? info.text("loss_function") : "chosen by the targets",
               number_or_nan(info, "regularisers") > 0
                   ? ", with " + counted(info.number("regularisers"), "regulariser")
                   : "");
  std::string steps = info.has("scale") ? shown(info, "scale", 6) : "1/255 for uint8 data, else 1";
  for (const std::string key : {"mean", "std"}) {
    if (!column(info, key).empty()) steps += ", " + key + " " + join(cells(info.vector(key), 6), ",");
  }
  story.detail("Preprocessing: scale {}", steps);
  if (!texts(info, "headings").empty()) story.detail("Columns: {}", list_names(info.texts("headings")));
  if (info.has("categories")) {
    const Report& categories = info.group("categories");
    for (const Report::Entry& column : categories.entries())
      story.detail("Categories of {}: {}", column.key, list_names(categories.texts(column.key)));
  }
  if (!texts(info, "skipped_columns").empty())
    story.detail("Skipped columns: {}", list_names(info.texts("skipped_columns")));
  if (info.has("missing")) story.detail("Missing values: {}", info.text("missing"));
  if (!texts(info, "class_names").empty()) story.detail("Classes: {}", join(info.texts("class_names"), ", "));
}

Story tell_several_series(const Report& group) {
  Story story;
  std::vector<FigureOfRun> figures;
  for (const auto& [name, rows] : runs_of(group)) {
    const Story run = tell_series(rows);
    if (run.figures.empty()) continue;
    story.details += name + ":\n" + run.details;
    story.find("{}: {}", name, join(run.findings, " "));
    for (const Fact& fact : run.numbers) story.numbers.emplace_back(fact).label += " of " + name;
    figures.push_back({name, static_cast<int>(figures.size()), run.figures[0]});
  }
  if (!figures.empty()) story.figures.push_back(compared(figures));
  return story;
}

}  // namespace

Story tell_info(const Report& group, const Report& /*model*/) {
  Story story;
  if (group.has("inputs")) add_interface(story, group);
  Report::List tensors;
  for (const auto& [key, kind] : {std::pair{"tensors", "role"}, {"fixed_tensors", "kind"}}) {
    for (const Report& tensor : group.list(key))
      tensors.push_back(
          Report(tensor).set("kind", tensor.text(kind)).set("shape", shape_of(tensor, "shape")));
  }
  story.table({{"tensor", cells(tensors, "name")},
               {"shape", cells(tensors, "shape")},
               {"size", cells(tensors, "size")},
               {"kind", cells(tensors, "kind")},
               {"filters", cells(tensors, "filters")},
               {"norm", cells(tensors, "norm")}});
  return story;
}

Story tell_model(const Report& model) {
  Story story;
  story.tabulate("parameters", model, "parameters");
  if (!model.has("loss")) return story;
  if (!model.has("data")) {
    story.find("The function's value at the given point is {}.", number(model.number("loss"), 6));
    story.tabulate("loss", model, "loss");
    return story;
  }
  const bool is_subset = !on_subset(model, model).empty();
  story.find("The loss is {}.",
             loss_and_accuracy(model, "", is_subset ? number_or_nan(model, "standard_error") : 0));
  if (is(model, "at_chance"))
    story.go_on("That is chance level: if the model is trained, check how its inputs are scaled.");
  for (const char* key : {"samples", "loss", "accuracy"}) story.tabulate(key, model, key);
  return story;
}

Story tell_evaluate(const Report& group, const Report& model) {
  Story story;
  if (std::abs(number_or_nan(group, "regularisers")) + number_or_nan(group, "weight_decay") > 0) {
    story.detail("Terms of the loss: data {}, regularisers {}, weight decay {}", shown(group, "data_loss", 6),
                 shown(group, "regularisers", 6), shown(group, "weight_decay", 6));
  }
  if (!on_subset(group, model).empty()) {
    const double error = number_or_nan(group, "standard_error");
    story.detail("Standard error of the loss on this subset: {}",
                 std::isnan(error) ? "unknown" : number(error, 2));
  }
  story.detail("Gradient norm {}, parameter norm {}", shown(group, "gradient_norm", 6),
               shown(group, "parameter_norm", 6));
  story.tabulate("gradient norm", group, "gradient_norm");
  tell_test_score(story, group);
  return story;
}

Story tell_sharpness(const Report& group, const Report& model) {
  if (!group.has("worst")) return {};
  const bool in_batches = number_or_nan(group, "batches") > 1;
  const std::string worst =
      with_error(group.number("worst"), in_batches ? number_or_nan(group, "worst_error") : 0);
  const std::string average = with_error(group.number("average"), number_or_nan(group, "average_error"));
  const std::string radius =
      (group.flag("adaptive") ? "relative radius " : "radius ") + number(group.number("rho"));
  Story story;
  story.tabulate("worst rise, " + radius, group.number("worst"),
                 in_batches ? number_or_nan(group, "worst_error") : NAN);
  story.tabulate("average rise, " + radius, group.number("average"), number_or_nan(group, "average_error"));
  story.find("Within a ball of {}, the loss{} can rise by at least {}. Under random noise it rises by {}.",
             radius, on_subset(group, model), worst, average);
  if (is(group, "settled", false))
    story.go_on("An ascent was still gaining, so more --steps may find a worse point.");
  if (number_or_nan(group, "undefined") > 0)
    story.go_on("The loss was NaN at {} of the points tried, and they do not count.",
                shown(group, "undefined"));
  story.detail("The worst rise is the best of {} ascents{}.", column(group, "restarts").size(),
               in_batches ? fmt::format(", averaged over {} batches of {}", shown(group, "batches"),
                                        shown(group, "batch_size"))
                          : "");
  story.detail("The average is over {} opposite pairs of {}.", shown(group, "draws"),
               group.has("noise") ? "Gaussian noise with deviation " + shown(group, "noise")
                                  : "random points on the ball's surface");
  const auto bar = [&](double row, const std::string& key) {
    return with_errors({.mark = Mark::bars, .x = {group.number(key)}, .y = {row}},
                       {number_or_nan(group, key + "_error")});
  };
  story.figures.push_back(
      {"sharpness",
       "Sharpness",
       "The worst rise that was found is a lower bound. The average is over random moves.",
       {},
       {{.x = {"rise in loss"},
         .y = {.categories = {"worst", "average"}},
         .series = {bar(0, "worst"), bar(1, "average")}}}});
  return story;
}

Story tell_series(const Report& group) {
  if (group.has("runs")) return tell_several_series(group);
  const Doubles steps = group.vector("step");
  if (steps.empty()) return {};
  Story story;
  Figure figure{"series", "Along the checkpoints", "Every checkpoint is measured on the same samples."};
  Texts files = group.texts("files");
  const Doubles converged = column(group, "converged");
  for (std::size_t i = 0; i < converged.size(); ++i)
    files.at(i) += converged[i] == 0 ? " (not converged)" : "";
  std::vector<std::pair<std::string, Texts>> columns{{"step", count_cells(steps)}, {"file", files}};
  std::string changes;
  for (const Quantity& quantity : kQuantities) {
    const Doubles values = series_column(group, quantity.key);
    Doubles known = values;
    std::erase_if(known, [](double value) { return std::isnan(value); });
    if (known.empty()) continue;
    Panel panel{.x = {.label = "step", .whole = true}, .y = {quantity.label, quantity.spacing}};
    const Doubles test = series_column(group, std::string("test_") + quantity.key);
    columns.insert(columns.end(), {{quantity.key, cells(values, 6)},
                                   {"±", cells(series_column(group, quantity.error), 2)},
                                   {std::string("test_") + quantity.key, cells(test, 6)}});
    const auto curve = [&](std::string name, Doubles y, int colour) {
      return Series{.mark = Mark::joined_points,
                    .name = std::move(name),
                    .x = steps,
                    .y = std::move(y),
                    .colour = colour};
    };
    for (std::size_t place = 1; !series_column(group, quantity.key, place).empty(); ++place) {
      panel.series.push_back(curve("next eigenvalues", series_column(group, quantity.key, place), kNeutral));
    }
    panel.series.push_back(with_errors(curve(test.empty() ? "" : "training data", values, 0),
                                       series_column(group, quantity.error)));
    if (!test.empty()) panel.series.push_back(curve("test data", test, 2));
    figure.panels.push_back(std::move(panel));
    changes += fmt::format("{} the {} {}from {} to {}", changes.empty() ? "" : ",", quantity.label,
                           changes.empty() ? "goes " : "", number(known.front()), number(known.back()));
    story.tabulate(fmt::format("last {}", quantity.label), values.back());
  }
  story.table(columns);
  if (figure.panels.empty()) return story;
  story.find("Over {}{}.", counted(steps.size(), "checkpoint"), changes);
  if (group.has("localization")) tell_llc_series(story, group);
  story.figures.push_back(std::move(figure));
  return story;
}

}  // namespace lossland::figures
