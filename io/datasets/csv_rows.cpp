#include "io/datasets/csv_rows.hpp"

#include <csv.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <exception>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

constexpr std::size_t kChunkBytes = 1 << 14;
constexpr std::size_t kMaxCells = 4'000'000;

// Gathers libcsv's cells into rows. No exception may pass through the C library.
struct Rows {
  const std::function<bool(Index, Cells)>& visit;
  bool skip_empty_cells;
  std::string text;
  std::vector<std::size_t> ends;
  std::vector<std::string_view> cells;
  Index row = 0;
  int previous_end = 0;
  bool stopped = false;
  std::exception_ptr error;

  void add_cell(std::string_view cell) {
    if (cell.empty() && skip_empty_cells) return;
    if (ends.size() == kMaxCells) refuse("row {} is past the limit of {} cells", row + 1, kMaxCells);
    text += cell;
    ends.push_back(text.size());
  }

  void end_row(int end) {
    const bool rest_of_crlf = std::exchange(previous_end, end) == '\r' && end == '\n' && ends.empty();
    if (rest_of_crlf) return;
    ++row;
    cells.clear();
    std::size_t start = 0;
    for (const std::size_t stop : ends) {
      cells.emplace_back(text.data() + start, stop - start);
      start = stop;
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (!cells.empty()) stopped = !visit(row, cells);
    text.clear();
    ends.clear();
  }

  template <class Step>
  static void run(void* self, Step step) {
    auto& rows = *static_cast<Rows*>(self);
    try {
      if (!rows.stopped) step(rows);
    } catch (...) {
      rows.error = std::current_exception();
      rows.stopped = true;
    }
  }
};

void on_cell(void* cell, std::size_t size, void* self) {
  Rows::run(self, [&](Rows& rows) { rows.add_cell(trimmed({static_cast<const char*>(cell), size})); });
}

void on_row(int end, void* self) {
  Rows::run(self, [&](Rows& rows) { rows.end_row(end); });
}

std::optional<double> parse_double(std::string_view text) {
  const char* const end = text.data() + text.size();
  // Whole numbers, which fill the largest files, take a third of the time this way.
  int whole = 0;
  if (const auto parsed = std::from_chars(text.data(), end, whole);
      parsed.ptr == end && parsed.ec == std::errc{})
    return whole;
  double value = 0;
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ptr != end || parsed.ec != std::errc{} || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace

std::string_view trimmed(std::string_view cell) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  for (std::size_t before = std::string_view::npos; cell.size() != before;) {
    before = cell.size();
    if (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
    if (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
    if (cell.starts_with(kNoBreakSpace)) cell.remove_prefix(2);
    if (cell.ends_with(kNoBreakSpace)) cell.remove_suffix(2);
  }
  return cell;
}

bool for_each_row(std::string_view text, char delimiter, const std::function<bool(Index, Cells)>& visit) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, delimiter);
  csv_set_blk_size(&parser, std::min<std::size_t>(text.size() + 1, 1 << 20));
  Rows rows{visit, delimiter == ' '};
  for (std::size_t at = 0; at < text.size() && !rows.stopped; at += kChunkBytes) {
    const std::string_view chunk = text.substr(at, kChunkBytes);
    if (csv_parse(&parser, chunk.data(), chunk.size(), on_cell, on_row, &rows) != chunk.size())
      throw std::bad_alloc();
  }
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  const bool closed = rows.stopped || csv_fini(&parser, on_cell, on_row, &rows) == 0;
  if (rows.error) std::rethrow_exception(rows.error);
  return closed;
}

std::optional<CellNumber> parse_cell(std::string_view cell) {
  if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') cell.remove_prefix(1);
  const auto mark = std::find_if(cell.begin(), cell.end(), [](char c) { return c == '.' || c == ','; });
  std::string with_point;
  if (mark != cell.end() && *mark == ',') with_point.assign(cell)[mark - cell.begin()] = '.';
  if (const auto value = parse_double(with_point.empty() ? cell : with_point)) {
    const bool ambiguous = cell.end() - mark == 4 && std::abs(*value) >= 1 && std::abs(*value) < 1000;
    return CellNumber{*value, mark == cell.end() ? '\0' : *mark, ambiguous};
  }
  const std::string word = lowercase(cell);
  if (word == "true" || word == "false") return CellNumber{word == "true" ? 1.0 : 0.0};
  return std::nullopt;
}

bool is_missing(std::string_view cell) {
  static const std::set<std::string> kWords = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"};
  return kWords.contains(lowercase(cell));
}

}  // namespace lossland::io
