#include "tools/run/memory_plan.hpp"

#include <algorithm>

#include "landscapes/backends/backend.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "tools/options/text.hpp"
#include "tools/ranks/ranks.hpp"
#include "tools/run/memory_needs.hpp"
#include "tools/run/process_memory.hpp"

namespace lossland {
namespace {

constexpr Index kMiB = Index{1} << 20;
// Code that has not run yet, and the libraries' buffers for writing a report.
constexpr Index kLaterBytes = 7 * kMiB;
// A thread's stack and heap, and the small buffers of its kernels.
constexpr Index kThreadBytes = 4 * kMiB;

// Rounded up, with a margin for what the next run measures differently.
std::string option_value(Index bytes) {
  const Index mebibytes = ceil_div(bytes + bytes / 200, kMiB) + 2;
  if (mebibytes < 10'240) return fmt::format("{}M", mebibytes);
  return fmt::format("{}G", ceil_div(mebibytes, 1024));
}

class Planner {
 public:
  Planner(const Command& command, const Settings& settings, const Problem& problem)
      : command_(command), settings_(settings), problem_(problem) {
    host_backend().release_idle_memory();
    const auto held = [&] { return resident_memory() - problem.data().releasable_bytes(); };
    const Index before = held();
    needs_ = needs_of(command, settings, problem);
    loaded_ = problem.origin().cost.held + std::max<Index>(held() - before, 0);
    need_ = loaded_ + kLaterBytes + kThreadBytes + needs_.least();
    counted_ = needs_.solver_wish == 0 ? need_ : counted_bytes(problem) + needs_.least();
  }

  MemoryPlan plan(Ranks* ranks) const {
    const Index memory = memory_limit(settings_);
    Vector extra = {static_cast<double>(
        std::clamp<Index>((memory - counted_ - needs_.critical_test) / 2, 0, needs_.solver_wish))};
    // Their shares of the samples differ, but all must take the same steps.
    if (ranks != nullptr) ranks->broadcast(extra);
    const auto solver_extra = static_cast<Index>(extra[0]);
    Index left = memory - need_ - solver_extra;
    if (left < 0 || problem_.origin().cost.peak > memory) throw InputError(refusal());

    MemoryPlan plan{.limit = memory,
                    .solver = needs_.solver + solver_extra,
                    .limits_solver = solver_extra < needs_.solver_wish,
                    .task = needs_.task};
    if (left < needs_.critical_test) plan.no_critical_test = refusal();
    if (left >= needs_.critical_test) left -= needs_.critical_test;

    plan.threads = static_cast<int>(std::min<Index>(thread_count(), 1 + left / kThreadBytes));
    left -= (plan.threads - 1) * kThreadBytes;
    if (problem_.data().releasable_bytes() > left) problem_.data().release();
    left -= problem_.data().releasable_bytes();
    plan.slack = std::min(left / 4 / plan.threads, AllocatorSlack::kUsual);
    plan.spare = left - plan.threads * plan.slack;
    return plan;
  }

 private:
  // From here on, the solvers' half of the counted rest leaves room for what was measured but not counted.
  Index enough() const {
    const Index uncounted = std::clamp<Index>(need_ - counted_, 0, needs_.solver_wish);
    return std::max(need_ + needs_.critical_test + uncounted, problem_.origin().cost.peak);
  }

  std::string refusal() const {
    const Index loading = problem_.origin().cost.peak;
    std::vector<std::string> parts = {format_bytes(need_ - needs_.least()) + " for the program" +
                                      (problem_.is_network() ? ", the model and the data" : "")};
    const auto add = [&](Index bytes, const char* what) {
      if (bytes >= kMiB) parts.push_back(format_bytes(bytes) + what);
    };
    add(needs_.engine, " to compute the loss and its derivatives");
    add(needs_.analysis + needs_.solver, " for vectors and results");
    add(needs_.critical_test, " to test a point that is nearly critical");
    add(enough() - need_ - needs_.critical_test, " in reserve");
    if (loading == enough()) parts = {"reading the model and the data takes that much"};

    const std::vector<std::string> remedies =
        loading == enough() ? std::vector<std::string>() : needs_.remedies;
    return fmt::format("{} needs {} of memory ({}), and {} {}. Give --memory {}{}{}", command_.name,
                       format_bytes(enough()), join(parts, "; "),
                       settings_.has("memory") ? "--memory is" : "the default, half of what is available, is",
                       format_bytes(memory_limit(settings_)), option_value(enough()),
                       remedies.empty() ? "" : ". Less is needed with ", join(remedies, ", or "));
  }

  const Command& command_;
  const Settings& settings_;
  const Problem& problem_;
  Needs needs_;
  // The process as it is, without data that could stay in its file; with all that the command needs; and
  // the same by counting alone.
  Index loaded_ = 0, need_ = 0, counted_ = 0;
};

}  // namespace

MemoryPlan plan_memory(const Command& command, const Settings& settings, const Problem& problem,
                       Ranks* ranks) {
  return Planner(command, settings, problem).plan(ranks);
}

void within(const MemoryPlan& plan, const std::function<void()>& body) {
  const AllocatorSlack slack(plan.slack);
  const SpareMemory spare(plan.spare, plan.task);
  with_threads(plan.threads < thread_count() ? plan.threads : 0, body);
}

}  // namespace lossland
