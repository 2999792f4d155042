#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <unordered_map>

#include "io/arrays/bytes.hpp"
#include "io/datasets/csv_layout.hpp"
#include "io/datasets/csv_rows.hpp"
#include "io/datasets/formats.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::io {
namespace {

// Whole targets from here up are quantities, not class numbers.
constexpr double kMaxClassNumber = 10'000;

constexpr std::size_t kPartBytes = 1 << 18;

// Whether float32 holds the number exactly. Tables stay in float32 if it does, which halves the memory of
// pixels.
bool fits_float(double value) { return std::abs(value) < 1e38 && static_cast<float>(value) == value; }
struct NeedsDoubles {};

// What the numbers in some rows show about the decimal mark.
struct Marks {
  // The first cell with each mark.
  std::string_view point, comma;
  // Whether some number shows that the mark does not separate thousands.
  bool point_is_certain = false, comma_is_certain = false;
  // The thousands separator, if some number has one for certain.
  char thousands = 0;

  void add(std::string_view cell, const CellNumber& number) {
    const bool is_point = number.mark == '.';
    if (std::string_view& first = is_point ? point : comma; first.empty()) first = cell;
    (is_point ? point_is_certain : comma_is_certain) |= !number.is_ambiguous;
    if (number.has_thousands) thousands = is_point ? ',' : '.';
  }
  void add(const Marks& later) {
    if (point.empty()) point = later.point;
    if (comma.empty()) comma = later.comma;
    point_is_certain |= later.point_is_certain;
    comma_is_certain |= later.comma_is_certain;
    if (thousands == 0) thousands = later.thousands;
  }
};

// Whole lines, which one thread reads.
struct Part {
  std::string_view text;
  // The room for its rows in the table's inputs, and how much of it they took.
  Index first_row = 0, most_rows = 0, rows = 0;
  std::vector<double> targets;
  std::vector<std::string_view> labels;
  Marks marks;
};

Index count_lines(std::string_view text) {
  Index lines = text.ends_with('\n') ? 0 : 1;
  for (const char end : {'\n', '\r'})
    for (std::size_t at = text.find(end); at != std::string_view::npos; at = text.find(end, at + 1))
      lines += text.substr(at, 2) == "\r\n" ? 0 : 1;
  return lines;
}

class TableReader {
 public:
  TableReader(std::string_view text, const CsvLayout& layout) : text_(text), layout_(layout) {
    std::vector<bool> used(layout_.names.size());
    for (const Indices& columns : {layout_.inputs, layout_.targets})
      for (const Index column : columns) used[column] = true;
    // A first column that is left out holds row names.
    for (Index column = 1; column < std::ssize(used); ++column)
      if (!used[column]) blank_.push_back(column);
  }

  Array read_inputs() {
    Array inputs = read_in_any_type();
    // 1,200 can be read only once another number has shown what its comma means.
    if (marks_.thousands != 0) {
      thousands_ = marks_.thousands;
      inputs = Array();
      inputs = read_in_any_type();
    }
    check_decimal_marks();
    return inputs;
  }

  // These two follow read_inputs().
  Array numeric_targets() const {
    std::vector<double> values;
    for (const Part& part : parts_) values.insert(values.end(), part.targets.begin(), part.targets.end());
    const Index width = std::ssize(layout_.targets), rows = std::ssize(values) / width;
    const bool classes = width == 1 && std::ranges::all_of(values, [](double value) {
                           return value >= 0 && value < kMaxClassNumber && value == std::floor(value);
                         });
    const Dtype type = classes                                   ? Dtype::int64
                       : std::ranges::all_of(values, fits_float) ? Dtype::float32
                                                                 : Dtype::float64;
    return Array(width == 1 ? Shape{rows} : Shape{rows, width}, std::move(values)).as(type);
  }

  // Returns each row's place in `names`.
  Indices labels(std::vector<std::string>& names) const {
    static const std::set<std::string> kSummaries = {"total", "total:", "totals", "grand total",
                                                     "sum",   "mean",   "average"};
    std::unordered_map<std::string_view, Index> places;
    std::string_view last_if_new;
    Indices labels;
    for (const Part& part : parts_) {
      for (const std::string_view cell : part.labels) {
        const auto [entry, is_new] = places.try_emplace(cell, std::ssize(names));
        if (is_new) {
          require_present(layout_.targets.front(), cell);
          names.push_back(unescaped(cell));
        }
        last_if_new = is_new ? cell : "";
        labels.push_back(entry->second);
      }
    }
    if (kSummaries.contains(lowercase(last_if_new)))
      refuse_cell(layout_.targets.front(), last_if_new, "seems to be a summary; remove the row");
    return labels;
  }

 private:
  Array read_in_any_type() {
    const auto in_parts = [&](std::size_t bytes) {
      try {
        return read<float>(bytes);
      } catch (const NeedsDoubles&) {
        return read<double>(bytes);
      }
    };
    try {
      return in_parts(kPartBytes);
    } catch (const InputError&) {
      // A part may have ended within a quoted cell. If the fault is real, this finds the first one.
      return in_parts(layout_.body.size());
    }
  }

