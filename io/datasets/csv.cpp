#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "io/arrays/bytes.hpp"
#include "io/datasets/csv_layout.hpp"
#include "io/datasets/csv_plain.hpp"
#include "io/datasets/csv_rows.hpp"
#include "io/datasets/formats.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

// Whole targets from here up are quantities, not class numbers.
constexpr double kMaxClassNumber = 10'000;

// Stays in float32 while that loses nothing, which halves the memory of pixels.
class NumberList {
 public:
  void add(double value) {
    if (wide_.empty() && fits_float(value)) {
      narrow_.push_back(static_cast<float>(value));
      return;
    }
    if (wide_.empty()) {
      wide_.assign(narrow_.begin(), narrow_.end());
      narrow_ = std::vector<float>();
    }
    wide_.push_back(value);
  }

  Array take(Index rows, Index columns) {
    return wide_.empty() ? Array({rows, columns}, std::move(narrow_))
                         : Array({rows, columns}, std::move(wide_));
  }

 private:
  std::vector<float> narrow_;
  std::vector<double> wide_;
};

class TableReader {
 public:
  TableReader(std::string file, CsvLayout layout) : file_(std::move(file)), layout_(std::move(layout)) {
    std::vector<bool> used(layout_.names.size());
    for (const Indices& columns : {layout_.inputs, layout_.targets})
      for (const Index column : columns) used[column] = true;
    // A first column that is left out holds row names.
    for (Index column = 1; column < std::ssize(used); ++column)
      if (!used[column]) blank_.push_back(column);
  }

  void add_row(Index row, Cells cells) {
    if (row < layout_.first_row) return;
    row_ = row;
    if (cells.size() != layout_.names.size())
      refuse("{}: row {} has {} cells, but the table has {} columns; fill in or remove what differs", file_,
             row, cells.size(), layout_.names.size());
    for (const Index column : blank_)
      if (!cells[column].empty()) refuse_cell(column, cells[column], "is in a column that began empty");
    for (const Index column : layout_.inputs) inputs_.add(number(column, cells[column]));
    if (layout_.text_target)
      add_label(cells[layout_.targets.front()]);
    else
      for (const Index column : layout_.targets) targets_.add(number(column, cells[column]));
    ++samples_;
  }

  Dataset finish(const DataOptions& options) {
    check_decimal_marks();
    return dataset_of(inputs_.take(samples_, std::ssize(layout_.inputs)),
                      targets_.take(samples_, layout_.text_target ? 0 : std::ssize(layout_.targets)),
                      options);
  }

  // In place of add_row() and finish().
  Dataset finish(const PlainTable& table, const DataOptions& options) {
    row_ = layout_.first_row - 1;
    for (const std::string_view label : table.labels) {
      ++row_;
      add_label(label);
    }
    return dataset_of(table.inputs, table.targets, options);
  }

 private:
  Dataset dataset_of(const Array& inputs, const Array& targets, const DataOptions& options) {
    Dataset data{file_, {{"", column_in_memory(inputs)}}};
    if (layout_.text_target) {
      check_labels();
      set_classes(data, label_names_, std::move(labels_), options.class_names);
    } else if (!layout_.targets.empty()) {
      data.targets = column_in_memory(numeric_targets(targets));
    }
    return data;
  }

  [[noreturn]] void refuse_cell(Index column, std::string_view cell, std::string_view why) const {
    refuse("{}: '{}' in row {}, column '{}', {}", file_, cell.substr(0, 60), row_, layout_.names[column],
           why);
  }

  void require_present(Index column, std::string_view cell) const {
    if (is_missing(cell)) refuse_cell(column, cell, "is a missing value (NaN); fill it in or remove the row");
  }

  double number(Index column, std::string_view cell) {
    const auto parsed = parse_cell(cell);
    if (!parsed) {
      require_present(column, cell);
      refuse_cell(
          column, cell,
          "is not a plain finite number; only the --target column may hold text, so encode or remove it");
    }
    if (parsed->mark != 0) {
      std::string& example = parsed->mark == '.' ? first_point_ : first_comma_;
      if (example.empty()) example = fmt::format("'{}' in row {}", cell, row_);
      mark_is_decimal_ |= !parsed->ambiguous;
    }
    return parsed->value;
  }

  void check_decimal_marks() const {
    if (!first_point_.empty() && !first_comma_.empty())
      refuse("{} mixes {} with {}; save it with one decimal mark and no thousands separators", file_,
             first_point_, first_comma_);
    // Where semicolons separate cells, points often separate thousands.
    const std::string& suspect =
        first_comma_.empty() && layout_.delimiter == ';' ? first_point_ : first_comma_;
    if (!suspect.empty() && !mark_is_decimal_)
      refuse(
          "{}: the mark in {} may separate decimals or thousands; save the file with commas between cells, "
          "decimal points and no thousands separators",
          file_, suspect);
  }

