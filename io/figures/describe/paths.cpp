#include <algorithm>
#include <cmath>
#include <map>

#include "io/figures/describe/grid.hpp"
#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"

// Paths between two models: the groups of `align`, `merge`, `connect` and `analyze --to`.
namespace lossland::figures {
namespace {

Report::List list_in(const Report& group, std::string_view key) {
  const Report::Entry* entry = group.find(key);
  const auto* list = entry != nullptr ? std::get_if<Report::List>(&entry->value) : nullptr;
  return list != nullptr ? *list : Report::List();
}

// A path keeps its colour from one figure to the next.
int colour_of(const std::string& name) {
  const std::map<std::string, int> colours{{"straight", 1}, {"aligned", 0}, {"repaired", 4}, {"curved", 2}};
  return colours.contains(name) ? colours.at(name) : kNeutral;
}

void draw_paths(Story& story, const Report::List& paths, const std::string& caption) {
  for (const std::string key : {"loss", "accuracy"}) {
    std::vector<Panel> panels;
    for (const std::string prefix : {"", "test_"}) {
      if (paths.empty() || !paths.front().has(prefix + key)) continue;
      Panel& panel = panels.emplace_back(Panel{.x = {"from the first (0) to the second (1)"}, .y = {key}});
      if (paths.front().has("test_loss")) panel.title = prefix.empty() ? "training data" : "test data";
      for (const Report& path : paths) {
        panel.series.push_back({.name = path.text("name"),
                                .x = path.vector("t"),
                                .y = path.vector(prefix + key),
                                .colour = colour_of(path.text("name"))});
      }
    }
    if (panels.empty()) continue;
    story.figures.push_back(key == "loss" ? Figure{"barrier", "Loss between the two", caption, {}, panels}
                                          : Figure{"barrier-accuracy",
                                                   "Accuracy between the two",
                                                   "The share of right answers on the same paths.",
                                                   {},
                                                   panels});
  }
}

void tabulate_paths(Story& story, const Report::List& paths) {
  const auto lowest = [&](const std::string& key) {
    Doubles values;
    for (const Report& path : paths)
      values.push_back(column(path, key).empty() ? NAN : std::ranges::min(path.vector(key)));
    return cells(values);
  };
  story.table({{"path", cells(paths, "name")},
               {"barrier", cells(column(paths, "barrier"))},
               {"lowest accuracy", lowest("accuracy")},
               {"test barrier", cells(column(paths, "test_barrier"))},
               {"lowest test accuracy", lowest("test_accuracy")}});
  for (const Report& path : paths)
    story.tabulate(fmt::format("barrier ({})", path.text("name")), path, "barrier");
}

// "0.31", or "0.31 (0.4 on the test data)".
std::string barrier_of(const Report& path) {
  return shown(path, "barrier") +
         (path.has("test_barrier") ? fmt::format(" ({} on the test data)", shown(path, "test_barrier")) : "");
}

void tell_fixed_axes(Story& story, const Report::List& fixed) {
  std::map<std::string, Texts> by_reason;
  for (const Report& axis : fixed)
    by_reason[axis.text("reason")].push_back(
        fmt::format("{} axis {}", axis.text("tensor"), axis.integer("axis")));
  constexpr std::size_t kShown = 3;
  for (const auto& [reason, axes] : by_reason)
    story.detail("Fixed, since {}: {}.", reason, list_names(axes, kShown));
}

void draw_plane(Story& story, const Report& plane, const Report& group, const Report& model) {
  const bool own_axes = number_or_nan(model, "parameters") == 2;
  const Doubles x = plane.vector("curve_x"), y = plane.vector("curve_y");
  Panel panel{.x = {own_axes ? "x1" : "distance along the straight line"},
              .y = {own_axes ? "x2" : "distance towards the middle of the curve"},
              .z = loss_axis(),
              .field = ComputedGrid(plane.vector("x"), plane.vector("y")).field(plane.vector("loss")),
              .series = {{.name = "curve", .x = x, .y = y, .colour = colour_of("curved")},
                         {.mark = Mark::points,
                          .name = "ends",
                          .x = {x.at(0), x.back()},
                          .y = {y.at(0), y.back()},
                          .colour = 1}}};
  if (plane.has("valley_x"))
    panel.series.push_back({.name = "steepest descent",
                            .x = plane.vector("valley_x"),
                            .y = plane.vector("valley_y"),
                            .colour = 3,
                            .dashed = true});
  if (plane.has("pass_x"))
    panel.series.push_back({.mark = Mark::points,
                            .name = "pass",
                            .x = plane.vector("pass_x"),
                            .y = plane.vector("pass_y"),
                            .colour = 4});
  Figure figure{"curve",
                "The curve on its plane",
                "The plane holds both ends and the middle of the curve, which goes around what the straight "
                "line crosses.",
                {},
                {std::move(panel)}};
  constexpr double kNoticeable = 0.01;
  if (number_or_nan(plane, "off_plane") > kNoticeable) {
    figure.notes.push_back(
        fmt::format("The curve leaves this plane by up to {} of the distance between its ends.",
                    percent(plane.number("off_plane"), 2)));
  }
  if (number_or_nan(plane, "samples") < number_or_nan(group, "samples"))
    figure.notes.push_back(
        fmt::format("The colours come from {}.", counted(plane.number("samples"), "sample")));
  story.figures.push_back(std::move(figure));
}

void tell_pass(Story& story, const Report& group, const Report& model) {
  if (group.find("saddle") == nullptr) return;
  if (!all_finite(column(group, "valley_loss")))
    return story.find("The loss is not finite on part of the path, so no pass could be found.");
  if (!group.has("saddle"))
    return story.find("The relaxed path never rises above both ends, so no pass lies on it.");
  const Report& pass = group.group("saddle");
  const Doubles point = column(pass, "point");
  constexpr std::size_t kFewVariables = 8;
  story.find("The highest point of the relaxed path{} has the loss {}, which is {} above the higher end.",
             point.size() <= kFewVariables ? ", " + tuple_of(point) + "," : "", shown(pass, "loss", 6),
             shown(pass, "height"));
  if (pass.text("stop") != "critical")
    story.go_on("Refining it stopped short of a critical point ({}).", pass.text("stop"));
  const Story verdict = tell_classify(pass, model);
  story.findings.insert(story.findings.end(), verdict.findings.begin(), verdict.findings.end());
  story.details += verdict.details;
}

}  // namespace

Story tell_align(const Report& group, const Report& model) {
  Story story;
  if (!group.has("groups")) return story;
  const Report::List units = list_in(group, "units"), paths = list_in(group, "paths");
  constexpr std::size_t kLongestTable = 24;
  if (units.size() <= kLongestTable && !units.empty()) {
    story.table({{"group", cells(units, "name")},
                 {"units", count_cells(column(units, "units"))},
                 {"copies", count_cells(column(units, "copies"))},
                 {"moved", count_cells(column(units, "moved"))}});
  }
  tell_fixed_axes(story, list_in(group, "fixed"));
  if (units.empty()) {
    story.find("No units of this model can be reordered.");
  } else {
    story.find("Reordering {} of units by their {} takes the distance between the models from {} to {}.",
               counted(group.number("groups"), "group"), group.text("method"),
               shown(group, "distance_before"), shown(group, "distance_after"));
    story.go_on("The reordered model computes the same function.");
    const auto is_unused = [](const Report& axis) {
      return axis.text("reason").ends_with("does not depend on it");
    };
    if (std::ranges::any_of(list_in(group, "fixed"), is_unused))
      story.go_on(
          "Tensors that this output does not use were not reordered, so a second head no longer fits.");
  }
  story.tabulate("distance after aligning", group, "distance_after");
  if (paths.size() != 2) return story;
  story.find("The barrier on the straight line{} goes from {} to {}.", on_subset(group, model),
             barrier_of(paths[0]), barrier_of(paths[1]));
  constexpr double kMuchIsLeft = 0.25;
  if (group.text("method") == "weights" &&
      number_or_nan(paths[1], "barrier") > kMuchIsLeft * number_or_nan(paths[0], "barrier"))
    story.go_on("--method activations may lower it further.");
  for (const Report& path : paths)
    story.tabulate(fmt::format("barrier ({})", path.text("name")), path, "barrier");
  draw_paths(story, paths, "A barrier that aligning removes came from the order of the units alone.");
  return story;
}

Story tell_merge(const Report& group, const Report& /*model*/) {
  Story story;
  Report::List rows = list_in(group, "models");
  const Report::List stages = list_in(group, "stages");
  if (stages.empty()) return story;
  const std::string average =
      fmt::format("The {} average of {}", stages.back().text("name"), counted(rows.size(), "model"));
  if (!group.has("loss")) {
    story.find("{} has no loss to show. Give --data to score it.", average);
    return story;
  }
  story.find("{} has the loss {}.", average, loss_and_accuracy(group, ""));
  constexpr double kMuchWorse = 1.5;
  if (stages.back().text("name") != "repaired" &&
      group.number("loss") > kMuchWorse * number_or_nan(rows.at(0), "loss"))
    story.go_on("--repair may lower it.");
  tell_test_score(story, group);
  story.tabulate("loss of the average", group, "loss");
  for (const Report& stage : stages)
    rows.push_back(Report(stage).set("name", stage.text("name") + " average"));
  std::vector<std::pair<std::string, Texts>> table{{"model", cells(rows, "name")}};
  Figure figure{"merge", "The models and their average",
                "Each average adds one step to the one above it. If the last is as good as the models, they "
                "share a basin."};
  for (const auto& [key, label] : {std::pair{"loss", "loss"},
                                   {"accuracy", "accuracy"},
                                   {"test_loss", "test loss"},
                                   {"test_accuracy", "test accuracy"}}) {
    if (!group.has(key)) continue;
    table.emplace_back(label, cells(column(rows, key)));
    figure.panels.push_back(
        {.x = {label},
         .y = {.categories = cells(rows, "name")},
         .series = {{.mark = Mark::bars, .x = column(rows, key), .y = counting(rows.size(), 0)}}});
  }
  story.table(table);
  story.figures.push_back(std::move(figure));
  return story;
}

Story tell_connect(const Report& group, const Report& model) {
  Story story;
  if (!group.has("line")) return story;
  const Report::List paths{
      Report(group.group("line")).set("name", is(group, "aligned") ? "aligned" : "straight"), group};
  story.find("The straight line{}{} has a barrier of {}.",
             is(group, "aligned") ? " to the aligned model" : "", on_subset(group, model),
             barrier_of(paths[0]));
  if (is(group, "kept_line")) {
    story.go_on("No lower curve was found, so the line was kept.");
  } else {
    story.go_on("A {} with {} has one of {}.", group.text("curve") == "chain" ? "chain" : "Bezier curve",
                counted(group.number("bends"), "bend"), barrier_of(group));
  }
  story.tabulate("barrier of the line", group, "line_barrier");
  story.tabulate("barrier of the curve", group, "barrier");
  tell_pass(story, group, model);
  draw_paths(story, paths,
             "If the curve stays low, one valley joins the two, whatever lies on the straight line.");
  if (group.has("plane")) draw_plane(story, group.group("plane"), group, model);
  return story;
}

Story tell_basins(const Report& group, const Report& model) {
  Story story;
  const Report::List paths = list_in(group, "paths");
  if (paths.empty()) return story;
  const std::map<std::string, std::string_view> openings{
      {"aligned", "With the second model's units aligned"},
      {"repaired", "With each unit's mean and spread repaired too"},
      {"curved", "Along a trained curve"}};
  story.find("On the straight line between the two{}, the barrier is {}.", on_subset(group, model),
             barrier_of(paths.front()));
  for (const Report& path : paths)
    if (openings.contains(path.text("name")))
      story.go_on("{}, it is {}.", openings.at(path.text("name")), barrier_of(path));
  tabulate_paths(story, paths);
  draw_paths(
      story, paths,
      "If the aligned line is flat, the two are in one basin but for the order of their units. If only the "
      "curve is, a bent valley joins them.");
  return story;
}

}  // namespace lossland::figures
