#include "io/reports/rows.hpp"

#include <algorithm>
#include <limits>

namespace lossland {
namespace {

using Entry = Report::Entry;
// In the order of Entry::Value.
enum class Kind { null, flag, integer, number, text, texts, array, group, list };

Kind kind_of(const Entry& entry) { return static_cast<Kind>(entry.value.index()); }

struct Packer {
  Doubles& packed;

  void operator()(std::monostate /*null*/) {}
  void operator()(double value) { packed.push_back(value); }
  void operator()(bool value) { packed.push_back(value ? 1 : 0); }
  void operator()(Index value) { packed.push_back(static_cast<double>(value)); }
  void operator()(char value) { packed.push_back(value); }

  template <class Sequence>
  void operator()(const Sequence& items) {
    (*this)(Index{std::ssize(items)});
    for (const auto& item : items) (*this)(item);
  }

  void operator()(const Array& values) {
    (*this)(static_cast<Index>(values.dtype()));
    (*this)(values.shape());
    (*this)(values.to_doubles());
  }

  void operator()(const Report& report) {
    const bool outermost = packed.empty();
    const auto is_kept = [&](const Entry& entry) { return !outermost || entry.shown == Shown::everywhere; };
    (*this)(Index{std::ranges::count_if(report.entries(), is_kept)});
    for (const Entry& entry : report.entries()) {
      if (!is_kept(entry)) continue;
      (*this)(entry.key);
      (*this)(static_cast<Index>(entry.shown));
      (*this)(static_cast<Index>(kind_of(entry)));
      std::visit(*this, entry.value);
    }
  }
};

struct Unpacker {
  const double* next;

  template <class T>
  T read() {
    if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<T>(*next++);
    } else if constexpr (std::same_as<T, Report>) {
      Report report;
      for (auto count = read<Index>(); count > 0; --count) read_entry(report);
      return report;
    } else {
      T items;
      for (auto count = read<Index>(); count > 0; --count) items.push_back(read<typename T::value_type>());
      return items;
    }
  }

  Array read_array() {
    const auto dtype = static_cast<Dtype>(read<Index>());
    const auto shape = read<Shape>();
    return Array(shape, read<Doubles>()).as(dtype);
  }

  Report& read_entry(Report& report);
};

Report& Unpacker::read_entry(Report& report) {
  const auto key = read<std::string>();
  const auto shown = static_cast<Shown>(read<Index>());
  // clang-format off
  switch (static_cast<Kind>(read<Index>())) {
    case Kind::flag: return report.set(key, read<bool>(), shown);
    case Kind::integer: return report.set(key, read<Index>(), shown);
    case Kind::number: return report.set(key, read<double>(), shown);
    case Kind::text: return report.set(key, read<std::string>(), shown);
    case Kind::texts: return report.set(key, read<Report::Texts>(), shown);
    case Kind::array: return report.set(key, read_array(), shown);
    case Kind::group: return report.set(key, read<Report>(), shown);
    case Kind::list: return report.set(key, read<Report::List>(), shown);
    default: return report.set(key, nullptr, shown);
  }
  // clang-format on
}

// Each row's value of this kind; an empty one where the row has none.
template <class T>
std::vector<T> column_of(const std::vector<Report>& rows, const std::string& key) {
  std::vector<T> column;
  for (const Report& row : rows) {
    const Entry* entry = row.find(key);
    const T* value = entry != nullptr ? std::get_if<T>(&entry->value) : nullptr;
    column.push_back(value != nullptr ? *value : T());
  }
  return column;
}

Array numbers_of(const Entry* entry) {
  switch (entry != nullptr ? kind_of(*entry) : Kind::null) {
    case Kind::flag:
      return {{}, std::vector<std::uint8_t>{std::get<bool>(entry->value)}};
    case Kind::integer:
      return {{}, Indices{std::get<Index>(entry->value)}};
    case Kind::number:
      return {{}, Doubles{std::get<double>(entry->value)}};
    case Kind::array:
      return std::get<Array>(entry->value);
    default:
      return {};
  }
}

Array stack_numbers(const std::vector<Report>& rows, const std::string& key) {
  std::vector<Array> cells;
  for (const Report& row : rows) cells.push_back(numbers_of(row.find(key)));
  const Array& widest = *std::ranges::max_element(cells, {}, &Array::size);
  Doubles values(cells.size() * widest.size(), std::numeric_limits<double>::quiet_NaN());
  bool uniform = true;
  for (Index i = 0; i < std::ssize(cells); ++i) {
    std::ranges::copy(cells[i].to_doubles(), values.begin() + i * widest.size());
    uniform = uniform && cells[i].size() == widest.size() && cells[i].dtype() == widest.dtype();
  }
  Shape shape = widest.shape();
  shape.insert(shape.begin(), std::ssize(cells));
  return Array(shape, std::move(values)).as(uniform ? widest.dtype() : Dtype::float64);
}

Report::List stack_lists(const std::vector<Report::List>& lists) {
  Report::List stacked;
  for (std::size_t i = 0; i < std::ranges::max_element(lists, {}, &Report::List::size)->size(); ++i) {
    std::vector<Report> items;
    for (const Report::List& list : lists) items.push_back(i < list.size() ? list[i] : Report());
    stacked.push_back(stack_rows(items));
  }
  return stacked;
}

void set_texts(Report& table, const std::string& key, const Report::Texts& texts) {
  const bool shared = std::ranges::count(texts, texts.front()) == std::ssize(texts);
  shared ? table.set(key, texts.front()) : table.set(key, texts);
}

// Lists of texts that differ become one text per row.
void set_text_lists(Report& table, const std::string& key, const std::vector<Report::Texts>& lists) {
  Report::Texts joined;
  for (const Report::Texts& list : lists) {
    std::string& text = joined.emplace_back();
    for (const std::string& line : list) text += (text.empty() ? "" : "\n") + line;
  }
  table.set(key, std::ranges::count(lists, lists.front()) == std::ssize(lists) ? lists.front() : joined);
}

}  // namespace

Doubles pack_row(const Report& row) {
  Doubles packed;
  Packer{packed}(row);
  return packed;
}

Report unpack_row(ConstSpan packed) { return Unpacker{packed.data()}.read<Report>(); }

Report stack_rows(const std::vector<Report>& rows) {
  Report table;
  for (const Report& row : rows) {
    for (const Entry& entry : row.entries()) {
      const std::string& key = entry.key;
      if (table.has(key)) continue;
      // clang-format off
      switch (kind_of(entry)) {
        case Kind::null: table.set(key, nullptr); break;
        case Kind::text: set_texts(table, key, column_of<std::string>(rows, key)); break;
        case Kind::texts: set_text_lists(table, key, column_of<Report::Texts>(rows, key)); break;
        case Kind::group: table.set(key, stack_rows(column_of<Report>(rows, key))); break;
        case Kind::list: table.set(key, stack_lists(column_of<Report::List>(rows, key))); break;
        default: table.set(key, stack_numbers(rows, key), entry.shown);
      }
      // clang-format on
    }
  }
  return table;
}

}  // namespace lossland
