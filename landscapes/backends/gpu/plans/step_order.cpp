#include "landscapes/backends/gpu/plans/step_order.hpp"

#include <algorithm>

namespace lossland::gpu {
namespace {

bool overlap(const std::vector<Stretch>& some, const std::vector<Stretch>& others) {
  return std::ranges::any_of(some, [&](const Stretch& a) {
    return std::ranges::any_of(others, [&](const Stretch& b) {
      return a.bank == b.bank && std::max(a.first, b.first) < std::min(a.end, b.end);
    });
  });
}

}  // namespace

// Only the nearest steps are compared, so that the time does not grow with the square of their number. A step
// waits for all that came 32 to 64 steps before it, and through them for all that are still older.
Indices StepOrder::add(std::vector<Stretch> read, std::vector<Stretch> written) {
  constexpr Index kNear = 31, kFar = 64;
  Step step{std::move(read), std::move(written)};
  Indices awaited;
  for (Index back = 0; back < std::min(kFar, std::ssize(steps_)); ++back) {
    const Index number = std::ssize(steps_) - 1 - back;
    const Step& earlier = steps_[number];
    if ((step.ended >> back & 1) != 0) continue;
    if (back < kNear && !overlap(step.written, earlier.written) && !overlap(step.written, earlier.read) &&
        !overlap(step.read, earlier.written))
      continue;
    awaited.push_back(number);
    step.ended |= (earlier.ended << 1 | 1) << back;
  }
  steps_.push_back(std::move(step));
  return awaited;
}

}  // namespace lossland::gpu
