#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/needs.hpp"
#include "analysis/runner.hpp"
#include "io/files.hpp"
#include "io/reports/report.hpp"
#include "tools/options/options.hpp"
#include "tools/problem/problem.hpp"
#include "tools/run/resources.hpp"

namespace lossland {

// What a command found. A command neither prints it nor writes it.
struct Outcome {
  // What --json prints, and the group /<command> of the report. "batch_norm" is added unless it is set.
  Report report;
  // Entries for the root of the report, such as "xdirection". Never in the JSON.
  Report root;
  // For people: whole lines, each ending in a newline. If it is empty, figures::summary() words the report.
  std::string summary;
  // False gives exit status 3.
  bool converged = true;
  // What a command that writes Writes::model has made.
  std::optional<Model> model;
  // Options that were left to the run, with the Texts that would repeat its choice.
  Report chosen_settings;
};

// What a command is given.
struct Context {
  const Settings& settings;
  // Null where the command takes reports. Use problem().
  const Problem* loaded = nullptr;
  Runner& runner;
  // The file that will be written; empty if none.
  Path output;
  // Says one line at once, on stderr.
  std::function<void(const std::string& line)> note = [](const std::string&) {};
  // Offers what there is so far, between rounds. The latest is written as an unfinished report every few
  // seconds and on interruption.
  std::function<void(const Outcome& so_far)> publish = [](const Outcome&) {};
  // Call before computing, for each further file or folder that the command will write itself. Refuses one
  // that is unwritable, is an input, or exists without --force (unless this run made it before it stopped).
  std::function<void(const Path& file)> claim = [](const Path&) {};

  MemoryPlan plan;
  // What loading the problem took, before the command was called.
  double seconds_used = 0;
  // Other ranks run the command too, and would not follow a decision that is made outside a unit.
  bool among_ranks = false;

  const Problem& problem() const { return *loaded; }
};

enum class Takes {
  // MODEL and --data, or --function and --at.
  problem,
  // The same, but a model file needs no data, and the loss is not computed without.
  model,
  // REPORT..., read with settings.texts("reports"). No problem options.
  reports,
};

enum class Writes {
  report,
  // Nothing without -o.
  report_if_asked,
  // Outcome::model, with the report inside the file. For a formula, only the report.
  model,
  // The command writes Context::output itself, which has been claimed. -o is required.
  own_file,
};

struct Command {
  std::string name;
  // One line, for the list of commands.
  std::string purpose;
  // For --help: paragraphs and examples.
  std::string description;
  Takes takes = Takes::problem;
  Writes writes = Writes::report;
  // Otherwise --manifold is refused.
  bool on_manifolds = false;
  // Its own; the common ones are added. One with the name of a common option replaces it.
  Options options;
  std::function<Outcome(const Context&)> run;
  // The memory that `run` takes beyond the problem. It is asked before there is a plan, so its context has
  // only the plan's limit. Whatever it loads or compiles is measured.
  std::function<Needs(const Context&)> needs = [](const Context&) { return Needs(); };
  // Optional. Before anything is loaded: refuses options that do not go together, and sets defaults that
  // depend on others.
  std::function<void(Settings&)> prepare;
  // Optional. Once the finished report is on disk, also when it was there already: makes what derives from
  // it, such as a page. Returns lines to print.
  std::function<std::string(const Path& report)> after_writing;
  // The report's entries are groups named after other commands, and go to the root of the file.
  bool composite = false;
  // Nothing is computed before `run`, which then sets the group "model" in Outcome::root. For a command that
  // may have no time for all the samples.
  bool introduces_itself = false;
  // Optional. Whether several ranks share out the samples, instead of the units of rounds. The command must
  // then call its landscape from one thread at a time, other than through its runner.
  std::function<bool(const Settings&)> splits_samples;
  // Optional. What the command line prints in place of a run, if the options ask for something without a
  // model.
  std::function<std::optional<Outcome>(const Settings&)> answer;
};

// Every command, in the order of --help.
const std::vector<Command>& commands();
// Refuses an unknown name, with a suggestion.
const Command& command_named(std::string_view name);
// The command's own options and the common ones.
Options all_options(const Command& command);

}  // namespace lossland
