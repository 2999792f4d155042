#include "tools/commands/forecast.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/options/text.hpp"

namespace lossland {

Forecast::Forecast(const Context& context, std::string items, std::string afterwards)
    : context_(context), items_(std::move(items)), afterwards_(std::move(afterwards)) {}

void Forecast::advance(Index done, Index left) {
  const std::scoped_lock lock(mutex_);
  done_ += done;
  const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  // The first moments go to compiling the graph, and say little about the rest.
  if (said_ || left == 0 || elapsed < 1) return;
  const double seconds = elapsed * static_cast<double>(left) / static_cast<double>(done_);
  if (seconds < 1 && afterwards_.empty()) return;
  said_ = true;
  context_.note(forecast_line(left, items_, seconds, context_.problem().landscape()->samples()) +
                afterwards_);
}

std::string forecast_line(Index left, const std::string& items, double seconds, Index samples) {
  constexpr double kFewestSamples = 50;
  std::string line = fmt::format("The remaining {} {} will take about {}.", format_count(left), items,
                                 format_duration(seconds));
  const auto all = static_cast<double>(samples);
  if (seconds < 300 || all < 2 * kFewestSamples) return line;
  const double wanted = std::max(kFewestSamples, all * 120 / seconds);
  const double digit = std::pow(10, std::floor(std::log10(wanted)));
  const double fewer = std::round(wanted / digit) * digit;
  return line + fmt::format(" With --samples {:.0f} it would be about {}.", fewer,
                            format_duration(seconds * fewer / all));
}

}  // namespace lossland
