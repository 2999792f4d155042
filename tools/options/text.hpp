#pragma once

#include <string>
#include <vector>

#include "io/figures/style.hpp"
#include "io/names.hpp"
#include "landscapes/landscape.hpp"

// Numbers and tables as messages show them.
namespace lossland {

// "8 s", "3 min 20 s", "2 h 5 min"
std::string format_duration(double seconds);
// "1.5 GiB"
std::string format_bytes(Index bytes);
// "loss 0.4972, accuracy 86.05%"
std::string format_value(const Value& value);
using figures::format_table;

}  // namespace lossland
