#include "tools/run/rank_runner.hpp"

#include <algorithm>
#include <thread>

#include "analysis/packing.hpp"
#include "landscapes/backends/backend.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "tools/cli/cli.hpp"
#include "tools/cli/signals.hpp"

namespace lossland {
namespace {

// A message to rank 0 is a result followed by its unit's number, or one of these alone. Except for the last,
// it is answered with the next unit or kNoUnit.
constexpr double kNoUnit = -1;
constexpr double kLeaving = -2;

// Ranks exchange doubles, which hold either precision exactly. Each vector is followed by its precision.
Doubles flattened(const Record& record) {
  std::vector<Doubles> lists = {record.numbers};
  for (const Vector& vector : record.vectors) {
    lists.push_back(vector.to_doubles());
    lists.back().push_back(vector.empty() ? 0 : static_cast<int>(vector.precision()));
  }
  return pack_lists({lists.begin(), lists.end()});
}

Record record_of(ConstSpan flat) {
  const std::vector<ConstSpan> lists = packed_parts(flat);
  Record record({lists.front().begin(), lists.front().end()});
  for (const ConstSpan list : std::span(lists).subspan(1)) {
    const Space space{&host_backend(), std::ssize(list) - 1, static_cast<Precision>(list.back())};
    record.vectors.push_back(space.upload(list.first(space.size)));
  }
  return record;
}

}  // namespace

std::vector<Record> RankRunner::run(const Round& round) {
  if (shared_ != nullptr && !in_step_) return Runner::run(round);
  require_agreement(ranks_, round.name + " " + std::to_string(round.units),
                    "the steps of the analysis differ");
  const Round* outer = shared_.exchange(&round);
  std::vector<Record> results;
  try {
    results = ResumableRunner::run(round);
  } catch (...) {
    shared_ = outer;
    throw;
  }
  shared_ = outer;
  share(results);
  return results;
}

void RankRunner::step(std::string_view name, double done, double total) {
  if (failed_) std::rethrow_exception(failure_);
  ResumableRunner::step(name, done, total);
}

void RankRunner::compute(const Round& round, const Indices& missing, const Deliver& deliver) {
  if (in_step_) return compute_in_step(round, missing, deliver);
  ranks_.rank() == 0 ? hand_out(round, missing, deliver) : take_units(round);

  if (failed_) std::rethrow_exception(failure_);
}

void RankRunner::compute_in_step(const Round& round, const Indices& missing, const Deliver& deliver) {
  Doubles units(missing.begin(), missing.end());
  ranks_.broadcast(units);
  for (const double unit : units) {
    stop_if_requested();
    deliver(static_cast<Index>(unit), round.compute(static_cast<Index>(unit)));
  }
}

void RankRunner::hand_out(const Round& round, const Indices& missing, const Deliver& deliver) {
  std::atomic<Index> next = 0;
  const auto next_unit = [&] {
    stop_if_requested();
    const Index place = next++;
    return place < std::ssize(missing) && !failed_ ? static_cast<double>(missing[place]) : kNoUnit;
  };
  const auto serve = [&] {
    for (int present = ranks_.size() - 1; present > 0 && !failed_;) {
      Ranks::Message message = ranks_.receive();
      const double unit = message.values.back();
      message.values.pop_back();
      if (unit >= 0) deliver(static_cast<Index>(unit), record_of(message.values));
      unit == kLeaving ? void(--present) : ranks_.send(message.from, Doubles{next_unit()});
    }
  };
  const std::jthread server([&] { guarded(serve); });
  on_threads(round, [&] {
    for (double unit = next_unit(); unit >= 0; unit = next_unit())
      deliver(static_cast<Index>(unit), round.compute(static_cast<Index>(unit)));
  });
}

void RankRunner::take_units(const Round& round) {
  std::mutex one_exchange;
  const auto exchange = [&](Doubles result, double unit) {
    result.push_back(unit);
    const std::lock_guard lock(one_exchange);
    ranks_.send(0, result);
    const double answer = ranks_.receive().values.at(0);
    return failed_ ? kNoUnit : answer;
  };
  on_threads(round, [&] {
    for (double unit = exchange({}, kNoUnit); unit >= 0;)
      unit = exchange(flattened(round.compute(static_cast<Index>(unit))), unit);
  });
  if (!failed_) ranks_.send(0, Doubles{kLeaving});
}

void RankRunner::share(std::vector<Record>& results) {
  std::vector<Doubles> lists;
  for (std::size_t i = 0; ranks_.rank() == 0 && i < results.size(); ++i)
    lists.push_back(flattened(results[i]));
  Doubles all = pack_lists({lists.begin(), lists.end()});
  lists.clear();
  ranks_.broadcast(all);
  if (ranks_.rank() != 0) std::ranges::transform(packed_parts(all), results.begin(), record_of);
}

void RankRunner::on_threads(const Round& round, const std::function<void()>& work) {
  const Index workers = std::min(round.units, round.side_by_side > 0 ? round.side_by_side : thread_count());
  parallel_tasks(workers, [&](Index /*worker*/) { guarded(work); });
}

void RankRunner::guarded(const std::function<void()>& work) {
  const auto keep = [&](const std::exception_ptr& failure) {
    std::call_once(first_failure_, [&] { failure_ = failure; });
    failed_ = true;
  };
  try {
    work();
  } catch (const InputError& error) {
    // The other ranks are still in the round, so the command must not catch this and go on.
    keep(std::make_exception_ptr(RankFailure(kBadInput, error.what())));
  } catch (...) {
    keep(std::current_exception());
  }
}

}  // namespace lossland
