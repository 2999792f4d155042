#include "io/json_value.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

// nlohmann's SAX interface.
struct Builder {
  const std::string& name;
  // The containers that are open, within a list that receives the document.
  std::vector<Json> open{Json{Json::array}};
  std::string next_key;
  Index count = 0;
  // How many lists deep it is within an initializer.
  Index skipped_depth = 0;

  bool add(Json value) {
    if (skipped_depth > 0) return true;
    if (++count > kMaxJsonValues) refuse("{} is past the limit of {} JSON values", name, kMaxJsonValues);
    value.key = std::exchange(next_key, {});
    open.back().items.push_back(std::move(value));
    return true;
  }
  bool start(Json::Kind kind) {
    if (std::ssize(open) + skipped_depth > kMaxJsonDepth)
      refuse("{} nests its JSON past the limit of {} levels deep", name, kMaxJsonDepth);
    const auto is_initializer = [](const Json& outer) { return outer.key.ends_with("initializer"); };
    if (skipped_depth > 0 ||
        (kind == Json::array && next_key == "value" && std::ranges::any_of(open, is_initializer))) {
      ++skipped_depth;
      return true;
    }
    open.push_back({.kind = kind, .key = std::exchange(next_key, {})});
    return true;
  }
  bool end() {
    if (skipped_depth > 0) return --skipped_depth > 0 || null();
    Json done = std::move(open.back());
    open.pop_back();
    next_key = done.key;
    return add(std::move(done));
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add({Json::boolean, value ? 1.0 : 0.0}); }
  bool number_integer(std::int64_t value) { return add({Json::number, static_cast<double>(value)}); }
  bool number_unsigned(std::uint64_t value) { return add({Json::number, static_cast<double>(value)}); }
  bool number_float(double value, const std::string&) { return add({Json::number, value}); }
  bool string(std::string& text) { return add({Json::string, 0, text}); }
  static bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(std::size_t) { return start(Json::object); }
  bool start_array(std::size_t) { return start(Json::array); }
  bool end_object() { return end(); }
  bool end_array() { return end(); }
  bool key(std::string& text) {
    next_key = text;
    return true;
  }
  bool parse_error(std::size_t position, const std::string&, const std::exception&) const {
    refuse("{} is damaged: invalid JSON at byte {}", name, position);
  }
};

[[noreturn]] void refuse_value(const Json& value, std::string_view expected) {
  if (value.key.empty()) refuse("{} is missing from its description", expected);
  refuse("'{}' is not {}", value.key, expected);
}

}  // namespace

const Json& Json::operator[](std::string_view name) const {
  static const Json kAbsent;
  if (kind == object)
    for (const Json& member : items)
      if (member.key == name) return member;
  return kAbsent;
}

void Json::set(const std::string& name, Json member) {
  std::erase_if(items, [&](const Json& item) { return item.key == name; });
  member.key = name;
  kind = object;
  items.push_back(std::move(member));
}

double Json::number_or(double fallback) const {
  if (kind != null && kind != number) refuse_value(*this, "a number");
  return kind == null ? fallback : value;
}

std::string Json::text_or(std::string_view fallback) const {
  if (kind != null && kind != string) refuse_value(*this, "text");
  return kind == null ? std::string(fallback) : text;
}

Index Json::integer() const {
  if (kind != number || value != std::floor(value) || std::abs(value) > 0x1p53)
    refuse_value(*this, "a whole number");
  return static_cast<Index>(value);
}

Indices Json::integers() const {
  if (kind != array) return {integer()};
  Indices values;
  for (const Json& item : items) {
    if (item.kind != number) refuse_value(*this, "a list of whole numbers");
    values.push_back(item.integer());
  }
  return values;
}

Json parse_json(std::string_view text, const std::string& name) {
  if (std::ssize(text) > kMaxJsonBytes)
    refuse("{} is past the limit of {} bytes of JSON", name, kMaxJsonBytes);
  Builder builder{name};
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return std::move(builder.open.front().items.front());
}

}  // namespace lossland::io
