#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "io/datasets/csv_layout.hpp"
#include "landscapes/core/array.hpp"

namespace lossland::io {

struct PlainTable {
  // A row for each sample. Each is float32 if that loses nothing, else float64.
  Array inputs;
  Array targets;
  // In place of `targets`, if they are text. They point into the file's text.
  std::vector<std::string_view> labels;
};

// Reads a table as programs write large ones, on all threads: a row on each line, every cell filled, and
// numbers with decimal points. Nothing if it holds anything else, which is for_each_row()'s to read or
// refuse.
std::optional<PlainTable> read_plain_table(std::string_view text, const CsvLayout& layout);

}  // namespace lossland::io
