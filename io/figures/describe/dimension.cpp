#include <algorithm>
#include <cmath>

#include "analysis/statistics.hpp"
#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"

namespace lossland::figures {
namespace {

std::string score_label(const Report& group) {
  const std::string& score = group.text("score");
  if (score == "gain") return "share of the gain in accuracy";
  if (score == "loss") return "share of the fall in loss";
  return score == "accuracy" ? "held-out accuracy" : score;
}

// "90% of the baseline's accuracy of 0.98, starting from fresh weights"
std::string goal_of(const Report& group) {
  const std::string& score = group.text("score");
  std::string goal = fmt::format("the baseline's {} of {}", score, shown(group, "baseline"));
  if (score == "gain" || score == "loss") {
    const std::string measure = score == "gain" ? "accuracy" : "loss";
    const double start = group.has("constant")
                             ? group.number("constant")
                             : column(group, score == "gain" ? "accuracies" : "losses").at(0);
    goal = fmt::format("the way from the {} {} of {} to the baseline's {}",
                       group.has("constant") ? "best constant prediction's" : "untrained", measure,
                       number(start, 4), shown(group, "baseline_" + measure));
  }
  return fmt::format("{} of {}, starting from {}", percent(group.number("threshold")), goal,
                     shown(group, "start") == "given" ? "the given point" : "fresh weights");
}

void add_finding(Story& story, const Report& group, const Doubles& dims) {
  const std::string largest = format_count(std::llround(dims.back())), all = shown(group, "parameters");
  if (group.has("unbeaten_constant")) {
    return story.find(
        "There is no d90: the baseline is no better than a constant prediction, which achieves {}. Check the "
        "inputs and their scale, or give more --epochs or a --baseline.",
        shown(group, "unbeaten_constant"));
  }
  if (!group.has("d90")) {
    if (std::isnan(group.vector("scores").at(dims.size() - 1)))
      return story.find("d90 is unknown: every run at d = {} diverged.", largest);
    story.find("{}No random subspace of up to {} reached {}.",
               largest == all ? "" : "d90 is above " + largest + ". ", counted(dims.back(), "dimension"),
               goal_of(group));
    if (largest != all) story.go_on("To look further, raise --max-dim or --dims.");
    return;
  }
  story.find("d90 = {} of the {} parameters ({}): training in a random subspace of that size reaches {}.",
             shown(group, "d90"), all, percent(group.number("d90") / group.number("parameters")),
             goal_of(group));
  const Doubles interval = group.vector("d90_interval");
  if (std::ranges::count(column(group, "seeds"), 1) == std::ssize(dims))
    return story.go_on("One seed gives no interval, so raise --seeds to get one.");
  // Reports without a confidence level hold the range of a bootstrap.
  story.go_on("Its {}interval is {} {}.",
              group.has("d90_confidence") ? percent(group.number("d90_confidence")) + " " : "",
              format_count(std::llround(interval.at(0))),
              std::isfinite(interval.at(1)) ? "to " + format_count(std::llround(interval[1])) : "or more");
}

// A row for each dimension, and one for direct training.
void add_table(Story& story, const Report& group, const Doubles& dims) {
  story.detail("Projection: {}. Score: {}.", shown(group, "projection"), score_label(group));
  const bool has_samples = number_or_nan(group, "training_samples") > 0,
             by_gain = group.text("score") == "gain";
  if (has_samples) {
    story.detail("Samples: {} to train, {} to choose the rate and stop, {} to score.",
                 shown(group, "training_samples"), shown(group, "validation_samples"),
                 shown(group, "scoring_samples"));
  }
  Texts names = count_cells(dims), marks;
  Doubles errors = column(group, "score_errors");
  Doubles scores = group.vector("scores"), measures = column(group, by_gain ? "accuracies" : "losses"), seeds,
          epochs;
  const auto add = [&](const Report::List& runs, double dimension, const char* mark) {
    Doubles lengths;
    for (const Report& run : runs) {
      if (run.number("dimension") == dimension) lengths.push_back(number_or_nan(run, "epochs"));
    }
    seeds.push_back(static_cast<double>(lengths.size()));
    epochs.push_back(std::ceil(estimate_mean(lengths).value));
    marks.emplace_back(mark);
  };
  for (const double d : dims) add(group.list("runs"), d, d == number_or_nan(group, "d90") ? "<- d90" : "");
  if (!group.list("baseline_runs").empty()) {
    add(group.list("baseline_runs"), group.number("parameters"), "direct");
    names.push_back(shown(group, "parameters"));
    errors.push_back(estimate_mean(column(group.list("baseline_runs"), "score")).error);
    scores.push_back(number_or_nan(group, "baseline"));
    measures.push_back(number_or_nan(group, by_gain ? "baseline_accuracy" : "baseline_loss"));
  }
  story.table({{"d", names},
               {"score", cells(scores)},
               {"±", cells(errors, 2)},
               {by_gain ? "accuracy" : "loss", cells(measures)},
               {"seeds", count_cells(seeds)},
               {has_samples ? "epochs" : "steps", count_cells(epochs)},
               {"", marks}});
}

}  // namespace

Story tell_dimension(const Report& group, const Report& /*model*/) {
  const Doubles dims = column(group, "dims");
  if (dims.empty()) return {};
  Story story;
  if (group.has("baseline_runs")) add_table(story, group, dims);
  add_finding(story, group, dims);
  const Texts notes = texts(group, "notes");
  story.findings.insert(story.findings.end(), notes.begin(), notes.end());
  story.tabulate("d90", group, "d90");
  story.tabulate("baseline of d90", group, "baseline");

  Panel panel{.x = {.label = "subspace dimension d", .whole = true}, .y = {score_label(group)}};
  if (group.has("d90")) {
    const Doubles interval = group.vector("d90_interval");
    panel.series.push_back({.mark = Mark::vertical_band,
                            .name = "interval of d90",
                            .x = {interval.at(0), std::min(interval.at(1), dims.back())},
                            .colour = 1});
    panel.series.push_back(
        {.mark = Mark::vertical_rules, .name = "d90", .x = {group.number("d90")}, .colour = 1});
  }
  panel.series.push_back({.mark = Mark::horizontal_rules,
                          .name = "baseline",
                          .y = {number_or_nan(group, "baseline")},
                          .colour = kNeutral});
  panel.series.push_back({.mark = Mark::horizontal_rules,
                          .name = "threshold",
                          .y = {number_or_nan(group, "target")},
                          .colour = kNeutral,
                          .dashed = true});
  if (group.has("runs")) {
    const Report::List& runs = group.list("runs");
    panel.series.push_back({.mark = Mark::points,
                            .name = "single runs",
                            .x = column(runs, "dimension"),
                            .y = column(runs, "score"),
                            .colour = 5});
  }
  panel.series.push_back(
      with_errors({.mark = Mark::joined_points, .name = "mean", .x = dims, .y = group.vector("scores")},
                  column(group, "score_errors")));
  story.figures.push_back(
      {"dimension",
       "Intrinsic dimension",
       "The score after training in a random subspace of d dimensions, with its standard error "
       "over seeds. d90 is the first d at which the mean reaches the threshold.",
       notes,
       {std::move(panel)}});
  return story;
}

}  // namespace lossland::figures
