#include "tools/run/run.hpp"

#include "io/figures/describe/describe.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "tools/run/identity.hpp"
#include "tools/run/memory_plan.hpp"

namespace lossland {

void complete_settings(const Command& command, Settings& settings) {
  if (command.prepare) command.prepare(settings);
  if (command.takes == Takes::reports) {
    if (!settings.has("reports")) refuse("{} needs one or more report files", command.name);
  } else if (settings.has("manifold") && !command.on_manifolds) {
    refuse("{} does not work with --manifold", command.name);
  }
}

Problem load_problem(const Command& command, const Settings& settings, Ranks* ranks, const Subject& subject) {
  const bool splits = command.splits_samples && command.splits_samples(settings);
  return Problem::load(settings, command.takes == Takes::problem, splits ? ranks : nullptr, subject);
}

void Run::start(const Command& command, const Settings& settings, const Problem* problem, Ranks* ranks,
                const std::function<void(Run&)>& body) {
  with_threads(static_cast<int>(settings.optional_integer("threads").value_or(0)), [&] {
    Run run(command, settings);
    run.among_ranks_ = ranks != nullptr;
    const auto work = [&] {
      run.inputs_ = inputs_of(settings, run.problem_);
      body(run);
    };
    if (command.takes == Takes::reports) return work();
    const Problem loaded = problem != nullptr ? *problem : load_problem(command, settings, ranks);
    run.problem_ = &loaded;
    run.plan_ = plan_memory(command, settings, loaded, ranks);
    within(run.plan_, work);
  });
}

RunRecord& Run::identify() {
  record_ = describe_run(command_, settings_, *problem_, plan_, inputs_);
  opened_.pin();
  return record_;
}

const Introduction& Run::introduce() { return introduction_ = introduce_run(command_, settings_, *problem_); }

Outcome Run::compute(Runner& runner, Progress& progress, const Destination& destination) const {
  Outcome outcome = command_.run({.settings = settings_,
                                  .loaded = problem_,
                                  .runner = runner,
                                  .output = destination.output,
                                  .note = [&](const std::string& line) { progress.say(line); },
                                  .publish = destination.publish,
                                  .claim = destination.claim,
                                  .plan = plan_,
                                  .seconds_used = seconds_now() - started_,
                                  .among_ranks = among_ranks_});
  finish(outcome);
  return outcome;
}

void Run::finish(Outcome& outcome) const {
  if (problem_ != nullptr && outcome.report.find("batch_norm") == nullptr)
    outcome.report.set("batch_norm", problem_->batch_norm_name());
  if (outcome.summary.empty())
    outcome.summary = figures::summary(command_.name, outcome.report, introduction_.report);
}

ReportFile Run::report_of(Outcome outcome, bool finished) const {
  finish(outcome);
  ReportFile report{.run = record_};
  report.run.finished = finished;
  report.run.converged = finished && outcome.converged;
  const std::string& warning = introduction_.warning;
  report.run.summary = introduction_.text + (warning.empty() ? "" : warning + "\n") + outcome.summary;
  command_.composite ? report.content.merge(outcome.report)
                     : report.content.set(command_.name, outcome.report);
  report.content.set("model", introduction_.report, Shown::file_only);
  for (const Report::Entry& entry : outcome.root.entries())
    report.content.set(entry.key, entry.value, Shown::file_only);
  return report;
}

std::string json_of(const Command& command, const Report& content) {
  return to_json(command.composite ? content : content.group(command.name));
}

}  // namespace lossland