  void add_label(std::string_view cell) {
    const auto [entry, is_new] = label_places_.try_emplace(std::string(cell), std::ssize(label_names_));
    if (is_new) {
      require_present(layout_.targets.front(), cell);
      label_names_.emplace_back(cell);
    }
    last_label_is_new_ = is_new;
    labels_.push_back(entry->second);
  }

  void check_labels() const {
    static const std::set<std::string> kSummaries = {"total", "total:", "totals", "grand total",
                                                     "sum",   "mean",   "average"};
    if (last_label_is_new_ && kSummaries.contains(lowercase(label_names_.back())))
      refuse_cell(layout_.targets.front(), label_names_.back(), "seems to be a summary; remove the row");
    std::unordered_map<std::string, std::string> spellings;
    for (const std::string& name : label_names_) {
      // Single letters are told apart by case in handwriting data.
      const auto [other, is_new] =
          spellings.emplace(lowercase(name.substr(0, name.find_last_not_of('.') + 1)), name);
      if (!is_new && name.size() > 1)
        refuse(
            "{} has the labels '{}' and '{}', which differ only in letter case or a full stop; spell them "
            "alike",
            file_, other->second, name);
    }
  }

  Array numeric_targets(const Array& targets) const {
    if (layout_.targets.size() > 1) return targets;
    const std::vector<double> values = targets.to_doubles();
    const bool classes = std::all_of(values.begin(), values.end(), [](double value) {
      return value >= 0 && value < kMaxClassNumber && value == std::floor(value);
    });
    return (classes ? targets.as(Dtype::int64) : targets).reshaped({targets.size()});
  }

  std::string file_;
  CsvLayout layout_;
  Indices blank_;
  Index row_ = 0;
  Index samples_ = 0;
  NumberList inputs_, targets_;

  std::string first_point_, first_comma_;
  bool mark_is_decimal_ = false;

  std::vector<std::string> label_names_;
  std::unordered_map<std::string, Index> label_places_;
  Indices labels_;
  bool last_label_is_new_ = false;
};

std::string name_without_gz(const Path& file) {
  const std::string name = lowercase(file.filename().string());
  return name.ends_with(".gz") ? name.substr(0, name.size() - 3) : name;
}

std::string read_text(const Path& file) {
  std::string text = open_bytes(file).read_rest();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos)
    refuse("{} is UTF-16 or binary, not UTF-8 text; save it as CSV UTF-8", file.string());
  return text;
}

Dataset read_table(std::string_view text, const CsvLayout& layout, const std::string& file,
                   const DataOptions& options) {
  TableReader reader(file, layout);
  if (const std::optional<PlainTable> table = read_plain_table(text, layout))
    return reader.finish(*table, options);
  Index last_row = 0;
  const bool closed = for_each_row(text, layout.delimiter, [&](Index row, Cells cells) {
    reader.add_row(last_row = row, cells);
    return true;
  });
  if (!closed) refuse("{}: a quotation mark after row {} is never closed", file, last_row);
  return reader.finish(options);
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
void order_inputs(CsvLayout& layout, const std::vector<std::string>& training, const std::string& file) {
  if (input_headings(layout).empty()) return;
  std::multimap<std::string, Index> unused;
  for (const Index column : layout.inputs) unused.emplace(lowercase(layout.names[column]), column);
  Indices ordered;
  std::vector<std::string> missing, extra;
  for (const std::string& heading : training) {
    const auto [first, last] = unused.equal_range(lowercase(heading));
    first == last ? missing.push_back(heading) : ordered.push_back(unused.extract(first).mapped());
  }
  if (ordered.empty()) return;
  for (const auto& entry : unused) extra.push_back(layout.names[entry.second]);
  if (!missing.empty())
    refuse("{} lacks the input columns {} of the training data. Head them as in training, and check --target",
           file, list_names(missing));
  if (!extra.empty())
    refuse("{} has the input columns {}, which the training data lacks. Remove them, and check --target",
           file, list_names(extra));
  layout.inputs = std::move(ordered);
}

}  // namespace

bool is_csv_name(const Path& file) {
  static const std::set<Path> kExtensions = {".csv", ".tsv", ".tab", ".txt", ".data", ".dat"};
  return kExtensions.contains(Path(name_without_gz(file)).extension());
}

Dataset load_csv(const Path& file, const DataOptions& options) {
  const std::string text = read_text(file);
  CsvLayout layout = find_csv_layout(text, options.target, file.string());
  order_inputs(layout, options.headings, file.string());
  Dataset data = read_table(text, layout, file.string(), options);
  data.headings = input_headings(layout);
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
