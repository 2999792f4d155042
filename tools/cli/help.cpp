#include "tools/cli/help.hpp"

#include <fmt/core.h>

#include <utility>

#include "io/figures/style.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kTermWidth = 28;

// Continues `line` with the words of `text`; further lines are indented as far as it reached.
std::string wrapped(const std::string& line, std::string_view text) {
  return line + join(figures::wrapped(text, kWidth - line.size()), "\n" + std::string(line.size(), ' ')) +
         "\n";
}

std::string entry_of(const Option& option) {
  const std::string flag =
      is_positional(option) ? "" : (option.name == "out" ? "-o, --" : "--") + option.name + " ";
  std::string term = "  " + flag + placeholder_of(option);
  const std::string own_line = term.size() + 2 > kTermWidth ? std::exchange(term, "") + "\n" : "";
  term.resize(kTermWidth, ' ');
  return own_line +
         wrapped(term, option.help + (option.fallback.empty() ? "" : " (default: " + option.fallback + ")"));
}

}  // namespace

std::string placeholder_of(const Option& option) {
  // In the order of OptionType.
  static const std::string kByType[] = {"",     "N",    "X",       "TEXT", "N,N,...", "X,X,...",
                                        "TEXT", "FILE", "FILE...", "TIME", "SIZE"};
  if (!option.placeholder.empty()) return option.placeholder;
  const std::string& by_type = kByType[static_cast<std::size_t>(option.type)];
  return option.choices.empty()
             ? by_type
             : join(option.choices, "|") + (option.type == OptionType::input ? "|FILE" : "");
}

std::string general_help() {
  std::vector<std::vector<std::string>> rows;
  for (const Command& command : commands()) rows.push_back({command.name, command.purpose});
  return "lossland: the loss landscapes of neural networks\n\n"
         "Usage: lossland COMMAND MODEL --data DATA [options]\n"
         "       lossland COMMAND --function FORMULA --at X1,X2,... [options]\n\n"
         "Commands:\n" +
         format_table(rows) +
         "\n`lossland COMMAND --help` lists a command's options.\n"
         "Exit status: 0 done, 2 bad input, 3 not converged, 130 interrupted.\n";
}

std::string help_of(const Command& command) {
  const char* const usages[] = {"MODEL --data DATA [options]", "MODEL [options]", "REPORT... [options]"};
  std::string help =
      fmt::format("Usage: lossland {} {}\n\n", command.name, usages[static_cast<int>(command.takes)]);
  for (const std::string& line :
       split(command.description.empty() ? command.purpose : command.description, '\n'))
    help += line.starts_with(' ') ? line + "\n" : wrapped("", line);
  help.erase(help.find_last_not_of('\n') + 2);

  const Options options = all_options(command);
  for (std::size_t i = 0; i < options.size(); ++i) {
    if (i == 0 || i == command.options.size())
      help += i < command.options.size() ? "\nOptions:\n" : "\nCommon options:\n";
    if (options[i].name != "manifold" || command.on_manifolds) help += entry_of(options[i]);
  }
  return help;
}

}  // namespace lossland
