#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland::io {

struct Cell {
  // Numbers as programs write them are read while the row is split. Anything else is left to parse_cell().
  enum Kind { other, whole, with_point, with_comma };

  // Without the quotation marks and spaces around it. It points into the file's text.
  std::string_view text;
  Kind kind = other;
  double value = 0;
};

// Splits a text into rows of cells. With a space as the delimiter, any run of spaces separates.
class CsvRows {
 public:
  CsvRows(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // Moves to the next row that is not empty. Returns false at the end, or at a quote that is never closed.
  bool next();
  bool is_at_end() const { return rest_.empty(); }

  // Rows count from 1, as a spreadsheet shows them.
  Index number() const { return number_; }
  std::string_view line() const { return line_; }
  // Without the empty cells at the end of the row, unless they are among the first `width`.
  std::span<const Cell> cells(std::size_t width = 0) const {
    return {cells_.data(), std::max(count_, std::min(width, count_with_empty_))};
  }
  Index count_with_empty() const { return static_cast<Index>(count_with_empty_); }

 private:
  std::string_view rest_, line_;
  char delimiter_;
  Index number_ = 0;
  std::vector<Cell> cells_;
  std::size_t count_ = 0, count_with_empty_ = 0;
};

// A cell's text, with each doubled quotation mark written once.
std::string unescaped(std::string_view cell);

// NumPy starts its header and its comments with "# ". Returns the line without that mark.
std::string_view without_comment_mark(std::string_view line);
// A marked line is a comment, unless it could be a row of a table with `width` columns.
bool is_comment(std::string_view line, std::span<const Cell> cells, Index width);

struct CellNumber {
  double value = 0;
  // The decimal mark, '.' or ',', that it has or that its thousands separators imply. Otherwise 0.
  char mark = 0;
  // As in 1,234, where the mark might separate thousands.
  bool is_ambiguous = false;
  bool has_thousands = false;
};

// A finite number with either decimal mark, or true or false. Thousands separators are read where they cannot
// be a decimal mark, as in 1,200.5, or where they are known to be `thousands`.
std::optional<CellNumber> parse_cell(std::string_view cell, char thousands = 0);

// Whether the cell is a name. Anything that starts with a number, such as $5, 4 kg or 2021-03-04, is not.
bool is_word(std::string_view cell);

// Empty, or one of the words that programs write for a missing value.
bool is_missing(std::string_view cell);

}  // namespace lossland::io
