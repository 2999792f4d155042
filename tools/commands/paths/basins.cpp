#include "analysis/overview/budget.hpp"
#include "tools/commands/analyze/steps.hpp"
#include "tools/commands/paths/connect.hpp"
#include "tools/commands/paths/partners.hpp"
#include "tools/commands/slices/slice.hpp"
#include "tools/problem/introduction.hpp"

namespace lossland {
namespace {

Problem on_samples(const Problem& all, Index count) {
  return count < all.landscape()->samples() ? all.with_samples(count) : all;
}

// The choice is a unit of work, so a run that is continued makes the same one.
Step step_within_budget(const Context& context, const Clock& clock) {
  const auto choose = [&](Index /*unit*/) -> Record {
    constexpr double kTimingShare = 0.05, kUsableShare = 0.8;
    // A repaired point takes about three passes over the samples, and the line before aligning takes one.
    constexpr Index kOtherLines = 4;
    const Problem& problem = context.problem();
    const double budget = context.settings.number("budget");
    const bool has_test = context.settings.has("test-data");
    Problem subset = problem;
    const auto task_on = [&](Index count) {
      SliceTask task = slice_task(subset = on_samples(problem, count), false);
      task.passes_per_point += has_test ? 1 : 0;
      return task;
    };
    const Index available = problem.landscape()->samples();
    const Speeds speeds = measure_speeds(task_on, available, clock, kTimingShare * budget);
    const auto [samples, steps] =
        fit_connection(speeds, available, kOtherLines, kUsableShare * budget - clock());
    return Doubles{static_cast<double>(samples), static_cast<double>(steps)};
  };
  const Doubles sizes = context.runner.run({"planning", 1, choose, 1}).front().numbers;
  Step step{"connect", {{"steps", static_cast<Index>(sizes[1])}}};
  if (sizes[0] > 0) step.sizes.emplace_back("samples", static_cast<Index>(sizes[0]));
  return step;
}

}  // namespace

Outcome compare_basins(const Context& context) {
  const Settings& settings = context.settings;
  const Problem& all = context.problem();
  const Clock clock = clock_from(context.seconds_used);
  const std::vector<Part> parts{{.name = "connect", .efforts = {{.sizes = {{"steps", 0}}}}}};
  const std::vector<Step> planned = planned_steps(settings, parts);
  const Problem other = partner_of(context, settings.texts("to").front());
  const Step step = planned.empty() ? step_within_budget(context, clock) : planned.front();
  const Problem problem = on_samples(all, step.size("samples").value_or(all.landscape()->samples()));
  require_finite_loss(problem);

  Outcome outcome;
  Problem end = other;
  const bool has_units = has_graph(all);
  if (has_units) {
    const Alignment alignment = align_to_model(context, other, probe_of(problem));
    outcome.report.set("align", report_of(alignment).set("method", settings.text("method")));
    end = other.at_model(alignment.model);
  }

  const Introduction introduction = introduce(problem);
  outcome.root.set("model", introduction.report);
  outcome.summary = introduction.text;
  if (!introduction.warning.empty()) context.note(introduction.warning);
  ConnectOptions options = connect_options(settings_of(parts.front(), step, settings), problem);
  options.for_training = all.landscape();
  SliceTask task = slice_task(problem, settings.has("test-data"));
  Connection found = connect(task, end.point(), options, context.runner);

  Report::List paths{report_of(found.line), report_of(found.along)};
  if (has_units) {
    const auto line_to = [&](const Problem& target, const char* title) {
      return report_of(
          score_line(task, {target.landscape(), target.point()}, kPathPoints, title, context.runner));
    };
    paths.front().set("name", "aligned");
    paths.insert(paths.begin(), line_to(other, "unaligned").set("name", "straight"));
    repair_between(task, problem, {end}, probe_of(problem));
    paths.insert(paths.end() - 1, line_to(end, "repaired"));
  }
  const Report::Texts plan{to_string(step)};
  const Report::Texts left_out(all.is_network() && !has_units ? 1 : 0,
                               "aligning and repairing, which need the native engine");
  outcome.report.set("basins", Report().set("paths", paths).set("samples", problem.landscape()->samples()));
  outcome.report.set("connect",
                     connection_outcome(std::move(found), problem).report.set("aligned", has_units));
  outcome.report.set("analyze", Report().set("plan", plan).set("left_out", left_out));
  outcome.chosen_settings.set("plan", plan);
  return outcome;
}

Needs basins_needs(const Context& context) {
  Needs needs = partners_needs(context, true);
  needs.then(connection_needs(*context.problem().landscape(), {}));
  needs.then(repaired_path_needs(context.problem()));
  return needs;
}

}  // namespace lossland
