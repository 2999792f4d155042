#include "tools/run/in_memory.hpp"

#include "io/models/model_file.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "tools/run/output.hpp"
#include "tools/run/resumable_runner.hpp"

namespace lossland {
namespace {

// Stops on a flag of its own, since one process may hold several runs.
class StoppableRunner : public ResumableRunner {
 public:
  StoppableRunner(Progress& progress, const std::atomic<bool>& stop)
      : ResumableRunner(nullptr, progress), stop_(stop) {}

  std::vector<Record> run(const Round& round) override {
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

// An empty file counts too, since nothing is lost with it. A report that holds trained weights does not.
bool is_report_or_figure(const Path& file) {
  if (std::filesystem::is_directory(file)) return false;
  if (hdf5::is_hdf5(file)) {
    const hdf5::Group root = hdf5::open(file);
    return read_run_record(file) && !is_model_file(root) && !root.has("weights");
  }
  const std::string start = lowercase(read_start(file, 1024));
  const auto has_tag = [&](std::string_view tag) {
    return start.starts_with('<') && start.find(tag) != std::string::npos;
  };
  return start.empty() || start.starts_with("\x89png") || start.starts_with("%pdf") ||
         start.starts_with("gif8") || start.starts_with("figure,panel,quantity,series,") ||
         start.starts_with("\"model\",\"parameters\"") || has_tag("html") || has_tag("<svg");
}

}  // namespace

Settings settings_of(const Command& command, const std::map<std::string, std::vector<std::string>>& values,
                     HeldInputs held) {
  Settings settings(all_options(command));
  for (const auto& [name, texts] : values) {
    if (!settings.declares(name)) refuse("{} has no option --{}", command.name, name);
    settings.set_all(name, texts);
  }
  settings.held = std::move(held);
  complete_settings(command, settings);
  return settings;
}

Finding run_in_memory(const Command& command, const Settings& settings, const Problem& problem,
                      Progress& progress, const std::atomic<bool>& stop) {
  Finding finding;
  Run::start(command, settings, &problem, nullptr, [&](Run& run) {
    // Nothing says that the problem is the one in those files, so no command line may take this for its own.
    RunRecord& record = run.identify();
    record.id = hash_of(record.id + " in memory");
    run.introduce();
    const WriteRules rules{run.inputs(), settings.flag("force")};
    StoppableRunner runner(progress, stop);
    const Outcome outcome =
        run.compute(runner, progress, {.claim = [&](const Path& file) { rules.require_free(file); }});
    finding = {run.report_of(outcome, true), outcome.model, run.inputs(), outcome.chosen_settings};
  });
  return finding;
}

void require_replaceable(const Path& file, const Finding& finding) {
  WriteRules{finding.inputs, true}.require_free(file);
  if (!std::filesystem::exists(file) || is_report_or_figure(file)) return;
  refuse(
      "{} exists and is not a report or a figure, so it may hold a model or data. Choose another name, or "
      "delete it first",
      file.string());
}

void save_report(const Path& file, const Finding& finding) {
  require_replaceable(file, finding);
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
