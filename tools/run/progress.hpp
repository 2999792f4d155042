#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <mutex>
#include <string>

namespace lossland {

// On a clock that only moves forward.
double seconds_now();

// Shows how far the work is and how long it has left. On a terminal that is one line, redrawn. In a log it is
// a line after ten seconds, then ever fewer. Work that ends quickly shows nothing. Thread-safe.
class Progress {
 public:
  // `columns` is the terminal's width, or 0 for a log.
  Progress(std::ostream& stream, int columns, std::function<double()> clock = seconds_now);
  ~Progress() { clear(); }

  // `total` is 0 if unknown. The time left comes from the rate since the first update of that name, so work
  // that an earlier run did is not counted as fast.
  void update(std::string_view name, double done, double total);
  void forget(std::string_view name);
  // Prints a line that stays.
  void say(const std::string& line);
  void clear();

 private:
  struct Start {
    double time;
    double done;
  };

  std::ostream& stream_;
  int columns_;
  std::function<double()> clock_;
  double created_;
  double next_shown_;
  bool bar_is_shown_ = false;
  std::map<std::string, Start, std::less<>> starts_;
  std::recursive_mutex mutex_;
};

}  // namespace lossland
