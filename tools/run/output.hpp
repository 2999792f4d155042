#pragma once

#include <optional>

#include "io/journal.hpp"
#include "tools/run/run.hpp"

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
  // WriteRules refuses. `id` is that of the run's record.
  Output(Path file, const Run& run, const std::string& id, WriteRules rules);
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

 private:
  Path file_;
  const Run& run_;
  WriteRules rules_;
  std::optional<Journal> journal_;
  std::vector<Path> claimed_;
  bool writes_unfinished_ = false;
  std::optional<Outcome> unwritten_;
  double next_write_ = 0;
  std::recursive_mutex mutex_;
};

}  // namespace lossland
