#include "tools/run/resumable_runner.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "tools/cli/signals.hpp"

namespace lossland {
namespace {

// Counts itself among the running rounds for as long as it lives.
class Counted {
 public:
  Counted(std::atomic<int>& count, int weight)
      : count_(count), weight_(weight), first_(count.fetch_add(weight) == 0) {}
  ~Counted() { count_ -= weight_; }
  bool is_shown() const { return first_ && weight_ > 0; }

 private:
  std::atomic<int>& count_;
  int weight_;
  bool first_;
};

}  // namespace

std::vector<Record> ResumableRunner::run(const Round& round) {
  if (const std::lock_guard lock(mutex_); !names_.insert(round.name).second)
    throw std::logic_error(
        fmt::format("two rounds are named '{}', so one would get the other's results", round.name));
  const auto key_of = [&](Index unit) { return fmt::format("{} of {}: {}", unit, round.units, round.name); };
  std::vector<Record> results(round.units);
  Indices missing;
  for (Index unit = 0; unit < round.units; ++unit) {
    std::optional<Record> kept = journal_ != nullptr ? journal_->find(key_of(unit)) : std::nullopt;
    kept ? void(results[unit] = std::move(*kept)) : missing.push_back(unit);
  }

  const Stage stage = round.stage.job.empty() ? Stage{round.name, 0, round.units, round.units} : round.stage;
  // A lone unit tells more through step().
  const Counted counted(counted_rounds_, stage.total > 1 ? 1 : 0);
  Index done = round.units - std::ssize(missing);
  const auto advance = [&](Index units) {
    const std::lock_guard lock(mutex_);
    done += units;
    // Recalled units took no time, and would make the rest seem quick.
    if (!counted.is_shown() || missing.empty()) return;
    const double share = static_cast<double>(done) / static_cast<double>(round.units);
    progress_.update(stage.job,
                     static_cast<double>(stage.begin) + share * static_cast<double>(stage.end - stage.begin),
                     static_cast<double>(stage.total));
  };
  advance(0);
  compute(round, missing, [&](Index unit, Record result) {
    if (journal_ != nullptr) journal_->append(key_of(unit), result);
    results[unit] = std::move(result);
    advance(1);
  });
  if (counted.is_shown() && stage.end == stage.total) progress_.forget(stage.job);
  return results;
}

void ResumableRunner::compute(const Round& round, const Indices& missing, const Deliver& deliver) {
  const auto compute_one = [&](Index place) {
    stop_if_requested();
    deliver(missing[place], round.compute(missing[place]));
    return Record();
  };
  Runner::run({round.name, std::ssize(missing), compute_one, round.side_by_side});
}

void ResumableRunner::step(std::string_view name, double done, double total) {
  stop_if_requested();
  if (counted_rounds_ == 0) progress_.update(name, done, total);
}

}  // namespace lossland
