#pragma once

#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "landscapes/backends/vector.hpp"

namespace lossland {

// Eigenvectors, directions and long paths are `file_only`: in the HDF5 file, but not in the JSON.
enum class Shown { everywhere, file_only };

// A result as a tree of named values, in the order in which they were set. HDF5 and JSON are both made from
// it. A key may hold '/', as tensor names do; it comes back from a file as it was set.
class Report {
 public:
  using Texts = std::vector<std::string>;
  using List = std::vector<Report>;
  struct Entry;

  // Replaces an entry of the same key. `value` is nullptr, a bool, a number, a string, Texts, an Array, a
  // Vector, a Doubles, Indices, a Report, a List, or an optional of one of them (null if empty).
  template <class T>
  Report& set(std::string key, const T& value, Shown shown = Shown::everywhere);
  // Sets every entry of `other`.
  Report& merge(const Report& other);

  const std::vector<Entry>& entries() const { return entries_; }
  const Entry* find(std::string_view key) const;
  // Present and not null.
  bool has(std::string_view key) const;

  // Each refuses an entry that is missing or of another kind.
  bool flag(std::string_view key) const;
  Index integer(std::string_view key) const;
  // Integers too.
  double number(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  const Texts& texts(std::string_view key) const;
  const Array& array(std::string_view key) const;
  Doubles vector(std::string_view key) const;
  const Report& group(std::string_view key) const;
  const List& list(std::string_view key) const;

 private:
  Report& put(Entry entry);

  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> places_;
};

struct Report::Entry {
  using Value = std::variant<std::monostate, bool, Index, double, std::string, Texts, Array, Report, List>;

  std::string key;
  Value value;
  Shown shown = Shown::everywhere;
};

template <class T>
Report& Report::set(std::string key, const T& value, Shown shown) {
  if constexpr (std::same_as<T, std::nullptr_t>) {
    return put({std::move(key), std::monostate{}, shown});
  } else if constexpr (requires { value.has_value(); }) {
    return value ? set(std::move(key), *value, shown) : set(std::move(key), nullptr, shown);
  } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    return put({std::move(key), static_cast<Index>(value), shown});
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    return put({std::move(key), std::string(value), shown});
  } else if constexpr (std::same_as<T, Doubles> || std::same_as<T, Indices>) {
    return put({std::move(key), Array({std::ssize(value)}, value), shown});
  } else if constexpr (std::same_as<T, Vector>) {
    return put({std::move(key), value.download(), shown});
  } else {
    return put({std::move(key), value, shown});
  }
}

// Arrays are nested lists. JSON has no infinity or NaN, so they are null.
std::string to_json(const Report& report);

}  // namespace lossland
