#include "tools/commands/command.hpp"

#include <algorithm>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

class ScopedRunner : public Runner {
 public:
  ScopedRunner(Runner& outer, const std::string& scope) : outer_(outer), prefix_(scope + ": ") {}

  std::vector<Vector> run(const Round& round) override {
    Round scoped = round;
    scoped.name = prefix_ + round.name;
    if (!round.stage.job.empty()) scoped.stage.job = prefix_ + round.stage.job;
    return outer_.run(scoped);
  }
  void step(std::string_view name, double done, double total) override {
    outer_.step(prefix_ + std::string(name), done, total);
  }

 private:
  Runner& outer_;
  std::string prefix_;
};

Options run_options(const Command& command) {
  using enum OptionType;
  const std::string named = "; by default named after the model, the command and a hash";
  const std::string written[] = {"the report" + named, "a report to write", "the model file" + named,
                                 "the file to write"};
  return {
      {.name = "out",
       .help = written[static_cast<int>(command.writes)],
       .placeholder = "FILE",
       .changes_result = false},
      {.name = "force", .type = flag, .help = "replace a file that exists", .changes_result = false},
      {.name = "json", .type = flag, .help = "print the result as JSON", .changes_result = false},
      {.name = "config",
       .help = "read options from lines of `name = value`",
       .placeholder = "FILE",
       .changes_result = false},
      {.name = "threads",
       .type = integer,
       .help = "by default one per core; results do not depend on it",
       .least = 0,
       .most = 4096,
       .changes_result = false},
  };
}

bool declares(const Options& options, const std::string& name) {
  return std::any_of(options.begin(), options.end(),
                     [&](const Option& option) { return option.name == name; });
}

}  // namespace

void name_batch_norm(Outcome& outcome, const std::string& mode) {
  if (outcome.report.find("batch_norm") == nullptr) outcome.report.set("batch_norm", mode);
}

const Command& command_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  refuse("there is no command '{}'.{} `lossland --help` lists them", name, suggestion(name, names));
}

Options all_options(const Command& command) {
  const Options reports = {
      {.name = "reports", .type = OptionType::inputs, .help = "report files", .placeholder = "REPORT"}};
  Options all = command.options;
  for (const Options& common :
       {command.takes == Takes::reports ? reports : problem_options(), run_options(command)}) {
    for (const Option& option : common) {
      if (!declares(command.options, option.name)) all.push_back(option);
    }
  }
  return all;
}

Settings settings_of_part(const Command& command, const Settings& outer, const OptionValues& values) {
  Settings settings(all_options(command));
  for (const Option& option : settings.options()) {
    const bool common = declares(problem_options(), option.name) || !declares(command.options, option.name);
    if (common && outer.declares(option.name) && outer.given(option.name))
      settings.set_all(option.name, outer.texts(option.name));
  }
  for (const auto& [name, value] : values) settings.set(name, value);
  if (command.prepare) command.prepare(settings);
  return settings;
}

Outcome run_part(const Command& command, const Context& outer, const Problem& problem,
                 const OptionValues& values, const std::string& scope,
                 const std::function<void(const Outcome&)>& publish) {
  const Settings settings = settings_of_part(command, outer.settings, values);
  const auto run = [&](const Context& scoped) {
    Context context{settings,      &problem,    scoped.runner,
                    scoped.output, scoped.note, publish ? publish : scoped.publish,
                    scoped.claim};
    context.plan = scoped.plan;
    context.among_ranks = scoped.among_ranks;
    return command.run(context);
  };
  return run_part(run, outer, problem, scope);
}

Outcome run_part(const std::function<Outcome(const Context&)>& run, const Context& outer,
                 const Problem& problem, const std::string& scope) {
  ScopedRunner runner(outer.runner, scope);
  Outcome outcome = run({.settings = outer.settings,
                         .loaded = &problem,
                         .runner = runner,
                         .output = outer.output,
                         .note = outer.note,
                         .claim = outer.claim,
                         .plan = outer.plan,
                         .among_ranks = outer.among_ranks});
  name_batch_norm(outcome, problem.batch_norm_name());
  return outcome;
}

}  // namespace lossland
