#include <algorithm>
#include <cmath>

#include "io/figures/describe/grid.hpp"
#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"

namespace lossland::figures {
namespace {

constexpr Index kShownCoordinates = 6;
constexpr std::size_t kTrackLines = 10;

// Column `place` of an array with one row per point.
Doubles coordinate(const Report& run, std::string_view key, Index place) {
  const Array& rows = run.array(key);
  const Index width = rows.shape().at(1);
  Doubles values;
  for (Index i = place; place < width && i < rows.size(); i += width) values.push_back(rows[i]);
  return values;
}

Doubles entries(const Doubles& values, const Doubles& places) {
  Doubles picked;
  for (const double place : places) picked.push_back(values.at(static_cast<std::size_t>(place)));
  return picked;
}

// Each run as a line with a mark at its end, then the start that they share.
void add_paths(Panel& panel, std::vector<Series> paths, const Report::List& runs) {
  const auto mark = [](const Series& path, std::size_t i) {
    return Series{.mark = Mark::points,
                  .name = path.name,
                  .x = {path.x.at(i)},
                  .y = {path.y.at(i)},
                  .z = path.z.empty() ? Doubles{} : Doubles{path.z.at(i)},
                  .colour = path.colour,
                  .time = {path.time.at(i)}};
  };
  for (std::size_t i = 0; i < paths.size(); ++i) {
    paths[i].name = runs[i].text("optimizer");
    paths[i].colour = static_cast<int>(i);
    paths[i].time = runs[i].vector("path_steps");
    panel.series.push_back(paths[i]);
  }
  Series start = mark(paths.at(0), 0);
  start.name = "start";
  start.colour = kNeutral;
  start.time.clear();
  panel.series.push_back(start);
  for (const Series& path : paths) panel.series.push_back(mark(path, path.x.size() - 1));
}

void add_surface(Story& story, const Report& surface, const Report::List& runs) {
  const ComputedGrid grid(surface.vector("x"), surface.vector("y"));
  const Doubles explained = column(surface, "explained");
  const auto axis = [&](std::size_t k) {
    return Axis{k < explained.size()
                    ? fmt::format("principal component {} ({})", k + 1, percent(explained[k]))
                    : fmt::format("x{}", k + 1)};
  };
  Panel panel{.x = axis(0), .y = axis(1), .z = loss_axis()};
  std::vector<Series> paths;
  for (const Report& run : runs) {
    paths.push_back({.x = coordinate(run, "positions", 0),
                     .y = grid.is_plane() ? coordinate(run, "positions", 1)
                                          : entries(run.vector("losses"), run.vector("path_steps"))});
  }
  if (grid.is_plane()) {
    panel.field = grid.field(surface.vector("loss"));
  } else {
    const Doubles loss = grid.pick(surface.vector("loss"));
    panel.y = {.label = "loss",
               .floor = *std::min_element(loss.begin(), loss.end()),
               .ceiling = *std::max_element(loss.begin(), loss.end())};
    panel.x.floor = grid.x().at(0);
    panel.x.ceiling = grid.x().back();
    panel.series.push_back({.x = grid.x(), .y = loss, .colour = kNeutral, .dashed = true});
  }
  add_paths(panel, std::move(paths), runs);
  story.figures.push_back({"paths",
                           "The optimisers' paths",
                           explained.empty()
                               ? "All start at one point, and a dot marks where each ends."
                               : "The paths are projected onto the plane that holds most of their "
                                 "movement, so the colour under a path is not its own loss.",
                           {},
                           {panel}});
  note_oddities(surface.vector("loss"), story.figures.back());
  if (!grid.is_plane()) return;
  panel = as_surface(panel);
  story.figures.push_back(
      {"surface", "The paths on the surface", "The same loss as a height. Drag to turn it.", {}, {panel}});
}

Figure sphere_figure(const Report& sphere, const Report::List& runs) {
  Panel panel{.view = View::sphere,
              .x = {"longitude"},
              .y = {"latitude"},
              .z = loss_axis(),
              .field = ComputedGrid(sphere.vector("x"), sphere.vector("y")).field(sphere.vector("loss"))};
  std::vector<Series> paths;
  for (const Report& run : runs) {
    paths.push_back(
        {.x = coordinate(run, "path", 0), .y = coordinate(run, "path", 1), .z = coordinate(run, "path", 2)});
  }
  add_paths(panel, std::move(paths), runs);
  return {"sphere",
          "The paths on the sphere",
          "A dot marks where each ends. Drag to see the far side.",
          {},
          {std::move(panel)}};
}

// A diverging run leaves the picture, which stays with the others.
Panel progress_panel(const Report::List& runs, std::string_view key, Axis y) {
  Panel panel{.x = {.label = "step", .whole = true}, .y = std::move(y)};
  Range kept{INFINITY, -INFINITY};
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const Doubles values = runs[i].vector(key);
    const int colour = static_cast<int>(i);
    panel.series.push_back(
        {.name = runs[i].text("optimizer"), .x = counting(values.size(), 0), .y = values, .colour = colour});
    if (const Doubles kicks = column(runs[i], "perturbations"); !kicks.empty()) {
      panel.series.push_back({.mark = Mark::points,
                              .name = "perturbations of " + runs[i].text("optimizer"),
                              .x = kicks,
                              .y = entries(values, kicks),
                              .colour = colour});
    }
    if (runs[i].flag("diverged")) continue;
    for (const double value : values) kept = {std::min(kept.low, value), std::max(kept.high, value)};
  }
  if (kept.low < kept.high) {
    panel.y.ceiling = kept.high + (kept.high - kept.low);
    // Below this lies only rounding.
    panel.y.floor = kept.low < 0 ? kept.low - (kept.high - kept.low) : 1e-20 * kept.high;
  }
  return panel;
}

void add_outcome(Story& story, const Report& run) {
  const std::string& name = run.text("optimizer");
  const std::string steps = counted(run.number("steps"), "step"), verdict = shown(run, "verdict");
  if (run.flag("diverged")) {
    const Doubles losses = run.vector("losses");
    story.find("{} diverged after {}. {}", name, steps,
               !losses.empty() && losses.front() > losses.back()
                   ? "Its loss was falling, so the function may have no lower bound."
                   : "Try a lower learning rate.");
  } else {
    story.find("{} reached a loss of {} in {}{}{}.", name, number(run.number("loss"), 5), steps,
               number_or_nan(run, "saddle_steps") > 0
                   ? ", " + shown(run, "saddle_steps") + " of them near a saddle"
                   : "",
               !run.has("verdict")                  ? ""
               : verdict == "inconclusive"          ? ", at a critical point of uncertain kind"
               : verdict != "not-critical"          ? ", and ended at a " + verdict
               : shown(run, "status") == "finished" ? ", and stopped short of a critical point"
                                                    : ", and is not at a critical point");
  }
  if (const Doubles kicks = column(run, "perturbations"); !kicks.empty())
    story.go_on("It was perturbed {}, first at step {}.", counted(kicks.size(), "time"), kicks[0]);
}

void add_track_table(Story& story, const Report& track) {
  const std::size_t count = track.vector("step").size(), lines = std::min(count, kTrackLines);
  Doubles places;
  for (std::size_t line = 0; line < lines; ++line) {
    const std::size_t place = line * (count - 1) / std::max<std::size_t>(lines - 1, 1);
    places.push_back(static_cast<double>(place));
  }
  const auto rows = [&](std::string_view key) {
    return track.has(key) ? cells(entries(track.vector(key), places)) : Texts{};
  };
  story.detail("Track, on {} samples:", shown(track, "samples"));
  story.table({{"step", count_cells(entries(track.vector("step"), places))},
               {"loss", rows("loss")},
               {"g'g", rows("gradient_squared")},
               {"g'Hg", rows("gradient_curvature")},
               {"variance", rows("gradient_variance")},
               {"λmax", rows("top")},
               {"preconditioned", rows("preconditioned_top")},
               {"stable below", rows("stability_limit")}});
}

bool has_numbers(const Doubles& values) {
  return std::any_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

Axis step_axis() { return {.label = "step", .whole = true}; }

Series curve(const Report& track, std::string name, std::string_view key, int colour) {
  return {.name = std::move(name), .x = track.vector("step"), .y = track.vector(key), .colour = colour};
}

// Adds the finding on stability, and returns its figure.
Figure add_stability(Story& story, const Report& track) {
  const Doubles steps = track.vector("step");
  const bool adaptive = has_numbers(column(track, "preconditioned_top"));
  const std::string watched = adaptive ? "preconditioned λmax" : "λmax";
  const Doubles top = track.vector(adaptive ? "preconditioned_top" : "top");
  Panel stability{
      .x = step_axis(), .y = {"curvature", Spacing::automatic}, .series = {curve(track, "λmax", "top", 0)}};
  if (adaptive) stability.series.push_back(curve(track, watched, "preconditioned_top", 2));
  Doubles known = track.vector("top");
  std::erase_if(known, [](double value) { return std::isnan(value); });
  if (known.empty()) {
    story.find("No measurement of λmax succeeded.");
  } else {
    story.find("Over the run, λmax went from {} to {}.", number(known.front()), number(known.back()));
  }
  if (const Doubles limit = column(track, "stability_limit"); has_numbers(limit)) {
    stability.series.push_back(
        {.name = "stability limit", .x = steps, .y = limit, .colour = 1, .dashed = true});
    // A rate of 0 has no limit.
    std::ranges::replace(stability.series.back().y, HUGE_VAL, std::nan(""));
    std::size_t above = 0;
    std::size_t measured = 0;
    double highest = 0;
    for (std::size_t i = 0; i < limit.size(); ++i) {
      if (std::isnan(top.at(i)) || std::isnan(limit[i])) continue;
      above += top[i] >= limit[i] ? 1 : 0;
      highest = std::max({highest, top[i], measured++ == 0 ? limit[i] : 0});
    }
    // The limit grows without bound as a schedule lowers the rate.
    stability.y.ceiling = 10 * highest;
    story.go_on("The {} reached the optimiser's stability limit at {} of {}.", watched, above,
                counted(measured, "measurement"));
  }
  story.tabulate("last λmax", track.vector("top").back());
  return {"stability",
          "Curvature during training",
          fmt::format("Steps are stable while the {} stays below the limit.", watched),
          {},
          {std::move(stability)}};
}

// Optimisers whose limits differ by orders of magnitude meet on this scale.
Figure edge_figure(const Report& track) {
  const bool adaptive = has_numbers(column(track, "preconditioned_top"));
  Series share = curve(track, "share of the limit", adaptive ? "preconditioned_top" : "top", 0);
  const Doubles limit = track.vector("stability_limit");
  for (std::size_t i = 0; i < share.y.size(); ++i) share.y[i] /= limit.at(i);
  const Series edge{.mark = Mark::horizontal_rules, .y = {1}, .colour = kNeutral, .dashed = true};
  return {"edge",
          "The edge of stability",
          "Steps are stable below 1. An adaptive method's λmax is the preconditioned one.",
          {},
          {{.x = step_axis(), .y = {"λmax / stability limit"}, .series = {edge, share}}}};
}

Figure noise_figure(const Report& track) {
  return {"noise",
          "Gradient noise during training",
          "Where the variance exceeds g'g, a minibatch gradient is mostly noise.",
          {},
          {{.x = step_axis(),
            .y = {"squared length", Spacing::automatic},
            .series = {curve(track, "g'g", "gradient_squared", 3),
                       curve(track, "gradient variance", "gradient_variance", 4)}}}};
}

void add_track(Story& story, const Report& track) {
  if (track.vector("step").empty()) return;
  add_track_table(story, track);
  const Figure stability = add_stability(story, track), noise = noise_figure(track);
  story.figures.push_back(
      {"track",
       "Curvature and noise during training",
       fmt::format("{} {} g'Hg is the curvature that the gradient meets.", stability.caption, noise.caption),
       {},
       {stability.panels[0],
        noise.panels[0],
        {.x = step_axis(),
         .y = {"g'Hg", Spacing::automatic},
         .series = {curve(track, "g'Hg", "gradient_curvature", 6)}}}});
}

}  // namespace

Story tell_monitor(const Report& group, const Report& /*model*/) {
  Story story;
  if (column(group, "step").empty()) {
    story.find("Nothing has been measured yet.");
    return story;
  }
  add_track_table(story, group);
  story.figures.push_back(add_stability(story, group));
  if (has_numbers(column(group, "stability_limit"))) story.figures.push_back(edge_figure(group));
  story.tabulate("last loss", group.vector("loss").back());
  for (const auto& [key, label] : {std::pair<std::string, std::string>{"loss", "loss"},
                                   {"trace", "trace of the Hessian"},
                                   {"llc", "local learning coefficient"}}) {
    if (!has_numbers(column(group, key))) continue;
    story.figures.push_back(
        {key,
         fmt::format("The {} during training", label),
         "",
         {},
         {{.x = step_axis(),
           .y = {label, Spacing::automatic},
           .series = {with_errors(curve(group, label, key, 0), column(group, key + "_error"))}}}});
    Series& series = story.figures.back().panels[0].series[0];
    if (!series.low.empty()) series.mark = Mark::joined_points;
  }
  if (group.has("gradient_variance")) story.figures.push_back(noise_figure(group));
  for (const std::string& note : texts(group, "notes")) story.find("{}", note);
  return story;
}

Story tell_optimize(const Report& group, const Report& /*model*/) {
  if (!group.has("runs") || group.list("runs").empty()) return {};
  const Report::List& runs = group.list("runs");
  Story story;
  Texts points;
  for (const Report& run : runs) {
    add_outcome(story, run);
    story.tabulate("loss of " + run.text("optimizer"), run, "loss");
    if (run.has("point") && run.array("point").size() <= kShownCoordinates)
      points.push_back(tuple_of(run.vector("point")));
  }
  story.table({{"optimizer", cells(runs, "optimizer")},
               {"lr", cells(runs, "lr", 3)},
               {"steps", cells(runs, "steps")},
               {"near a saddle", cells(runs, "saddle_steps")},
               {"loss", cells(runs, "loss", 7)},
               {"gradient", cells(runs, "gradient_norm", 2)},
               {"ends at", cells(runs, "verdict")},
               {"point", points}});
  if (group.has("sphere")) {
    story.figures.push_back(sphere_figure(group.group("sphere"), runs));
  } else if (group.has("surface")) {
    add_surface(story, group.group("surface"), runs);
  }
  story.figures.push_back(
      {"progress",
       "Loss and gradient by step",
       "A level stretch with a small gradient, followed by a drop, is an escape from a saddle.",
       {},
       {progress_panel(runs, "losses", {"loss", Spacing::automatic}),
        progress_panel(runs, "gradient_norms", {"gradient norm", Spacing::logarithmic})}});
  return story;
}

Story tell_train(const Report& group, const Report& /*model*/) {
  if (!group.has("steps")) return {};
  Story story;
  if (group.has("diverged_at"))
    story.find("Training diverged at step {}. Try a lower --lr.", shown(group, "diverged_at"));
  story.find("After {} of {}, the loss is {}.", counted(group.number("steps"), "step"),
             group.text("optimizer"), loss_and_accuracy(group, ""));
  for (const char* key : {"steps", "loss", "accuracy"}) story.tabulate(key, group, key);
  tell_test_score(story, group);
  if (group.has("checkpoints")) story.detail("Checkpoints: {}", group.text("checkpoints"));
  Figure figure{"training", "Training", "Means over each epoch's minibatches, in training mode."};
  for (const auto& [key, axis] :
       {std::pair{"epoch_loss", Axis{"loss", Spacing::automatic}}, {"epoch_accuracy", Axis{"accuracy"}}}) {
    const Doubles values = column(group, key);
    if (!has_numbers(values)) continue;
    figure.panels.push_back({.x = {.label = "epoch", .whole = true},
                             .y = axis,
                             .series = {{.mark = values.size() > 50 ? Mark::line : Mark::joined_points,
                                         .x = counting(values.size(), 1),
                                         .y = values}}});
  }
  if (!figure.panels.empty()) story.figures.push_back(std::move(figure));
  if (group.has("track")) add_track(story, group.group("track"));
  return story;
}

}  // namespace lossland::figures
