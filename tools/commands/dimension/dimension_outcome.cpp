#include "tools/commands/dimension/dimension_outcome.hpp"

#include <fmt/core.h>

#include <array>

#include "io/names.hpp"

namespace lossland {
namespace {

constexpr Index kFewScoringSamples = 500;
constexpr std::array kScoreNames{"accuracy", "gain", "loss", "exp(-loss)"};
constexpr std::array kStatusNames{"converged", "still-improving", "diverged"};

template <class Item, class Field>
Doubles column(const std::vector<Item>& items, Field Item::*field) {
  Doubles values;
  for (const Item& item : items) values.push_back(item.*field);
  return values;
}

Report run_report(const DimensionRun& run) {
  const RunResult& result = run.result;
  const std::vector<RunCheck>& curve = result.curve;
  Report report;
  report.set("dimension", run.dimension)
      .set("seed", run.seed)
      .set("score", run.score)
      .set("loss", result.loss)
      .set("accuracy", result.accuracy)
      .set("status", kStatusNames.at(static_cast<std::size_t>(result.status)))
      .set("epochs", curve.empty() ? 0.0 : curve.back().epoch)
      .set("lr", curve.empty() ? kNotMeasured : curve.front().lr)
      .set("epoch", column(curve, &RunCheck::epoch), Shown::file_only)
      .set("rate", column(curve, &RunCheck::lr), Shown::file_only)
      .set("training_loss", column(curve, &RunCheck::training_loss), Shown::file_only)
      .set("validation_loss", column(curve, &RunCheck::validation_loss), Shown::file_only)
      .set("validation_accuracy", column(curve, &RunCheck::validation_accuracy), Shown::file_only)
      .set("z", result.point, Shown::file_only);
  return report;
}

Report report_of(const DimensionResult& result, const DimensionOptions& options,
                 const std::string& projection) {
  Indices dims, seeds;
  Report::List runs, baseline_runs;
  for (const DimensionLevel& level : result.levels) {
    dims.push_back(level.dimension);
    seeds.push_back(std::ssize(level.runs));
    for (const DimensionRun& run : level.runs) runs.push_back(run_report(run));
  }
  for (const DimensionRun& run : result.baseline.runs) baseline_runs.push_back(run_report(run));

  Report report;
  report.set("dims", dims)
      .set("scores", column(result.levels, &DimensionLevel::score))
      .set("baseline", result.baseline.score)
      .set("d90", result.d90)
      .set("d90_interval", nullptr)
      .set("d90_confidence", 0.95)
      .set("d90_fraction", nullptr);
  if (result.d90) {
    const auto [low, high] = result.interval.value();
    if (high) {
      report.set("d90_interval", Indices{low, *high});
    } else {
      report.set("d90_interval", Doubles{static_cast<double>(low), std::numeric_limits<double>::infinity()});
    }
    report.set("d90_fraction",
               static_cast<double>(*result.d90) / static_cast<double>(result.baseline.dimension));
  }
  report.set("parameters", result.baseline.dimension)
      .set("projection", projection)
      .set("score", kScoreNames.at(static_cast<std::size_t>(result.score)))
      .set("threshold", options.threshold)
      .set("target", result.target)
      .set("start", result.from_fresh_weights ? "fresh" : "given")
      .set("already_solved", result.already_solved.has_value())
      .set("constant", result.constant)
      .set("score_errors", column(result.levels, &DimensionLevel::score_error))
      .set("seeds", seeds)
      .set("losses", column(result.levels, &DimensionLevel::loss))
      .set("accuracies", column(result.levels, &DimensionLevel::accuracy))
      .set("baseline_loss", result.baseline.loss)
      .set("baseline_accuracy", result.baseline.accuracy)
      .set("training_samples", result.training_samples)
      .set("validation_samples", result.validation_samples)
      .set("scoring_samples", result.scoring_samples)
      .set("runs", runs)
      .set("baseline_runs", baseline_runs);
  return report;
}

// "3 runs (d = 64, 128, direct)", or nothing.
std::string runs_that_are(RunStatus status, const DimensionResult& result) {
  Index total = 0;
  std::string where;
  const auto add = [&](const DimensionLevel& level, const std::string& name) {
    const Index count = level.count(status);
    total += count;
    if (count > 0) where += (where.empty() ? "" : ", ") + name;
  };
  for (const DimensionLevel& level : result.levels) {
    add(level, (where.empty() ? "d = " : "") + std::to_string(level.dimension));
  }
  add(result.baseline, "direct");
  return total == 0 ? "" : fmt::format("{} run{} ({})", total, total == 1 ? "" : "s", where);
}

Report::Texts notes_of(const DimensionResult& result) {
  Report::Texts notes;
  if (const auto& solved = result.already_solved) {
    notes.push_back(fmt::format(
        "The model already solves this task: it starts at {:.4g} and the baseline, at {:.4g}, is no clear "
        "improvement. So this is measured from fresh weights.",
        solved->first, solved->second));
  }
  if (result.scoring_samples > 0 && result.scoring_samples < kFewScoringSamples) {
    notes.push_back(
        fmt::format("Only {} samples give the scores, which widens the interval. Give more with --test-data.",
                    result.scoring_samples));
  }
  if (result.d90 == 0)
    notes.emplace_back(
        "The start passes without any training. To measure what training adds, use --score gain.");
  if (const std::string runs = runs_that_are(RunStatus::still_improving, result); !runs.empty()) {
    notes.push_back("Still improving at the end: " + runs + ". More --epochs may change d90.");
  }
  if (const std::string runs = runs_that_are(RunStatus::diverged, result); !runs.empty()) {
    notes.push_back(
        "Diverged, and left out of the means: " + runs +
        (result.training_samples > 0 ? ". Try a lower --lr." : ". The loss may have no lower bound."));
  }
  return notes;
}

}  // namespace

Outcome dimension_outcome(const DimensionResult& result, const DimensionOptions& options,
                          const std::string& projection) {
  Report report = report_of(result, options, projection);
  return {.report = report.set("unbeaten_constant", result.unbeaten_constant).set("notes", notes_of(result)),
          .converged = result.converged};
}

}  // namespace lossland
