#include "tools/cli/arguments.hpp"

#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <cctype>
#include <sstream>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

namespace po = boost::program_options;
using Words = std::vector<std::string>;
using Values = std::map<std::string, Words>;

constexpr Index kMaxConfigBytes = 16 << 20;

bool is_repeatable(const Option& option) {
  return option.type == OptionType::texts || option.type == OptionType::inputs;
}

// As in most programs, the last of several values counts.
void add(Values& values, const Option& option, const Words& words) {
  Words& list = values[option.name];
  if (!is_repeatable(option)) list.clear();
  list.insert(list.end(), words.begin(), words.end());
}

std::string unknown_option(const Command& command, const std::string& typed) {
  Words flags;
  for (const Option& option : all_options(command)) flags.push_back("--" + option.name);
  return fmt::format("{} has no option {}.{} `lossland {} --help` lists them", command.name, typed,
                     suggestion(typed, flags), command.name);
}

Values parse_words(const Command& command, const Settings& declared, const Words& words) {
  po::options_description description;
  for (const Option& option : declared.options()) {
    auto* value = po::value<Words>();
    if (option.type == OptionType::flag) value->zero_tokens();
    if (option.type == OptionType::inputs) value->multitoken();
    description.add_options()(option.name == "out" ? "out,o" : option.name.c_str(), value, "");
  }
  Values values;
  try {
    // An abbreviation would change its meaning when an option is added.
    const int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    const po::parsed_options parsed = po::command_line_parser(words).options(description).style(style).run();
    for (const po::option& word : parsed.options) {
      const bool positional = word.string_key.empty();
      const Option& option = declared.option(!positional                       ? word.string_key
                                             : command.takes == Takes::reports ? "reports"
                                                                               : "model");
      if (positional && !is_repeatable(option) && values.contains(option.name))
        refuse(
            "{} takes one model, but '{}' follows '{}'. Put --data before data, and quote a value that has "
            "spaces",
            command.name, word.value[0], values[option.name][0]);
      if (word.original_tokens.size() > 1 && word.value[0].starts_with("--"))
        refuse("--{} needs a value", option.name);
      add(values, option, option.type == OptionType::flag ? Words{"true"} : word.value);
    }
  } catch (const po::unknown_option& error) {
    const std::string typed = error.get_option_name();
    refuse("{}", unknown_option(command, typed.substr(0, typed.find('='))));
  } catch (const po::error& error) {
    refuse("{}", error.what());
  }
  return values;
}

std::string unquoted(const std::string& text) {
  const bool quoted = text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

// Lines of `name = value`. Those under `[slice]` apply to that command alone, and override the others.
Values parse_config(const Command& command, const Settings& declared, std::string text) {
  std::ranges::replace(text, '\r', '\n');
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::istringstream lines(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  const po::options_description none;
  const po::parsed_options parsed = po::parse_config_file(lines, none, /*allow_unregistered=*/true);
  Values general;
  Values own;
  for (const po::option& line : parsed.options) {
    const std::size_t dot = line.string_key.find('.');
    const bool in_section = dot != std::string::npos;
    if (in_section && command_named(line.string_key.substr(0, dot)).name != command.name) continue;
    const std::string name = line.string_key.substr(in_section ? dot + 1 : 0);
    if (name == "config") refuse("one config file cannot name another");
    if (!declared.declares(name)) refuse("{}", unknown_option(command, name));
    add(in_section ? own : general, declared.option(name), {unquoted(line.value.at(0))});
  }
  own.merge(general);
  return own;
}

void apply_config(const Command& command, const std::string& file, Settings& settings) {
  const std::string text = read_start(file, kMaxConfigBytes + 1);
  try {
    if (std::ssize(text) > kMaxConfigBytes) refuse("a config file has a limit of {} bytes", kMaxConfigBytes);
    if (text.find('\0') != std::string::npos) refuse("this is no config file in UTF-8");
    for (const auto& [name, values] : parse_config(command, settings, text)) settings.set_all(name, values);
  } catch (const po::error& error) {
    refuse("{}: {}. Its lines are `name = value`", file, error.what());
  } catch (const InputError& error) {
    refuse("{}: {}", file, error.what());
  }
}

std::string shell_quoted(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("+,-./:=@_").find(c) != std::string_view::npos;
  };
  if (std::all_of(word.begin(), word.end(), plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

bool is_positional(const Option& option) { return option.name == "model" || option.name == "reports"; }

Settings parse_arguments(const Command& command, const Words& words) {
  Settings settings(all_options(command));
  const Values typed = parse_words(command, settings, words);
  if (typed.contains("config")) apply_config(command, typed.at("config")[0], settings);
  for (const auto& [name, values] : typed) settings.set_all(name, values);
  return settings;
}

std::string command_line_of(const Command& command, const Settings& settings) {
  std::string subjects;
  std::string flags;
  for (const Option& option : settings.options()) {
    if (!option.changes_result || !settings.given(option.name)) continue;
    for (const std::string& value : settings.texts(option.name)) {
      const bool dashed = value.starts_with('-');
      if (is_positional(option) && !dashed) {
        subjects += " " + shell_quoted(value);
      } else if (option.type != OptionType::flag) {
        flags += " --" + option.name + (dashed ? "=" : " ") + shell_quoted(value);
      } else if (value == "true") {
        flags += " --" + option.name;
      }
    }
  }
  return "lossland " + command.name + subjects + flags;
}

}  // namespace lossland
