#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "analysis/runner.hpp"
#include "io/journal.hpp"
#include "tools/run/progress.hpp"

namespace lossland {

// Keeps each unit's result in a journal and takes those that are there, shows progress, and stops between
// units when asked to.
class ResumableRunner : public Runner {
 public:
  // Without a journal, nothing is kept.
  ResumableRunner(Journal* journal, Progress& progress) : journal_(journal), progress_(progress) {}

  std::vector<Record> run(const Round& round) override;
  void step(std::string_view name, double done, double total) override;

 protected:
  using Deliver = std::function<void(Index unit, Record result)>;

  // Computes the `missing` units of the round and delivers each, from any thread.
  virtual void compute(const Round& round, const Indices& missing, const Deliver& deliver);

 private:
  Journal* journal_;
  Progress& progress_;
  std::mutex mutex_;
  std::set<std::string> names_;
  // Rounds of several units that are running. The first has the progress bar.
  std::atomic<int> counted_rounds_ = 0;
};

}  // namespace lossland
