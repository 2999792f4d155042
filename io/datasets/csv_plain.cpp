#include "io/datasets/csv_plain.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cmath>
#include <memory>
#include <type_traits>

#include "io/datasets/csv_rows.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::io {
namespace {

constexpr std::size_t kTaskBytes = 1 << 18;

// Removes the first line from `text`, and returns it without its ending.
std::string_view take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find('\n'), text.size());
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0));
}

// Empty unless each row above the table is one line.
std::string_view body_of(std::string_view text, const CsvLayout& layout) {
  for (Index row = 1; row < layout.first_row; ++row) {
    const std::string_view line = take_line(text);
    if (line.find('\r') != std::string_view::npos ||
        !for_each_row(line, layout.delimiter, [](Index, Cells) { return true; }))
      return {};
  }
  return text.substr(0, text.find_last_not_of("\r\n") + 1);
}

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Each take_ function returns where its cell ends; null if it is not plain.
inline const char* take_number(const char* start, const char* end, double& value) {
  // Up to 15 digits and a power of ten are both exact, so their quotient is correctly rounded.
  static constexpr std::array kPowers{1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const bool negative = start != end && *start == '-';
  const char* const first = start + (negative ? 1 : 0);
  const char* at = first;
  std::uint64_t digits = 0;
  for (; at != end && is_digit(*at); ++at) digits = 10 * digits + (*at - '0');
  Index decimals = 0;
  const Index wholes = at - first;
  if (at != end && *at == '.') {
    for (++at; at != end && is_digit(*at); ++at, ++decimals) digits = 10 * digits + (*at - '0');
  }
  if (wholes > 0 && wholes + decimals < std::ssize(kPowers) && (at == end || (*at != 'e' && *at != 'E'))) {
    value = static_cast<double>(static_cast<std::int64_t>(digits) * (negative ? -1 : 1));
    if (decimals > 0) value /= kPowers[decimals];
    return at;
  }
  const auto parsed = std::from_chars(start, end, value);
  return parsed.ec == std::errc{} && std::isfinite(value) ? parsed.ptr : nullptr;
}

const char* take_text(const char* start, const char* end, char delimiter, std::string_view& text) {
  const bool quoted = start != end && *start == '"';
  const char* const first = start + (quoted ? 1 : 0);
  const char* const stop = std::find(first, end, quoted ? '"' : delimiter);
  const std::string_view cell(first, stop - first);
  text = trimmed(cell);
  if (text.empty() || cell.find_first_of("\"\r") != std::string_view::npos || (quoted && stop == end))
    return nullptr;
  return stop + (quoted ? 1 : 0);
}

enum class Fit { plain, needs_doubles, irregular };

class PlainReader {
 public:
  PlainReader(std::string_view body, const CsvLayout& layout)
      : layout_(layout), columns_(layout.names.size()) {
    while (!body.empty()) {
      const std::size_t end = std::min(body.find('\n', kTaskBytes), body.size() - 1) + 1;
      tasks_.push_back(body.substr(0, end));
      body.remove_prefix(end);
    }
    first_rows_.resize(tasks_.size() + 1);
    parallel_for(std::ssize(tasks_), [&](Index task) {
      for (std::string_view rest = tasks_[task]; !rest.empty(); take_line(rest)) ++first_rows_[task + 1];
    });
    for (std::size_t task = 0; task < tasks_.size(); ++task) first_rows_[task + 1] += first_rows_[task];
    for (Index i = 0; i < std::ssize(layout.inputs); ++i) columns_[layout.inputs[i]] = {Role::input, i};
    for (Index i = 0; i < std::ssize(layout.targets); ++i)
      columns_[layout.targets[i]] = {layout.text_target ? Role::label : Role::target, i};
  }

  Index rows() const { return first_rows_.back(); }

  // Every column is used once, except that the first may hold row names.
  bool has_plain_columns() const {
    return layout_.inputs.size() + layout_.targets.size() + (columns_[0].role == Role::name ? 1 : 0) ==
               columns_.size() &&
           std::none_of(columns_.begin() + 1, columns_.end(), [](Column c) { return c.role == Role::name; });
  }

  template <class T>
  Fit read(PlainTable& table) const {
    const Index width = std::ssize(layout_.inputs);
    const Index target_width = layout_.text_target ? 0 : std::ssize(layout_.targets);
    const std::shared_ptr<T[]> inputs = std::make_unique_for_overwrite<T[]>(rows() * width);
    std::vector<double> targets(rows() * target_width);
    table.labels.resize(layout_.text_target ? rows() : 0);
    std::atomic<Fit> fit = Fit::plain;
    parallel_for(std::ssize(tasks_), [&](Index task) {
      std::string_view rest = tasks_[task], label;
      for (Index row = first_rows_[task]; !rest.empty() && fit == Fit::plain; ++row) {
        const Fit found =
            read_row(take_line(rest), inputs.get() + row * width, targets.data() + row * target_width, label);
        if (found != Fit::plain) fit = found;
        if (layout_.text_target) table.labels[row] = label;
      }
    });
    if (fit != Fit::plain) return fit;
    table.inputs = Array({rows(), width}, std::span<const T>(inputs.get(), rows() * width), inputs);
    const bool narrow = std::ranges::all_of(targets, fits_float);
    table.targets =
        Array({rows(), target_width}, std::move(targets)).as(narrow ? Dtype::float32 : Dtype::float64);
    return Fit::plain;
  }

 private:
  enum class Role { name, input, target, label };
  struct Column {
    Role role = Role::name;
    Index place = 0;
  };

  template <class T>
  Fit read_row(std::string_view line, T* inputs, double* targets, std::string_view& label) const {
    const char delimiter = layout_.delimiter;
    const char* at = line.data();
    const char* const end = at + line.size();
    for (const Column& column : columns_) {
      if (&column != columns_.data() && (at == end || *at++ != delimiter)) return Fit::irregular;
      while (at != end && *at == ' ') ++at;
      double value = 0;
      if (column.role == Role::input || column.role == Role::target) {
        at = take_number(at, end, value);
      } else {
        std::string_view name;
        at = take_text(at, end, delimiter, column.role == Role::label ? label : name);
      }
      if (at == nullptr) return Fit::irregular;
      if (column.role == Role::target) targets[column.place] = value;
      if (column.role != Role::input) continue;
      if (std::is_same_v<T, float> && !fits_float(value)) return Fit::needs_doubles;
      inputs[column.place] = static_cast<T>(value);
    }
    return at == end ? Fit::plain : Fit::irregular;
  }

  const CsvLayout& layout_;
  std::vector<Column> columns_;
  // Runs of whole lines.
  std::vector<std::string_view> tasks_;
  Indices first_rows_;
};

}  // namespace

std::optional<PlainTable> read_plain_table(std::string_view text, const CsvLayout& layout) {
  // Between semicolons, a point may separate thousands.
  if (layout.delimiter == ';') return std::nullopt;
  const std::string_view body = body_of(text, layout);
  const PlainReader reader(body, layout);
  // A cell takes two bytes, so short rows cannot ask for much memory.
  const bool may_be_filled = reader.rows() <= (std::ssize(body) + 1) / (2 * std::ssize(layout.names));
  if (reader.rows() == 0 || !may_be_filled || !reader.has_plain_columns()) return std::nullopt;
  PlainTable table;
  Fit fit = reader.read<float>(table);
  if (fit == Fit::needs_doubles) fit = reader.read<double>(table);
  return fit == Fit::plain ? std::optional(std::move(table)) : std::nullopt;
}

}  // namespace lossland::io