  template <class T>
  Array read(std::size_t part_bytes) {
    parts_.clear();
    for (std::string_view rest = layout_.body; !rest.empty(); rest.remove_prefix(parts_.back().text.size()))
      parts_.push_back({rest.substr(0, std::min(rest.find('\n', part_bytes), rest.size() - 1) + 1)});
    parallel_for(std::ssize(parts_), [&](Index i) {
      // Each cell takes a byte, so short rows cannot ask for much memory.
      parts_[i].most_rows =
          std::min(count_lines(parts_[i].text), std::ssize(parts_[i].text) / std::ssize(layout_.names) + 1);
    });
    Index rows = 0;
    for (Part& part : parts_) part.first_row = std::exchange(rows, rows + part.most_rows);
    const Index width = std::ssize(layout_.inputs);
    const std::shared_ptr<T[]> inputs = std::make_unique_for_overwrite<T[]>(rows * width);
    parallel_for(std::ssize(parts_),
                 [&](Index i) { read_part(parts_[i], inputs.get() + parts_[i].first_row * width); });

    rows = 0;
    marks_ = {};
    for (const Part& part : parts_) {
      // Empty lines and comments leave gaps.
      if (rows < part.first_row)
        std::copy_n(inputs.get() + part.first_row * width, part.rows * width, inputs.get() + rows * width);
      rows += part.rows;
      marks_.add(part.marks);
    }
    return {{rows, width}, std::span<const T>(inputs.get(), rows * width), inputs};
  }

  template <class T>
  void read_part(Part& part, T* inputs) const {
    const Index width = std::ssize(layout_.names);
    CsvRows rows(part.text, layout_.delimiter);
    while (rows.next()) {
      const std::span<const Cell> cells = rows.cells();
      if (is_comment(rows.line(), cells, width)) continue;
      if (std::ssize(cells) != width)
        refuse("row {} has {} cells, but the table has {} columns. {}", row_of(rows.line()), cells.size(),
               width,
               std::ssize(cells) > width && layout_.delimiter == ',' ? kSplitNumberAdvice
                                                                     : "Fill in or remove what differs");
      for (const Index column : blank_)
        if (!cells[column].text.empty())
          refuse_cell(column, cells[column].text, "is in a column that began empty");
      const auto number = [&](Index column) {
        const Cell& cell = cells[column];
        const bool is_read = cell.kind == Cell::whole ||
                             (cell.kind == Cell::with_point && part.marks.point_is_certain) ||
                             (cell.kind == Cell::with_comma && part.marks.comma_is_certain);
        return is_read ? cell.value : unusual_number(column, cell.text, part.marks);
      };
      for (const Index column : layout_.inputs) {
        const double value = number(column);
        if (std::is_same_v<T, float> && !fits_float(value)) throw NeedsDoubles{};
        *inputs++ = static_cast<T>(value);
      }
      for (const Index column : layout_.targets)
        layout_.text_target ? part.labels.push_back(cells[column].text)
                            : part.targets.push_back(number(column));
      ++part.rows;
    }
    if (!rows.is_at_end())
      refuse("a quotation mark in row {} is never closed", row_of(part.text) + rows.number() - 1);
  }

  double unusual_number(Index column, std::string_view cell, Marks& marks) const {
    const auto parsed = parse_cell(cell, thousands_);
    if (!parsed) {
      require_present(column, cell);
      refuse_cell(
          column, cell,
          "is not a plain finite number; only the --target column may hold text, so encode or remove it");
    }
    if (parsed->mark != 0) marks.add(cell, *parsed);
    return parsed->value;
  }

  // The row in which a piece of the text starts. It reads all rows before it, so it is only for messages.
  Index row_of(std::string_view piece) const {
    CsvRows rows(text_, layout_.delimiter);
    while (rows.next() && rows.line().data() + rows.line().size() < piece.data()) continue;
    return rows.number();
  }

  [[noreturn]] void refuse_cell(Index column, std::string_view cell, std::string_view why) const {
    refuse("'{}' in row {}, column '{}', {}", cell.substr(0, 60), row_of(cell), layout_.names[column], why);
  }

  void require_present(Index column, std::string_view cell) const {
    if (is_missing(cell)) refuse_cell(column, cell, "is a missing value (NaN); fill it in or remove the row");
  }

  void check_decimal_marks() const {
    const auto placed = [&](std::string_view cell) {
      return fmt::format("'{}' in row {}", cell, row_of(cell));
    };
    if (!marks_.point.empty() && !marks_.comma.empty())
      refuse("it mixes {} with {}; save it with one decimal mark and no thousands separators",
             placed(marks_.point), placed(marks_.comma));
    // Where semicolons separate cells, points often separate thousands.
    const std::string_view suspect =
        marks_.comma.empty() && layout_.delimiter == ';' ? marks_.point : marks_.comma;
    if (!suspect.empty() && !marks_.point_is_certain && !marks_.comma_is_certain)
      refuse(
          "the mark in {} may separate decimals or thousands; save the file with commas between cells, "
          "decimal points and no thousands separators",
          placed(suspect));
  }

