#include "tools/run/progress.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ostream>
#include <utility>

#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr double kFirstBar = 0.5;
constexpr double kBetweenBars = 0.1;
constexpr double kFirstLine = 10;
constexpr double kMostBetweenLines = 300;
constexpr std::size_t kBarWidth = 24;

}  // namespace

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Progress::Progress(std::ostream& stream, int columns, std::function<double()> clock)
    : stream_(stream),
      columns_(columns),
      clock_(std::move(clock)),
      created_(clock_()),
      next_shown_(created_ + (columns > 0 ? kFirstBar : kFirstLine)) {}

void Progress::update(std::string_view name, double done, double total) {
  const std::lock_guard lock(mutex_);
  const double now = clock_();
  auto place = starts_.find(name);
  if (place == starts_.end()) place = starts_.emplace(name, Start{now, done}).first;
  Start& start = place->second;
  if (done < start.done) start = {now, done};
  if (now < next_shown_ || (columns_ == 0 && done == start.done)) return;

  const double share = total > 0 ? std::clamp(done / total, 0.0, 1.0) : 0;
  std::string state = total > 0 ? fmt::format("{:.0f}%", 100 * share)
                                : fmt::format("{:.0f} done in {}", done, format_duration(now - start.time));
  if (done > start.done && done < total)
    state += ", " + format_duration((now - start.time) * (total - done) / (done - start.done)) + " left";
  if (columns_ == 0) {
    stream_ << name << ": " << state << std::endl;
    next_shown_ = now + std::min(kMostBetweenLines, (now - created_) / 2);
    return;
  }
  // A line that wrapped could not be redrawn.
  const std::size_t room = columns_ - 1;
  if (total > 0 && name.size() + kBarWidth + state.size() + 4 <= room)
    state = fmt::format("[{:<{}}] {}", std::string(static_cast<std::size_t>(share * kBarWidth), '='),
                        kBarWidth, state);
  const std::string line = std::string(name.substr(0, room - std::min(room, state.size() + 1))) + " " + state;
  stream_ << "\r" << line.substr(0, room) << "\033[K" << std::flush;
  bar_is_shown_ = true;
  next_shown_ = now + kBetweenBars;
}

void Progress::forget(std::string_view name) {
  const std::lock_guard lock(mutex_);
  starts_.erase(std::string(name));
}

void Progress::say(const std::string& line) {
  const std::lock_guard lock(mutex_);
  clear();
  stream_ << line << (line.ends_with('\n') ? "" : "\n") << std::flush;
}

void Progress::clear() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(bar_is_shown_, false)) stream_ << "\r\033[K" << std::flush;
}

}  // namespace lossland
