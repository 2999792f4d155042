#include "io/datasets/csv_rows.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>

#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

constexpr std::size_t kMaxCells = 4'000'000;
constexpr std::array kPowersOfTen{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

std::string_view trimmed(std::string_view cell) {
  for (std::size_t before = std::string_view::npos; cell.size() != before;) {
    before = cell.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

// Each take_ function fills a cell that starts at `at` and returns its end, or null if there is none.
struct Splitter {
  const char* end;
  char delimiter;

  bool ends_cell(const char* at) const { return at == end || *at == delimiter || *at == '\n' || *at == '\r'; }

  // The cell still holds the one above it, which tells which way of reading is worth trying.
  const char* take_cell(const char* at, Cell& cell) const {
    if (int whole = 0; cell.kind <= Cell::whole) {
      const auto [stop, error] = std::from_chars(at, end, whole);
      cell = {{at, stop}, Cell::whole, static_cast<double>(whole)};
      if (error == std::errc{} && ends_cell(stop)) return stop;
    }
    while (at != end && *at == ' ') ++at;
    if (cell.text.size() <= kPowersOfTen.size())
      if (const char* const stop = take_short_decimal(at, cell)) return stop;
    const auto [stop, error] = std::from_chars(at, end, cell.value);
    cell.text = {at, stop};
    cell.kind = Cell::with_point;
    return error == std::errc{} && ends_cell(stop) && std::isfinite(cell.value) ? stop : take_text(at, cell);
  }

  // from_chars reads two integers in less time than one double. Up to 15 digits and a power of ten are both
  // exact, so their quotient is correctly rounded.
  const char* take_short_decimal(const char* at, Cell& cell) const {
    const char* const first = at + (at != end && *at == '-' ? 1 : 0);
    std::uint32_t whole = 0;
    std::uint64_t fraction = 0;
    const auto [mark, error] = std::from_chars(first, end, whole);
    if (error != std::errc{}) return nullptr;
    const bool has_mark = !ends_cell(mark) && (*mark == '.' || *mark == ',');
    const char* const stop = has_mark ? std::from_chars(mark + 1, end, fraction).ptr : mark;
    if (stop - first > std::ssize(kPowersOfTen) || !ends_cell(stop)) return nullptr;
    const double power = kPowersOfTen[has_mark ? stop - mark - 1 : 0];
    // A branch on the sign would be mispredicted half of the time.
    const auto sign = static_cast<double>(1 - 2 * (first - at));
    cell = {{at, stop},
            !has_mark      ? Cell::whole
            : *mark == '.' ? Cell::with_point
                           : Cell::with_comma,
            sign * (whole * power + static_cast<double>(static_cast<std::int64_t>(fraction))) / power};
    return stop;
  }

  const char* take_text(const char* at, Cell& cell) const {
    const char* stop = at;
    if (at == end || *at != '"') {
      while (!ends_cell(stop)) ++stop;
      cell = {trimmed({at, stop})};
      return stop;
    }
    // The closing mark is the first that is not doubled and has only spaces after it.
    for (++stop; (stop = std::find(stop, end, '"')) != end;) {
      cell = {trimmed({at + 1, stop})};
      if (++stop != end && *stop == '"') {
        ++stop;
        continue;
      }
      while (!ends_cell(stop) && (*stop == ' ' || *stop == '\t')) ++stop;
      if (ends_cell(stop)) return stop;
    }
    return nullptr;
  }
};

std::optional<double> parse_double(std::string_view text) {
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return stop == text.data() + text.size() && error == std::errc{} && std::isfinite(value)
             ? std::optional(value)
             : std::nullopt;
}

// Whether `separator` stands before each three digits of a whole number that has more, and nowhere else.
bool has_groups(std::string_view whole, char separator) {
  if (whole.starts_with('-')) whole.remove_prefix(1);
  for (std::size_t i = 0; i < whole.size(); ++i)
    if ((whole.size() - i) % 4 == 0 ? whole[i] != separator : whole[i] < '0' || whole[i] > '9') return false;
  return whole.size() > 4 && whole[0] > '0';
}

}  // namespace

bool CsvRows::next() {
  const Splitter splitter{rest_.data() + rest_.size(), delimiter_};
  while (!rest_.empty()) {
    ++number_;
    const char* at = rest_.data();
    auto cell = cells_.begin(), room = cells_.end();
    for (;; ++at) {
      if (cell == room) {
        if (cells_.size() == kMaxCells) refuse("a row is past the limit of {} cells", kMaxCells);
        cells_.emplace_back();
        room = cells_.end();
        cell = room - 1;
      }
      at = splitter.take_cell(at, *cell++);
      if (at == nullptr) return false;
      if (at == splitter.end || *at != splitter.delimiter) break;
    }
    line_ = {rest_.data(), at};
    rest_.remove_prefix(line_.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : rest_.empty() ? 0 : 1);
    count_with_empty_ = cell - cells_.begin();
    while (cell != cells_.begin() && (cell - 1)->text.empty()) --cell;
    count_ = cell - cells_.begin();
    if (count_ > 0) return true;
  }
  return false;
}

std::string unescaped(std::string_view cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i, 2) == "\"\"" ? 2 : 1) text += cell[i];
  return text;
}

std::string_view without_comment_mark(std::string_view line) {
  return line.starts_with("# ") || line == "#" ? trimmed(line.substr(1)) : line;
}

bool is_comment(std::string_view line, std::span<const Cell> cells, Index width) {
  const auto is_number = [](const Cell& cell) { return cell.kind != Cell::other; };
  return without_comment_mark(line).size() < line.size() &&
         (std::ssize(cells) != width || 2 * std::ranges::count_if(cells, is_number) < width);
}

std::optional<CellNumber> parse_cell(std::string_view cell, char thousands) {
  if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') cell.remove_prefix(1);
  // A space or an apostrophe between groups of three digits can only separate thousands.
  for (const char* space : {"\xC2\xA0", "\xE2\x80\xAF", " ", "'"}) {
    if (cell.find(space) == std::string_view::npos) continue;
    std::string spaced = boost::replace_all_copy(std::string(cell), space, " ");
    if (!has_groups(spaced.substr(0, spaced.find_first_of(".,")), ' ')) return std::nullopt;
    std::erase(spaced, ' ');
    return parse_cell(spaced, thousands);
  }
  const std::size_t first = cell.find_first_of(".,");
  CellNumber number{.mark = first == std::string_view::npos ? '\0' : cell[first]};
  std::string plain(cell);
  if (const char separator = number.mark; separator != 0) {
    const char other = separator == '.' ? ',' : '.';
    const bool grouped = has_groups(cell.substr(0, cell.find(other)), separator);
    number.has_thousands = grouped && (separator == thousands || cell.size() > first + 4);
    number.is_ambiguous = grouped && !number.has_thousands;
    if (number.has_thousands) {
      number.mark = other;
      std::erase(plain, separator);
    }
    std::ranges::replace(plain, ',', '.');
  }
  if (const auto value = parse_double(plain)) {
    number.value = *value;
    return number;
  }
  const std::string word = lowercase(cell);
  if (word == "true" || word == "false") return CellNumber{word == "true" ? 1.0 : 0.0};
  return std::nullopt;
}

bool is_word(std::string_view cell) {
  const auto first = std::ranges::find_if(cell, [](unsigned char c) { return std::isalnum(c) != 0; });
  return (first == cell.end() || std::isdigit(*first) == 0) && !parse_cell(cell);
}

bool is_missing(std::string_view cell) {
  static const std::set<std::string> kWords = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"};
  return kWords.contains(lowercase(cell));
}

}  // namespace lossland::io
