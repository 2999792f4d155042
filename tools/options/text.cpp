#include "tools/options/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lossland {
namespace {

// Characters of UTF-8, not bytes.
Index width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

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

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  Indices widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += "  " + row[i] + std::string(widths[i] - width_of(row[i]), ' ');
    table += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return table;
}

}  // namespace lossland
