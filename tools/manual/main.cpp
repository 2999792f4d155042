// Writes the manual page, the completion for Bash and docs/commands.md from the commands' own declarations.
#include <fmt/core.h>

#include <iostream>

#include "io/figures/style.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/cli/help.hpp"
#include "tools/options/text.hpp"
#include "tools/run/identity.hpp"

namespace lossland {
namespace {

// One line of text, which cannot be taken for a request.
std::string roff(const std::string& text) {
  return "\\&" + figures::replaced(figures::replaced(text, "\\", "\\e"), "-", "\\-") + "\n";
}

std::string roff(const Option& option) {
  return ".TP\n.B " + roff((is_positional(option) ? "" : "--" + option.name + " ") + placeholder_of(option)) +
         roff(option.help + (option.fallback.empty() ? "" : " (default: " + option.fallback + ")"));
}

std::string manual_page() {
  std::string page = fmt::format(".TH LOSSLAND 1 \"\" \"lossland {}\"\n", program_version());
  page += ".SH NAME\nlossland \\- the loss landscapes of neural networks\n.SH SYNOPSIS\n";
  page += roff("lossland COMMAND MODEL --data DATA [options]") + ".br\n";
  page += roff("lossland COMMAND --function FORMULA --at X1,X2,... [options]") + ".SH COMMANDS\n";
  for (const Command& command : commands()) {
    page += ".SS " + roff(command.name + ": " + command.purpose);
    for (const std::string& line : split(command.description, '\n'))
      page += line.empty() ? ".PP\n" : line.starts_with(' ') ? ".nf\n" + roff(line) + ".fi\n" : roff(line);
    for (const Option& option : command.options) page += roff(option);
  }
  page += ".SH COMMON OPTIONS\n";
  for (const Option& option : all_options({})) page += roff(option);
  return page + ".SH EXIT STATUS\n0 done, 2 bad input, 3 not converged, 130 interrupted.\n";
}

std::string table_row(const Option& option) {
  const std::string flag =
      is_positional(option) ? "" : (option.name == "out" ? "-o, --" : "--") + option.name + " ";
  std::string term = flag + placeholder_of(option);
  if (term.ends_with(' ')) term.pop_back();
  const auto cell = [](const std::string& text) { return figures::replaced(text, "|", "\\|"); };
  return fmt::format("| `{}` | {} | {} |\n", cell(term), cell(option.help), cell(option.fallback));
}

std::string reference() {
  const std::string head = "\n| option | meaning | default |\n|---|---|---|\n";
  std::string page =
      "# Commands\n\n<!-- Made from the options' declarations: cmake --build build --target reference -->\n\n"
      "What `lossland COMMAND --help` says. [Command line](command-line.md) has the rules that all commands "
      "share.\n\n"
      "## Common options\n\n`plot` takes only the last five.\n" +
      head;
  for (const Option& option : all_options({})) page += table_row(option);
  std::map<std::string, std::string> first_with_row;
  for (const Command& command : commands()) {
    page += "\n## " + command.name + "\n\n";
    for (const std::string& line : split(command.description, '\n'))
      page += (line.starts_with(' ') ? "  " : "") + line + "\n";
    std::string rows;
    std::map<std::string, std::vector<std::string>> repeated;
    for (const Option& option : command.options) {
      const auto [first, is_new] = first_with_row.emplace(table_row(option), command.name);
      is_new ? void(rows += first->first) : repeated[first->second].push_back("`--" + option.name + "`");
    }
    if (!rows.empty()) page += head + rows;
    for (const auto& [name, flags] : repeated)
      page += fmt::format("\nAs for [{0}](#{0}): {1}.\n", name, join(flags, ", "));
  }
  return page;
}

// Where it offers nothing, Bash completes file names.
std::string bash_completion() {
  std::vector<std::string> names;
  std::string cases;
  for (const Command& command : commands()) {
    names.push_back(command.name);
    std::string flags = "--help";
    for (const Option& option : all_options(command)) {
      if (is_positional(option) || (option.name == "manifold" && !command.on_manifolds)) continue;
      flags += " --" + option.name;
      if (!option.choices.empty())
        cases += fmt::format("    \"{} --{} \"*) words=\"{}\" ;;\n", command.name, option.name,
                             join(option.choices, " "));
    }
    cases += fmt::format("    \"{} \"*\" -\"*) words=\"{}\" ;;\n", command.name, flags);
  }
  return fmt::format(R"(_lossland() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  ((COMP_CWORD == 1)) && words="{} --help --version"
  case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}} $word" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _lossland lossland
)",
                     join(names, " "), cases);
}

}  // namespace
}  // namespace lossland

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "Usage: lossland-manual MANUAL_PAGE BASH_COMPLETION REFERENCE\n";
    return 2;
  }
  lossland::write_file(argv[1], lossland::manual_page());
  lossland::write_file(argv[2], lossland::bash_completion());
  lossland::write_file(argv[3], lossland::reference());
}
