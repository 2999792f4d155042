#include "tools/options/options.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "landscapes/core/error.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::string lowered(std::string_view text) {
  std::string lower;
  for (const unsigned char c : text) lower += static_cast<char>(std::tolower(c));
  return lower;
}

std::string flag_of(std::string_view option) {
  return (option.starts_with("-") ? "" : "--") + std::string(option);
}

// Removes a number from the start of `text`. NaN if there is none.
double take_number(std::string_view& text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = NAN;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), value).ptr - text.data());
  return value;
}

double parse_with_unit(const std::string& text, const Option& option) {
  static const std::map<std::string, double> kSeconds = {{"", 1},     {"ms", 1e-3}, {"s", 1},    {"m", 60},
                                                         {"min", 60}, {"h", 3600},  {"d", 86400}};
  static const std::map<std::string, double> kBytes = {
      {"", 1}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}};
  const bool is_time = option.type == OptionType::duration;
  std::string_view rest = trimmed(text);
  const double number = take_number(rest);
  std::string unit = lowered(trimmed(rest));
  if (!is_time && unit.ends_with("b")) unit.erase(unit.size() - (unit.ends_with("ib") ? 2 : 1));
  const auto& units = is_time ? kSeconds : kBytes;
  const double value = units.contains(unit) ? number * units.at(unit) : NAN;
  if (!(value >= 0 && value < 0x1p62))
    refuse("--{} takes {}, not '{}'", option.name,
           is_time ? "a time such as 20s, 2m or 1.5h" : "a size such as 512M or 4G", text);
  return value;
}

void check_bounds(const Option& option, double value) {
  if (option.positive && value <= 0) refuse("--{} must be above 0, not {}", option.name, value);
  if (option.least && value < *option.least)
    refuse("--{} must be at least {}, not {}", option.name, *option.least, value);
  if (option.most && value > *option.most)
    refuse("--{} must be at most {}, not {}", option.name, *option.most, value);
}

void check(const Option& option, const std::string& value) {
  const auto check_integer = [&](const std::string& text) {
    check_bounds(option, static_cast<double>(parse_integer(text, option.name)));
  };
  if (value.empty()) refuse("--{} needs a value", option.name);
  switch (option.type) {
    case OptionType::flag:
      if (value != "true" && value != "false") refuse("{} is true or false, not '{}'", option.name, value);
      return;
    case OptionType::integer:
      return check_integer(value);
    case OptionType::number:
      return check_bounds(option, parse_number(value, option.name));
    case OptionType::integers:
      for (const std::string& part : split(value, ',')) check_integer(part);
      return;
    case OptionType::numbers:
      for (const std::string& part : split(value, ',')) check_bounds(option, parse_number(part, option.name));
      return;
    case OptionType::duration:
    case OptionType::bytes:
      return check_bounds(option, parse_with_unit(value, option));
    case OptionType::text:
    case OptionType::texts:
      if (!option.choices.empty() && std::count(option.choices.begin(), option.choices.end(), value) == 0) {
        refuse("--{} is one of {}; not '{}'.{}", option.name, join(option.choices, ", "), value,
               suggestion(value, option.choices));
      }
      return;
    case OptionType::input:
    case OptionType::inputs:
      return;
  }
}

