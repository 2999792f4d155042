#pragma once

#include <exception>

#include "tools/ranks/ranks.hpp"
#include "tools/run/resumable_runner.hpp"

namespace lossland {

// Runs each round on all ranks, and gives each rank all of its results. Rank 0 keeps the journal.
class RankRunner : public ResumableRunner {
 public:
  // Units are handed out as ranks come free, unless `in_step`: where the landscape's samples are split over
  // the ranks, all compute each unit together.
  RankRunner(Ranks& ranks, bool in_step, Journal* journal, Progress& progress)
      : ResumableRunner(journal, progress), ranks_(ranks), in_step_(in_step) {}

  std::vector<Record> run(const Round& round) override;
  void step(std::string_view name, double done, double total) override;

 private:
  void compute(const Round& round, const Indices& missing, const Deliver& deliver) override;
  void compute_in_step(const Round& round, const Indices& missing, const Deliver& deliver);
  void hand_out(const Round& round, const Indices& missing, const Deliver& deliver);
  void take_units(const Round& round);
  void share(std::vector<Record>& results);
  // Calls `work` on as many threads as the round allows.
  void on_threads(const Round& round, const std::function<void()>& work);
  // Runs `work`. The first exception from any thread is kept, for step() and run() to throw.
  void guarded(const std::function<void()>& work);

  Ranks& ranks_;
  bool in_step_;
  // The round that the ranks are sharing. One that a unit starts stays on its rank.
  std::atomic<const Round*> shared_ = nullptr;
  std::atomic<bool> failed_ = false;
  std::once_flag first_failure_;
  std::exception_ptr failure_;
};

}  // namespace lossland
