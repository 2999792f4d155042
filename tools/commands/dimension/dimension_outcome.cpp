#include "tools/commands/dimension/dimension_outcome.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr Index kFewScoringSamples = 500;
constexpr std::array kScoreNames{"accuracy", "gain", "loss", "exp(-loss)"};
constexpr std::array kScoreMeanings{"held-out accuracy", "share of the baseline's gain in held-out accuracy",
                                    "share of the baseline's reduction in loss", "exp(-loss)"};
constexpr std::array kStatusNames{"converged", "still-improving", "diverged"};

template <class Item, class Field>
Vector column(const std::vector<Item>& items, Field Item::*field) {
  Vector values;
  for (const Item& item : items) values.push_back(item.*field);
  return values;
}

Index count_of(const DimensionLevel& level, RunStatus status) {
  return std::count_if(level.runs.begin(), level.runs.end(),
                       [&](const DimensionRun& run) { return run.result.status == status; });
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
      .set("d90_fraction", nullptr);
  if (result.d90) {
    const auto [low, high] = result.interval.value();
    if (high) {
      report.set("d90_interval", Indices{low, *high});
    } else {
      report.set("d90_interval", Vector{static_cast<double>(low), std::numeric_limits<double>::infinity()});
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

std::string shown(double value) { return std::isnan(value) ? "-" : fmt::format("{:.4g}", value); }

std::string table_of(const DimensionResult& result) {
  const bool raw_accuracy = result.score == Score::gain;
  std::vector<std::vector<std::string>> rows{{"d", "score", "+-", raw_accuracy ? "accuracy" : "loss", "seeds",
                                              result.training_samples > 0 ? "epochs" : "steps", ""}};
  const auto add = [&](std::string name, const DimensionLevel& level, const char* mark) {
    Vector epochs;
    for (const DimensionRun& run : level.runs) {
      if (!run.result.curve.empty()) epochs.push_back(run.result.curve.back().epoch);
    }
    const auto fixed = [](double value) { return std::isnan(value) ? "-" : fmt::format("{:.4f}", value); };
    rows.push_back({std::move(name), fixed(level.score), fixed(level.score_error),
                    shown(raw_accuracy ? level.accuracy : level.loss), std::to_string(level.runs.size()),
                    shown(std::ceil(mean_of_measured(epochs))), mark});
  };
  for (const DimensionLevel& level : result.levels) {
    add(format_count(level.dimension), level, level.dimension == result.d90 ? "<- d90" : "");
  }
  if (!result.baseline.runs.empty()) add(format_count(result.baseline.dimension), result.baseline, "direct");
  return format_table(rows);
}

std::string target_of(const DimensionResult& result, const DimensionOptions& options) {
  const std::string share = fmt::format("{} ({:g}% of the", shown(result.target), 100 * options.threshold);
  if (result.score != Score::gain && result.score != Score::loss) {
    return fmt::format("{} baseline's {})", share, shown(result.baseline.score));
  }
  const auto measure = result.score == Score::gain ? &DimensionLevel::accuracy : &DimensionLevel::loss;
  return fmt::format("{} way from {} to the baseline's {})", share, shown(result.levels.front().*measure),
                     shown(result.baseline.*measure));
}

std::string finding_of(const DimensionResult& result, const DimensionOptions& options) {
  const Index parameters = result.baseline.dimension;
  const std::string target = target_of(result, options);
  if (!result.d90) {
    const Index largest = result.levels.back().dimension;
    if (std::isnan(result.levels.back().score))
      return fmt::format("d90 is unknown: every run at d = {} diverged.\n", format_count(largest));
    if (largest == parameters)
      return fmt::format("No d up to all {} parameters scores {}.\n", format_count(largest), target);
    return fmt::format("d90 is above {}: no d up to there scores {}. To look further, {}.\n",
                       format_count(largest), target,
                       options.dimensions.empty() ? "raise --max-dim" : "leave out --dims");
  }
  const auto [low, high] = result.interval.value();
  const std::string range = high ? fmt::format("{} to {}", format_count(low), format_count(*high))
                                 : fmt::format("{} or more", format_count(low));
  const std::string basis = options.seeds > 1 ? fmt::format("95% bootstrap over {} seeds", options.seeds)
                                              : "one seed, so only the gap to the last d that failed";
  return fmt::format(
      "d90 = {} ({}; {}), the first d measured to score {}.\nd90/D = {:.3g} of {} parameters.\n",
      format_count(*result.d90), range, basis, target,
      static_cast<double>(*result.d90) / static_cast<double>(parameters), format_count(parameters));
}

// "3 runs (d = 64, 128, direct)", or nothing.
std::string runs_that_are(RunStatus status, const DimensionResult& result) {
  Index total = 0;
  std::string where;
  const auto add = [&](const DimensionLevel& level, const std::string& name) {
    const Index count = count_of(level, status);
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
        "The model already solves this task: it starts at {} and the baseline, at {}, is no clear "
        "improvement. So this is measured from fresh weights.",
        shown(solved->first), shown(solved->second)));
  }
  if (result.scoring_samples > 0 && result.scoring_samples < kFewScoringSamples) {
    notes.push_back(
        fmt::format("Only {} samples give the scores, and the interval does not include their sampling "
                    "error. Give more with --test-data.",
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

// Whether the runs that decide d90 ended well. A limit on epochs that the user set is no failure.
bool is_settled(const DimensionResult& result, const DimensionOptions& options) {
  const auto ended_well = [&](const DimensionLevel& level) {
    const bool limited = options.training.epochs || options.training.patience == 0;
    return count_of(level, RunStatus::diverged) == 0 &&
           (limited || count_of(level, RunStatus::still_improving) == 0);
  };
  const auto passing =
      std::find_if(result.levels.begin(), result.levels.end(),
                   [&](const DimensionLevel& level) { return level.dimension == result.d90; });
  return ended_well(result.baseline) && (passing == result.levels.begin() || ended_well(*std::prev(passing)));
}

}  // namespace

Outcome dimension_outcome(const DimensionResult& result, const DimensionOptions& options,
                          const std::string& projection) {
  Outcome outcome{.report = report_of(result, options, projection), .converged = is_settled(result, options)};
  outcome.summary = fmt::format("Random subspaces ({}) around {}. Score: {}.\n", projection,
                                result.from_fresh_weights ? "fresh weights" : "the given point",
                                kScoreMeanings.at(static_cast<std::size_t>(result.score)));
  if (result.training_samples > 0) {
    outcome.summary +=
        fmt::format("Samples: {} to train, {} to choose the rate and stop, {} to score.\n",
                    format_count(result.training_samples), format_count(result.validation_samples),
                    format_count(result.scoring_samples));
  }
  outcome.summary += table_of(result) + finding_of(result, options);
  const Report::Texts notes = notes_of(result);
  for (const std::string& note : notes) outcome.summary += note + "\n";
  outcome.report.set("notes", notes);
  return outcome;
}

}  // namespace lossland
