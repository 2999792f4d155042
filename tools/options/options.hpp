#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

namespace lossland {

class Report;

enum class OptionType {
  flag,
  integer,
  number,
  text,
  // "1,2,3"
  integers,
  numbers,
  // Repeatable: --only A --only B.
  texts,
  // A file or folder to read, or one of `choices`. Its content is part of the run's identity.
  input,
  // Repeatable, and takes several words, so that a shell pattern works.
  inputs,
  // "90", "20s", "2m", "1.5h"; read with number(), in seconds.
  duration,
  // "512M", "4G"; read with integer().
  bytes,
};

// Declared once; gives the flag, its line in --help, its key in a config file and the stored setting.
//   {.name = "top", .type = OptionType::integer, .fallback = "5", .help = "largest eigenvalues", .least = 0}
struct Option {
  // Without dashes.
  std::string name;
  OptionType type = OptionType::text;
  // The default as it would be typed. If empty, the option has no value unless it is given.
  std::string fallback;
  std::string help;
  // Stands for the value in --help: "K", "LOW:HIGH:COUNT". By default taken from the type or the choices.
  std::string placeholder;
  // For `text`, the only values allowed.
  std::vector<std::string> choices;
  // Inclusive bounds on numbers, which must also be finite.
  std::optional<double> least;
  std::optional<double> most;
  // Whether numbers must be above 0.
  bool positive = false;
  // False for what cannot change a result, such as --threads.
  bool changes_result = true;
};
using Options = std::vector<Option>;

// Inputs that a program supplies itself. Where an option's value is one of these names, lossland reads no
// file: the function gives a checkpoint's tensors by name, or the content of a report with directions. It may
// be called more than once, from any thread.
using HeldInputs = std::map<std::string, std::function<Report()>>;

// Values for declared options, checked when they are set. Using a name that was not declared, or reading
// an option that has no value, is a programming error (std::logic_error).
class Settings {
 public:
  explicit Settings(Options options);

  const Options& options() const { return options_; }
  bool declares(std::string_view name) const;
  const Option& option(std::string_view name) const;

  // As typed; a flag takes "true" or "false". Refuses a value that does not fit.
  Settings& set(std::string_view name, std::string value);
  Settings& set_all(std::string_view name, std::vector<std::string> values);
  Settings& unset(std::string_view name);

  // Set, rather than left at its default.
  bool given(std::string_view name) const;
  // Set, or has a default.
  bool has(std::string_view name) const;

  bool flag(std::string_view name) const;
  Index integer(std::string_view name) const;
  double number(std::string_view name) const;
  std::string text(std::string_view name) const;
  // The place of the value among the option's choices, as an enum in the same order.
  template <class Enum>
  Enum choice(std::string_view name) const {
    return static_cast<Enum>(choice_index(name));
  }
  // These are empty if the option has no value.
  Indices integers(std::string_view name) const;
  Doubles numbers(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  std::optional<Index> optional_integer(std::string_view name) const;
  std::optional<double> optional_number(std::string_view name) const;

  HeldInputs held;

 private:
  Index choice_index(std::string_view name) const;

  Options options_;
  std::map<std::string, std::vector<std::string>, std::less<>> given_;
};

// For values with parts, such as "-1:1:51". `option` is named in the refusal. Numbers are finite.
std::vector<std::string> split(std::string_view text, char separator);
double parse_number(std::string_view text, std::string_view option);
Index parse_integer(std::string_view text, std::string_view option);

// " Did you mean X?" for the candidate that `word` most likely stands for, else nothing.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace lossland
