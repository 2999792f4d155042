#include <algorithm>
#include <cmath>

#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

constexpr Index kShownCoordinates = 10;
constexpr std::size_t kShownPoints = 30;

// Why a refinement may end short of a critical point, by the name of the stop.
constexpr std::pair<const char*, const char*> kStops[] = {
    {"flat-spot", "ended at a flat spot, where the gradient's norm has a minimum but is not zero"},
    {"stalled", "stalled where no step lowers the gradient's norm, as happens at the kinks of ReLU"},
    {"out-of-budget", "ran out of --refine-steps or --refine-products"}};

// The vector in brackets, if the group has it and it is short.
std::string short_vector(const Report& group, std::string_view key, Index most = kShownCoordinates) {
  return group.has(key) && group.array(key).size() <= most ? tuple_of(group.vector(key)) : "";
}

void add_survey_table(Story& story, Report::List points) {
  const std::size_t all = points.size();
  points.resize(std::min(all, kShownPoints));
  Texts negative, places;
  for (const Report& point : points) {
    negative.push_back(point.has("negative") ? shown(point, "negative")
                                             : "about " + percent(number_or_nan(point, "negative_share"), 2));
    if (const std::string place = short_vector(point, "point", kShownCoordinates / 2); !place.empty())
      places.push_back(place);
  }
  story.table({{"verdict", cells(points, "verdict")},
               {"loss", cells(points, "loss", 6)},
               {"negative eigenvalues", negative},
               {"starts", cells(points, "found")},
               {"point", places}});
  if (all > kShownPoints) story.detail("The report holds {} more.", all - kShownPoints);
}

Story tell_survey(const Report& group) {
  const Report::List& points = group.list("points");
  Panel panel{.x = {"share of negative eigenvalues"}, .y = loss_axis()};
  const auto add = [&](const Report::List& list, std::string name, int colour) {
    if (list.empty()) return;
    panel.series.push_back({.mark = Mark::points,
                            .name = std::move(name),
                            .x = column(list, "negative_share"),
                            .y = column(list, "loss"),
                            .colour = colour});
  };
  const Report::List others = group.has("others") ? group.list("others") : Report::List{};
  add(others, "not critical", kNeutral);
  Story story;
  std::string counts;
  int colour = 0;
  for (const auto& [verdict, plural] : {std::pair{"minimum", "minima"},
                                        {"saddle", "saddles"},
                                        {"maximum", "maxima"},
                                        {"inconclusive", "inconclusive"}}) {
    Report::List found;
    for (const Report& point : points) {
      if (point.text("verdict") == verdict) found.push_back(point);
    }
    add(found, verdict, colour++);
    story.numbers.emplace_back(plural, std::to_string(found.size()), found.size());
    if (!found.empty()) {
      counts += fmt::format("{} {} {}", counts.empty() ? ":" : ",", found.size(),
                            found.size() == 1 ? verdict : plural);
    }
  }
  // Minima of loss 0 would stretch a logarithmic axis over their rounding errors.
  panel.y.spacing = Spacing::linear;
  story.find("{} led to {}{}. A survey may miss some.", counted(group.number("starts"), "start"),
             counted(points.size(), "distinct critical point"), counts);
  add_survey_table(story, points);
  for (const auto& [stop, words] : kStops) {
    double starts = 0;
    for (const Report& point : others)
      starts += shown(point, "stop") == stop ? number_or_nan(point, "found") : 0;
    if (starts > 0) story.go_on("{} {}.", counted(starts, "start"), words);
  }
  if (number_or_nan(group, "not_finite") > 0)
    story.go_on("{} met infinity or NaN.", counted(group.number("not_finite"), "start"));
  story.figures.push_back(
      {"survey",
       "Critical points",
       "One mark for each distinct point, so equal ones overlap. A rising trend means that "
       "points of high loss are saddles with many ways down.",
       {},
       {std::move(panel)}});
  return story;
}

std::string meaning_of(const std::string& verdict, const Report& group) {
  if (verdict == "minimum" || verdict == "maximum") {
    return fmt::format("This is a local {}: the gradient vanishes and the loss curves {} in every direction.",
                       verdict, verdict == "minimum" ? "up" : "down");
  }
  if (verdict == "saddle")
    return "The gradient vanishes, and the loss curves up in some directions and down in others.";
  if (verdict == "inconclusive") {
    return is(group, "kink") ? "The gradient vanishes here but jumps or is undefined next to it, so the "
                               "Hessian cannot decide."
                             : "The gradient vanishes, but the Hessian cannot decide, since an eigenvalue "
                               "has no certain sign.";
  }
  const auto beyond_error = [&](const std::string& end, double sign) {
    const Doubles values = column(group, end);
    return !values.empty() && sign * values[0] > group.vector(end + "_residual").at(0) +
                                                     number_or_nan(group, "eigenvalue_error");
  };
  const bool up = beyond_error("top", 1), down = beyond_error("bottom", -1);
  return fmt::format(
      "The gradient has length {}, and no tiny Newton step removes it, so this is neither a minimum nor a "
      "saddle. {}",
      shown(group, "gradient_norm"),
      up && down ? "The loss curves both up and down, so it is not convex here."
      : up       ? "No downward curvature was found."
      : down     ? "No upward curvature was found."
                 : "No curvature was found.");
}

