#pragma once

#include <optional>

#include "io/journal.hpp"
#include "io/reports/report_file.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// The rules for any file that a run is about to write.
struct WriteRules {
  std::vector<Path> inputs;
  bool force = false;

  // Refuses an input, a folder that holds one, and whatever lies in a folder that is one.
  void require_no_input(const Path& file) const;
  // Also refuses a file that cannot be written, and one that exists unless `force` or `ours` is set.
  void require_free(const Path& file, bool ours = false) const;
  // The same for a file that is written without a journal. Also refuses one that another run is writing.
  void require_idle(const Path& file, bool ours = false) const;
};

// The file of one run, from the checks before the work to the finished result.
class Output {
 public:
  // Unless the finished result is there already, locks the file and opens its journal. Refuses what
  // WriteRules refuses.
  Output(Path file, const Command& command, RunRecord run, WriteRules rules);
  ~Output();

  const Path& file() const { return file_; }
  // There is nothing to compute, and none of the calls below may be made.
  bool is_finished() const { return !journal_; }
  Journal& journal() { return *journal_; }

  // As in Context.
  void claim(const Path& file);
  void publish(const Outcome& so_far);
  // Writes the latest that was published. False if there is no unfinished report.
  bool write_unfinished();
  void write_finished(const Outcome& outcome);

  // The group "model", and the lines that go before the command's summary.
  Report model;
  std::string introduction;

 private:
  ReportFile report_of(Outcome outcome, bool finished) const;

  Path file_;
  const Command& command_;
  RunRecord run_;
  WriteRules rules_;
  std::optional<Journal> journal_;
  std::vector<Path> claimed_;
  bool writes_unfinished_ = false;
  std::optional<Outcome> unwritten_;
  double next_write_ = 0;
  std::recursive_mutex mutex_;
};

// `model` and `introduction` are as in Output.
ReportFile assemble_report(const Command& command, RunRecord run, const Report& model,
                           const std::string& introduction, Outcome outcome, bool finished);

// What --json prints of a report's content.
std::string json_of(const Command& command, const Report& content);

}  // namespace lossland
