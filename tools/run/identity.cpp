#include "tools/run/identity.hpp"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <set>

#include "io/models/load_model.hpp"
#include "landscapes/core/parallel.hpp"
#include "tools/cli/arguments.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestStem = 48;
constexpr std::size_t kHashInName = 8;

// The linker's hash of a loaded file; empty if it left none.
std::string build_id_of(const dl_phdr_info& object) {
  for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto padded = [&](Index bytes) { return round_up(bytes, segment.p_align == 8 ? 8 : 4); };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* const notes = reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);
    ElfW(Nhdr) note{};
    for (std::size_t at = 0; at + sizeof(note) <= segment.p_memsz;) {
      std::memcpy(&note, notes + at, sizeof(note));
      const Index content = padded(Index{sizeof(note)} + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) return {notes + at + content, note.n_descsz};
      at += content + padded(note.n_descsz);
    }
  }
  return "";
}

// Of the program or shared library that holds this code. Reading the file takes a tenth of a small job.
const std::string& build_hash() {
  static const std::string hash = [] {
    dl_phdr_info ours{};
    const auto holds_this_code = [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
      *static_cast<dl_phdr_info*>(found) = *object;
      const std::uintptr_t place = reinterpret_cast<std::uintptr_t>(&build_hash) - object->dlpi_addr;
      const auto holds = [&](const ElfW(Phdr) & segment) {
        return segment.p_type == PT_LOAD && place - segment.p_vaddr < segment.p_memsz;
      };
      return std::ranges::any_of(std::span(object->dlpi_phdr, object->dlpi_phnum), holds) ? 1 : 0;
    };
    dl_iterate_phdr(holds_this_code, &ours);
    const std::string id = build_id_of(ours);
    return id.empty() ? content_hash(ours.dlpi_name[0] != '\0' ? ours.dlpi_name : "/proc/self/exe")
                      : hash_of(id);
  }();
  return hash;
}

bool names_files(const Option& option) {
  return option.type == OptionType::input || option.type == OptionType::inputs;
}

// One entry for each file, except that the many files of a data folder share one.
Report hash_inputs(const Settings& settings, const std::vector<Path>& inputs) {
  std::vector<std::string> hashes(inputs.size());
  parallel_for(std::ssize(inputs), [&](Index i) { hashes[i] = content_hash(inputs[i]); });
  std::vector<std::string> folders = settings.texts("data");
  if (settings.has("test-data")) folders.push_back(settings.text("test-data"));
  Report report;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string file = inputs[i].string();
    const auto folder = std::find_if(folders.begin(), folders.end(), [&](const std::string& name) {
      return file.starts_with((Path(name) / "").string());
    });
    if (folder == folders.end()) {
      report.set(file, hashes[i]);
    } else {
      // The names count too: they are the classes.
      const std::string earlier = report.has(*folder) ? report.text(*folder) : "";
      report.set(*folder, hash_of(earlier + inputs[i].lexically_relative(*folder).string() + hashes[i]));
    }
  }
  return report;
}

}  // namespace

std::string program_version() { return LOSSLAND_VERSION; }

std::vector<Path> inputs_of(const Settings& settings, const Problem* problem) {
  std::vector<Path> inputs;
  std::set<Path> seen;
  const auto add = [&](const std::vector<Path>& files) {
    for (const Path& file : files) {
      if (seen.insert(fs::absolute(file).lexically_normal()).second) inputs.push_back(file);
    }
  };
  if (problem != nullptr) add(problem->origin().files);
  const Settings of_problem(problem_options());
  for (const Option& option : settings.options()) {
    if (!names_files(option) || of_problem.declares(option.name)) continue;
    for (const std::string& value : settings.texts(option.name)) {
      if (std::count(option.choices.begin(), option.choices.end(), value) > 0) continue;
      // A formula's other end is a point.
      if (option.name == "to" && settings.has("function")) continue;
      if (settings.held.contains(value)) {
        if (fs::is_regular_file(value)) add({value});
        continue;
      }
      if (!fs::is_directory(value)) require_file(value);
      add({value});
      if (problem != nullptr) add(companion_files(value));
    }
  }
  return inputs;
}

RunRecord describe_run(const Command& command, const Settings& settings, const Problem& problem,
                       const MemoryPlan& plan, const std::vector<Path>& inputs) {
  RunRecord run{.command = command.name,
                .subject = problem.origin().name,
                .command_line = command_line_of(command, settings),
                .program_version = program_version(),
                .seed = problem.origin().seed,
                .inputs = hash_inputs(settings, inputs)};
  std::string identity = command.name + build_hash();
  for (const Report::Entry& input : run.inputs.entries()) identity += run.inputs.text(input.key);
  for (const Option& option : settings.options()) {
    if (!option.changes_result || !settings.has(option.name)) continue;
    const std::vector<std::string> values = settings.texts(option.name);
    values.size() == 1 ? run.settings.set(option.name, values[0]) : run.settings.set(option.name, values);
    // A command may treat a default differently from the same value typed out.
    identity += fmt::format("\n{} {}", option.name, settings.given(option.name));
    for (const std::string& value : values)
      identity += '\0' + (names_files(option) ? Path(value).filename().string() : value);
  }
  if (plan.limits_solver) {
    run.settings.set("memory", std::to_string(plan.limit));
    identity += fmt::format("\nmemory {}", plan.limit);
  }
  run.id = hash_of(identity);
  return run;
}

Path default_output(const RunRecord& run, const Problem& problem) {
  std::string stem = problem.is_network() ? Path(run.subject).stem().string() : run.subject;
  const auto is_odd = [](unsigned char c) {
    return std::isalnum(c) == 0 && c != '-' && c != '_' && c != ':';
  };
  if (!problem.is_network() && std::any_of(stem.begin(), stem.end(), is_odd)) stem = "formula";
  std::replace_if(
      stem.begin(), stem.end(), [&](char c) { return c == ':' || is_odd(c); }, '-');
  stem.erase(0, stem.find_first_not_of('-'));
  return fmt::format("{}-{}-{}.h5", stem.empty() ? "model" : stem.substr(0, kLongestStem), run.command,
                     run.id.substr(0, kHashInName));
}

}  // namespace lossland
