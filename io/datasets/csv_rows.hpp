#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "landscapes/core/shape.hpp"

namespace lossland::io {

// Cells come without surrounding spaces, and without the empty ones at the end of the row.
using Cells = std::span<const std::string_view>;

// Without the spaces around it.
std::string_view trimmed(std::string_view cell);

// Visits each row that is not empty until `visit` returns false. Rows count from 1, as a spreadsheet shows
// them. With a space as the delimiter, any run of spaces separates. Returns false if a quote is left open.
bool for_each_row(std::string_view text, char delimiter, const std::function<bool(Index row, Cells)>& visit);

struct CellNumber {
  double value = 0;
  // '.' or ',' if it has a decimal mark.
  char mark = 0;
  // As in 1,234, where the mark might separate thousands.
  bool ambiguous = false;
};

// A finite number with either decimal mark, or true or false.
std::optional<CellNumber> parse_cell(std::string_view cell);

// Whether float32 holds the number exactly.
inline bool fits_float(double value) { return std::abs(value) < 1e38 && static_cast<float>(value) == value; }

// Empty, or one of the words that programs write for a missing value.
bool is_missing(std::string_view cell);

}  // namespace lossland::io
