#include "tools/run/in_memory.hpp"

#include "io/models/model_file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "tools/problem/introduction.hpp"
#include "tools/run/identity.hpp"
#include "tools/run/memory_plan.hpp"
#include "tools/run/output.hpp"
#include "tools/run/resumable_runner.hpp"

namespace lossland {
namespace {

// Stops on a flag of its own, since one process may hold several runs.
class StoppableRunner : public ResumableRunner {
 public:
  StoppableRunner(Progress& progress, const std::atomic<bool>& stop)
      : ResumableRunner(nullptr, progress), stop_(stop) {}

  std::vector<Vector> run(const Round& round) override {
    Round checked = round;
    checked.compute = [&](Index unit) {
      if (stop_) throw Interrupted();
      return round.compute(unit);
    };
    return ResumableRunner::run(checked);
  }
  void step(std::string_view name, double done, double total) override {
    if (stop_) throw Interrupted();
    ResumableRunner::step(name, done, total);
  }

 private:
  const std::atomic<bool>& stop_;
};

}  // namespace

Settings settings_of(const Command& command, const std::map<std::string, std::vector<std::string>>& values) {
  Settings settings(all_options(command));
  for (const auto& [name, texts] : values) {
    if (!settings.declares(name)) refuse("{} has no option --{}", command.name, name);
    settings.set_all(name, texts);
  }
  if (settings.has("manifold") && !command.on_manifolds)
    refuse("{} does not work with --manifold", command.name);
  if (command.prepare) command.prepare(settings);
  return settings;
}

Finding run_in_memory(const Command& command, const Settings& settings, const Problem& problem,
                      Progress& progress, const std::atomic<bool>& stop) {
  Finding finding{.inputs = inputs_of(settings, &problem)};
  const WriteRules rules{finding.inputs, settings.flag("force")};
  const auto compute = [&](const MemoryPlan& plan) {
    RunRecord run = describe_run(command, settings, problem, plan, finding.inputs);
    // Nothing says that the problem is the one in those files, so no command line may take this for its own.
    run.id = hash_of(run.id + " in memory");
    Introduction introduction = introduce_run(command, settings, problem);
    if (!introduction.warning.empty()) introduction.text += introduction.warning + "\n";
    StoppableRunner runner(progress, stop);
    Outcome outcome = command.run({.settings = settings,
                                   .loaded = &problem,
                                   .runner = runner,
                                   .note = [&](const std::string& line) { progress.say(line); },
                                   .claim = [&](const Path& file) { rules.require_free(file); },
                                   .plan = plan});
    finding.model = std::exchange(outcome.model, std::nullopt);
    finding.report = assemble_report(command, std::move(run), introduction.report, introduction.text,
                                     std::move(outcome), true);
  };
  with_threads(static_cast<int>(settings.optional_integer("threads").value_or(0)), [&] {
    const MemoryPlan plan = plan_memory(command, settings, problem);
    within(plan, [&] { compute(plan); });
  });
  return finding;
}

void save_report(const Path& file, const Finding& finding) {
  WriteRules{finding.inputs, true}.require_free(file);
  hdf5::write_file(file, [&](const hdf5::Group& root) {
    ReportFile report = finding.report;
    if (finding.model && finding.model->graph) {
      write_model(root, *finding.model);
    } else if (finding.model) {
      Report weights;
      for (const ModelTensor& tensor : finding.model->tensors) weights.set(tensor.name, tensor.values);
      report.content.set("weights", weights, Shown::file_only);
    }
    write_report(root, report);
  });
}

}  // namespace lossland