void add_descent(Story& story, const std::string& verdict, const Report& group) {
  if (!group.has("descent")) {
    if (verdict == "not-critical")
      story.go_on("No step along the gradient lowered the loss by more than rounding.");
    if (verdict == "saddle")
      story.go_on("The decrease along the bottom eigenvector is too small to measure.");
    if (verdict == "inconclusive")
      story.go_on(
          "No descent was found along the directions that were probed, which does not prove a minimum. "
          "If it is one, `lossland llc` measures how degenerate it is.");
    return;
  }
  const Report& descent = group.group("descent");
  const std::string direction = short_vector(descent, "direction");
  story.go_on("A step of {} {}{} lowers the loss by {}{}.", shown(descent, "distance", 3),
              verdict == "not-critical" ? "against the gradient"
              : verdict == "saddle"     ? "along the bottom eigenvector"
                                        : "along a probed direction",
              direction.empty() ? "" : " " + direction, shown(descent, "decrease"),
              verdict == "inconclusive" ? ", so this is not a minimum" : "");
}

// A function of a few variables gets all its eigenvalues, from the top, with their eigenvectors.
void add_curvature_table(Story& story, const Report& group) {
  if (!group.has("eigenvectors") || group.array("eigenvectors").shape().at(1) > kShownCoordinates)
    return tabulate_eigenvalues(story, group);
  const Doubles rows = group.vector("eigenvectors");
  const auto width = static_cast<std::size_t>(group.array("eigenvectors").shape()[1]);
  Texts values = cells(column(group, "eigenvalues"), 6), vectors;
  std::ranges::reverse(values);
  for (std::size_t end = rows.size(); end > 0; end -= width)
    vectors.push_back(tuple_of(ConstSpan(rows).subspan(end - width, width)));
  story.table({{"eigenvalue", values}, {"eigenvector", vectors}});
}

void add_refinement(Story& story, const Report& group) {
  const Report& refinement = group.group("refinement");
  const Doubles losses = refinement.vector("loss"), norms = refinement.vector("gradient_norm");
  story.detail("Refined in {} Newton-MR steps over a distance of {}: loss {} to {}, gradient norm {} to {}",
               shown(refinement, "steps"), shown(refinement, "distance", 3), number(losses.at(0), 6),
               shown(group, "loss", 6), number(norms.at(0)), shown(group, "gradient_norm", 3));
  if (const std::string point = short_vector(group, "point"); !point.empty())
    story.detail("Point: {}", point);
  const auto curve = [&](const Doubles& values, Axis y) {
    return Panel{.x = {.label = "Newton-MR step", .whole = true},
                 .y = std::move(y),
                 .series = {{.mark = Mark::joined_points, .x = counting(losses.size(), 0), .y = values}}};
  };
  for (const auto& [stop, words] : kStops) {
    if (refinement.text("stop") == stop) story.find("The refinement {}.", words);
  }
  story.figures.push_back({"refinement",
                           "The way to the critical point",
                           "Refinement lowers the gradient's norm, not the loss, which may rise.",
                           story.findings,
                           {curve(norms, {"gradient norm", Spacing::logarithmic}), curve(losses, {"loss"})}});
}

}  // namespace

Story tell_classify(const Report& group, const Report& model) {
  if (group.has("points")) return tell_survey(group);
  if (!group.has("verdict")) return {};
  const std::string& verdict = group.text("verdict");
  Story story;
  draw_eigenvalues(story, group);
  if (group.has("refinement")) add_refinement(story, group);
  add_curvature_table(story, group);
  story.find("Verdict{}: {}. {}", on_subset(group, model), verdict, meaning_of(verdict, group));
  if (group.has("positive") && !is(group, "kink")) {
    story.go_on("Of the eigenvalues, {} positive, {} negative and {} zero within {}.",
                shown(group, "positive") + (group.integer("positive") == 1 ? " is" : " are"),
                shown(group, "negative"), shown(group, "zero"), shown(group, "eigenvalue_error", 2));
  }
  if (group.has("miss_chance"))
    story.go_on("The chance that an eigenvalue of the other sign was missed is at most {}.",
                shown(group, "miss_chance", 2));
  add_descent(story, verdict, group);
  if (is(group, "converged", false) &&
      (!group.has("refinement") || group.group("refinement").text("stop") == "critical"))
    story.go_on("The computation has not converged. Raise --max-products, or change --tolerance.");
  story.tabulate("verdict", group, "verdict");
  return story;
}

}  // namespace lossland::figures
