#pragma once

#include "io/reports/report_file.hpp"
#include "tools/commands/command.hpp"
#include "tools/problem/introduction.hpp"
#include "tools/run/progress.hpp"

// The one way in which a command runs. The command line (execute.hpp) adds files, a journal and printing, and
// other programs (in_memory.hpp) keep the result.
namespace lossland {

// Refuses options that do not go together, and sets the defaults that depend on others.
void complete_settings(const Command& command, Settings& settings);

// With `ranks`, they share out the samples if the command does that.
Problem load_problem(const Command& command, const Settings& settings, Ranks* ranks,
                     const Subject& subject = {});

class Run {
 public:
  // Divides the memory, and calls `body` within that plan and within --threads. If `problem` is null, it is
  // loaded, unless the command takes reports. `ranks` may be null.
  static void start(const Command& command, const Settings& settings, const Problem* problem, Ranks* ranks,
                    const std::function<void(Run&)>& body);

  const Command& command() const { return command_; }
  // It is null if the command takes reports.
  const Problem* problem() const { return problem_; }
  // The files and folders that the run reads.
  const std::vector<Path>& inputs() const { return inputs_; }

  // For work that went before start(), which a budget of time includes.
  void count_time_from(double seconds) { started_ = seconds; }
  // Hashes the inputs and the settings, after which no input may change. Call it before report_of().
  RunRecord& identify();
  // Evaluates the model, unless the command does that itself.
  const Introduction& introduce();

  // Where a run puts its results. The members are those of Context.
  struct Destination {
    Path output;
    std::function<void(const Outcome& so_far)> publish = [](const Outcome&) {};
    std::function<void(const Path& file)> claim;
  };
  Outcome compute(Runner& runner, Progress& progress, const Destination& destination) const;
  ReportFile report_of(Outcome outcome, bool finished) const;

 private:
  Run(const Command& command, const Settings& settings) : command_(command), settings_(settings) {}

  // Adds what every outcome has.
  void finish(Outcome& outcome) const;

  const Command& command_;
  const Settings& settings_;
  const Problem* problem_ = nullptr;
  bool among_ranks_ = false;
  double started_ = seconds_now();
  InputLog opened_;
  MemoryPlan plan_;
  std::vector<Path> inputs_;
  RunRecord record_;
  Introduction introduction_;
};

// What --json prints of a report's content.
std::string json_of(const Command& command, const Report& content);

}  // namespace lossland
