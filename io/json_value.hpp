#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland::io {

// A parsed JSON document, so that only one file pays for compiling the parser. Asking a value for what it
// is not refuses with its key.
struct Json {
  enum Kind { null, boolean, number, string, array, object };

  Kind kind = null;
  double value = 0;
  std::string text;
  // Of an array or an object, in the document's order.
  std::vector<Json> items;
  // Under which its object holds it.
  std::string key;

  explicit operator bool() const { return kind != null; }
  // Null if absent.
  const Json& operator[](std::string_view name) const;
  // Adds or replaces a member.
  void set(const std::string& name, Json member);

  // Not null, false, zero or empty.
  bool is_set() const { return value != 0 || !text.empty() || !items.empty(); }
  bool flag_or(bool fallback) const { return kind == null ? fallback : is_set(); }
  double number_or(double fallback) const;
  std::string text_or(std::string_view fallback) const;
  Index integer() const;
  Index integer_or(Index fallback) const { return kind == null ? fallback : integer(); }
  // A list, or one number.
  Indices integers() const;
};

inline constexpr Index kMaxJsonBytes = Index{256} << 20;
inline constexpr Index kMaxJsonValues = 2'000'000;
inline constexpr Index kMaxJsonDepth = 200;

// `name` is for messages. A list called "value" within an "...initializer" becomes null. Keras writes a whole
// embedding matrix there, which the saved weights supersede.
Json parse_json(std::string_view text, const std::string& name);

}  // namespace lossland::io