  std::string_view text_;
  const CsvLayout& layout_;
  Indices blank_;
  char thousands_ = 0;
  std::vector<Part> parts_;
  Marks marks_;
};

void check_spellings(const std::vector<std::string>& labels) {
  std::unordered_map<std::string, std::string> spellings;
  for (const std::string& name : labels) {
    const auto [other, is_new] =
        spellings.emplace(lowercase(name.substr(0, name.find_last_not_of('.') + 1)), name);
    // Single letters are told apart by case in handwriting data.
    if (!is_new && name.size() > 1)
      refuse("the labels '{}' and '{}' differ only in letter case or a full stop; spell them alike",
             other->second, name);
  }
}

std::string name_without_gz(const Path& file) {
  const std::string name = lowercase(file.filename().string());
  return name.ends_with(".gz") ? name.substr(0, name.size() - 3) : name;
}

std::string read_text(const Path& file) {
  std::string text = open_bytes(file).read_rest();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (std::string_view(text).substr(0, kPartBytes).find('\0') != std::string::npos)
    refuse("{} is UTF-16 or binary, not UTF-8 text; save it as CSV UTF-8", file.string());
  return text;
}

// None for a file without a header, whose columns are named by their numbers.
std::vector<std::string> input_headings(const CsvLayout& layout) {
  std::vector<std::string> headings;
  bool numbered = true;
  for (const Index column : layout.inputs) {
    headings.push_back(layout.names[column]);
    numbered = numbered && headings.back() == std::to_string(column + 1);
  }
  return numbered ? std::vector<std::string>() : headings;
}

// A table that shares no heading with the training data can only be matched by position.
void order_inputs(CsvLayout& layout, const std::vector<std::string>& training) {
  if (input_headings(layout).empty()) return;
  std::multimap<std::string, Index> unused;
  for (const Index column : layout.inputs) unused.emplace(lowercase(layout.names[column]), column);
  Indices ordered;
  std::vector<std::string> missing, extra;
  for (const std::string& heading : training) {
    const auto [first, last] = unused.equal_range(lowercase(without_comment_mark(heading)));
    first == last ? missing.push_back(heading) : ordered.push_back(unused.extract(first).mapped());
  }
  if (ordered.empty()) return;
  for (const auto& entry : unused) extra.push_back(layout.names[entry.second]);
  if (!missing.empty())
    refuse("it lacks the input columns {} of the training data. Head them as in training, and check --target",
           list_names(missing));
  if (!extra.empty())
    refuse("it has the input columns {}, which the training data lacks. Remove them, and check --target",
           list_names(extra));
  layout.inputs = std::move(ordered);
}

}  // namespace

bool is_csv_name(const Path& file) {
  static const std::set<Path> kExtensions = {".csv", ".tsv", ".tab", ".txt", ".data", ".dat"};
  return kExtensions.contains(Path(name_without_gz(file)).extension());
}

Dataset load_csv(const Path& file, const DataOptions& options) {
  const std::string text = read_text(file);
  Dataset data{.source = file.string(), .is_table = true};
  std::vector<std::string> names;
  Indices labels;
  try {
    CsvLayout layout = find_csv_layout(text, std::string(without_comment_mark(options.target)));
    order_inputs(layout, options.headings);
    data.headings = input_headings(layout);
    TableReader reader(text, layout);
    data.inputs = {{"", column_in_memory(reader.read_inputs())}};
    if (layout.text_target) {
      labels = reader.labels(names);
      check_spellings(names);
    } else if (!layout.targets.empty()) {
      data.targets = column_in_memory(reader.numeric_targets());
    }
  } catch (const InputError& error) {
    refuse("{}: {}", data.source, error.what());
  }
  if (!labels.empty()) set_classes(data, names, std::move(labels), options.class_names);
  return data;
}

Splits csv_splits(const std::vector<Path>& files) {
  std::map<std::string, Path> found;
  for (const Path& file : files) {
    const std::string stem = Path(name_without_gz(file)).stem().string();
    if (is_csv_name(file) && (stem == kTrain || stem == "test" || stem.starts_with("val")))
      found.emplace(stem, file);
  }
  Splits splits;
  for (const auto& [name, file] : found) {
    std::vector<Path> read{file};
    if (name != kTrain && found.contains(kTrain)) read.push_back(found.at(kTrain));
    splits[name] = {read, [read](DataOptions options) {
                      if (read.size() > 1 && options.class_names.empty() && options.headings.empty()) {
                        const Dataset training = load_csv(read.back(), options);
                        options.class_names = training.class_names;
                        options.headings = training.headings;
                      }
                      return load_csv(read.front(), options);
                    }};
  }
  return splits;
}

}  // namespace lossland::io
