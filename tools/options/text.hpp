#pragma once

#include <string>
#include <vector>

#include "io/names.hpp"
#include "landscapes/landscape.hpp"

// Numbers and tables as summaries show them.
namespace lossland {

// "8 s", "3 min 20 s", "2 h 5 min"
std::string format_duration(double seconds);
// "1.5 GiB"
std::string format_bytes(Index bytes);
// "loss 0.4972, accuracy 86.05%"
std::string format_value(const Value& value);
// Aligned columns, each row indented and ending in a newline. The first row is the heading.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace lossland