// Insertions, deletions, replacements and swaps of neighbours.
Index edit_distance(std::string_view a, std::string_view b) {
  std::vector<Indices> d(a.size() + 1, index_range(std::ssize(b) + 1));
  for (std::size_t i = 1; i <= a.size(); ++i) {
    d[i][0] = static_cast<Index>(i);
    for (std::size_t j = 1; j <= b.size(); ++j) {
      d[i][j] =
          std::min({d[i - 1][j] + 1, d[i][j - 1] + 1, d[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        d[i][j] = std::min(d[i][j], d[i - 2][j - 2] + 1);
    }
  }
  return d.back().back();
}

}  // namespace

Settings::Settings(Options options) : options_(std::move(options)) {}

bool Settings::declares(std::string_view name) const {
  return std::any_of(options_.begin(), options_.end(),
                     [&](const Option& option) { return option.name == name; });
}

const Option& Settings::option(std::string_view name) const {
  for (const Option& option : options_) {
    if (option.name == name) return option;
  }
  throw std::logic_error(fmt::format("the option --{} is not declared", name));
}

Settings& Settings::set(std::string_view name, std::string value) {
  return set_all(name, {std::move(value)});
}

Settings& Settings::set_all(std::string_view name, std::vector<std::string> values) {
  if (values.empty()) return unset(name);
  for (const std::string& value : values) check(option(name), value);
  given_[std::string(name)] = std::move(values);
  return *this;
}

Settings& Settings::unset(std::string_view name) {
  given_.erase(option(name).name);
  return *this;
}

bool Settings::given(std::string_view name) const { return given_.contains(option(name).name); }
bool Settings::has(std::string_view name) const { return given(name) || !option(name).fallback.empty(); }

std::vector<std::string> Settings::texts(std::string_view name) const {
  if (given(name)) return given_.find(name)->second;
  return has(name) ? std::vector{option(name).fallback} : std::vector<std::string>{};
}

std::string Settings::text(std::string_view name) const {
  if (!has(name)) throw std::logic_error(fmt::format("the option --{} has no value", name));
  return texts(name).back();
}

bool Settings::flag(std::string_view name) const { return has(name) && text(name) == "true"; }

Index Settings::integer(std::string_view name) const {
  return option(name).type == OptionType::bytes ? static_cast<Index>(number(name))
                                                : parse_integer(text(name), name);
}

double Settings::number(std::string_view name) const {
  const OptionType type = option(name).type;
  return type == OptionType::bytes || type == OptionType::duration ? parse_with_unit(text(name), option(name))
                                                                   : parse_number(text(name), name);
}

Indices Settings::integers(std::string_view name) const {
  Indices values;
  for (const std::string& list : texts(name)) {
    for (const std::string& part : split(list, ',')) values.push_back(parse_integer(part, name));
  }
  return values;
}

Doubles Settings::numbers(std::string_view name) const {
  Doubles values;
  for (const std::string& list : texts(name)) {
    for (const std::string& part : split(list, ',')) values.push_back(parse_number(part, name));
  }
  return values;
}

std::optional<Index> Settings::optional_integer(std::string_view name) const {
  return has(name) ? std::optional(integer(name)) : std::nullopt;
}

std::optional<double> Settings::optional_number(std::string_view name) const {
  return has(name) ? std::optional(number(name)) : std::nullopt;
}

Index Settings::choice_index(std::string_view name) const {
  const std::vector<std::string>& choices = option(name).choices;
  return std::find(choices.begin(), choices.end(), text(name)) - choices.begin();
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) c == separator ? void(parts.emplace_back()) : parts.back().push_back(c);
  return parts;
}

double parse_number(std::string_view text, std::string_view option) {
  std::string_view rest = trimmed(text);
  double value = take_number(rest);
  // "--scale 1/255"
  if (rest.starts_with('/')) value /= take_number(rest = rest.substr(1));
  if (!rest.empty() || !std::isfinite(value))
    refuse("{} takes a finite number, not '{}'", flag_of(option), text);
  return value;
}

Index parse_integer(std::string_view text, std::string_view option) {
  std::string_view rest = trimmed(text);
  Index whole = 0;
  const auto [end, failure] = std::from_chars(rest.data(), rest.data() + rest.size(), whole);
  if (failure == std::errc{} && end == rest.data() + rest.size()) return whole;
  // "1e4"
  const double value = take_number(rest);
  if (!rest.empty() || !(std::abs(value) < 0x1p53) || value != std::floor(value))
    refuse("{} takes a whole number, not '{}'", flag_of(option), text);
  return static_cast<Index>(value);
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestWord = 200;
  const auto bare = [](std::string_view text) {
    return lowered(text.substr(std::min(text.find_first_not_of('-'), text.size()), kLongestWord));
  };
  const std::string typed = bare(word);
  Index nearest = 2 + std::ssize(typed) / 5;
  std::string best;
  for (const std::string& candidate : candidates) {
    const std::string name = bare(candidate);
    const bool abbreviates =
        std::min(typed.size(), name.size()) >= 3 && (name.starts_with(typed) || typed.starts_with(name));
    const Index distance = std::min(edit_distance(typed, name), abbreviates ? 1 : nearest);
    if (distance < std::min(nearest, std::ssize(typed))) {
      nearest = distance;
      best = candidate;
    }
  }
  return best.empty() ? "" : " Did you mean " + best + "?";
}

}  // namespace lossland
