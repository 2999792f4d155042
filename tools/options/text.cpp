#include "tools/options/text.hpp"

#include <fmt/core.h>

#include <cmath>

namespace lossland {

std::string format_duration(double seconds) {
  if (!(seconds < 1e9)) return "decades";
  if (seconds < 0.95) return fmt::format("{:.1f} s", seconds);
  const Index whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  const auto two_units = [](Index count, std::string_view large, std::string_view small) {
    return fmt::format("{} {}", count / 60, large) +
           (count % 60 == 0 ? "" : fmt::format(" {} {}", count % 60, small));
  };
  if (whole < 3600) return two_units(whole, "min", "s");
  if (seconds < 48 * 3600) return two_units(std::llround(seconds / 60), "h", "min");
  return fmt::format("{:.0f} days", seconds / (24 * 3600));
}

std::string format_bytes(Index bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", size, *prefix);
}

std::string format_value(const Value& value) {
  const std::string loss = fmt::format("loss {:.6g}", value.loss);
  return value.accuracy ? fmt::format("{}, accuracy {:.2f}%", loss, 100 * *value.accuracy) : loss;
}

}  // namespace lossland
