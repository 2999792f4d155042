#include "io/reports/report_file.hpp"

#include <algorithm>
#include <set>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

using hdf5::Group;
using Texts = Report::Texts;

const std::string kFormat = "lossland_report_format";
const std::string kSettingPrefix = "option:";
// A report's groups nest far less deeply; this also ends a circle of links.
constexpr Index kMaxNesting = 16;

void write_entries(const Group& group, const Report& report);

struct EntryWriter {
  const Group& parent;
  const std::string& path;

  void operator()(std::monostate /*null*/) const { parent.write_null(path); }
  void operator()(bool value) const { parent.write_bool(path, value); }
  void operator()(Index value) const { parent.write(path, Array({}, Indices{value})); }
  void operator()(double value) const { parent.write(path, Array({}, Doubles{value})); }
  void operator()(const std::string& value) const { parent.write_text(path, value); }
  void operator()(const Texts& values) const { parent.write_texts(path, values); }
  void operator()(const Report& report) const { write_entries(parent.create_group(path), report); }

  void operator()(const Array& values) const {
    const hdf5::Dataset dataset = parent.write(path, values);
    if (values.shape().empty()) dataset.set_text("kind", "array");
  }

  void operator()(const Report::List& list) const {
    const Group group = parent.create_group(path);
    group.set_integer("length", std::ssize(list));
    for (std::size_t i = 0; i < list.size(); ++i)
      write_entries(group.create_group(std::to_string(i)), list[i]);
  }
};

void write_entries(const Group& group, const Report& report) {
  Texts keys;
  Texts file_only;
  for (const Report::Entry& entry : report.entries()) {
    keys.push_back(entry.key);
    if (entry.shown == Shown::file_only) file_only.push_back(entry.key);
  }
  const Texts paths = hdf5::paths_for(keys);
  for (std::size_t i = 0; i < keys.size(); ++i)
    std::visit(EntryWriter{group, paths[i]}, report.entries()[i].value);
  if (group.children() != keys) group.set_texts("keys", keys);
  if (!file_only.empty()) group.set_texts("file_only", file_only);
}

class TreeReader {
 public:
  explicit TreeReader(std::set<std::string> skipped) : skipped_(std::move(skipped)) {}

  Report read(const Group& group, Index depth) {
    if (depth > kMaxNesting)
      refuse("{}: its groups are nested past the limit of {}", group.file(), kMaxNesting);
    const Texts keys = group.has_attribute("keys") ? group.texts("keys") : group.children();
    const Texts paths = hdf5::paths_for(keys);
    const Texts hidden = group.has_attribute("file_only") ? group.texts("file_only") : Texts{};
    const std::set<std::string> file_only(hidden.begin(), hidden.end());
    Report report;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (file_only.contains(keys[i]) && skipped_.contains(keys[i])) continue;
      count_object(group);
      const auto set = [&](const auto& value) {
        report.set(keys[i], value, file_only.contains(keys[i]) ? Shown::file_only : Shown::everywhere);
      };
      if (!group.has_group(paths[i])) {
        read_dataset(group.dataset(paths[i]), set);
      } else if (const Group child = group.group(paths[i]); child.has_attribute("length")) {
        set(read_list(child, depth + 1));
      } else {
        set(read(child, depth + 1));
      }
    }
    return report;
  }

 private:
  void count_object(const Group& group) {
    if (++objects_ > hdf5::kMaxObjects)
      refuse("{} is past the limit of {} objects", group.file(), hdf5::kMaxObjects);
  }

  Report::List read_list(const Group& group, Index depth) {
    Report::List list;
    for (const double length = group.number("length"); static_cast<double>(list.size()) < length;) {
      count_object(group);
      list.push_back(read(group.group(std::to_string(list.size())), depth));
    }
    return list;
  }

  static void read_dataset(const hdf5::Dataset& dataset, const auto& set) {
    if (dataset.is_null()) return set(nullptr);
    const bool scalar = dataset.shape().empty() && !dataset.has_attribute("kind");
    if (dataset.is_text()) return scalar ? set(dataset.read_texts().at(0)) : set(dataset.read_texts());
    const Array values = dataset.read();
    if (!scalar) return set(values);
    if (dataset.is_bool()) return set(values[0] != 0);
    if (!values.is_integer()) return set(values[0]);
    set(std::get<std::span<const Index>>(values.as(Dtype::int64).numbers())[0]);
  }

  std::set<std::string> skipped_;
  Index objects_ = 0;
};

void write_record(const Group& root, const RunRecord& run) {
  root.set_integer(kFormat, kReportFormat);
  root.set_text("command", run.command);
  root.set_text("subject", run.subject);
  root.set_text("command_line", run.command_line);
  root.set_text("program_version", run.program_version);
  root.set_text("id", run.id);
  root.set_integer("seed", static_cast<Index>(run.seed));
  root.set_integer("finished", run.finished ? 1 : 0);
  root.set_integer("converged", run.converged ? 1 : 0);
  root.set_text("summary", run.summary);
  for (const Report::Entry& setting : run.settings.entries()) {
    if (const auto* several = std::get_if<Texts>(&setting.value)) {
      root.set_texts(kSettingPrefix + setting.key, *several);
    } else {
      root.set_text(kSettingPrefix + setting.key, run.settings.text(setting.key));
    }
  }
  Texts files;
  Texts hashes;
  for (const Report::Entry& input : run.inputs.entries()) {
    files.push_back(input.key);
    hashes.push_back(run.inputs.text(input.key));
  }
  root.set_texts("input_files", files);
  root.set_texts("input_hashes", hashes);
}

RunRecord read_record(const Group& root) {
  if (const double format = root.number(kFormat); format > kReportFormat) {
    refuse("{} is a report of format {}, and this version of lossland reads up to {}. Update lossland",
           root.file(), format, kReportFormat);
  }
  RunRecord run{.command = root.text("command"),
                .subject = root.text("subject"),
                .command_line = root.text("command_line"),
                .program_version = root.text("program_version"),
                .id = root.text("id"),
                .finished = root.number("finished") != 0,
                .converged = root.number("converged") != 0,
                .summary = root.text("summary")};
  const Array seed = root.numbers("seed").as(Dtype::int64);
  if (seed.size() == 1) run.seed = std::get<std::span<const Index>>(seed.numbers())[0];
  for (const std::string& name : root.attributes()) {
    if (!name.starts_with(kSettingPrefix)) continue;
    const std::string option = name.substr(kSettingPrefix.size());
    const Texts values = root.texts(name);
    values.size() == 1 ? run.settings.set(option, values[0]) : run.settings.set(option, values);
  }
  const Texts files = root.texts("input_files");
  const Texts hashes = root.texts("input_hashes");
  for (std::size_t i = 0; i < std::min(files.size(), hashes.size()); ++i) run.inputs.set(files[i], hashes[i]);
  return run;
}

ReportFile read_without(const Path& file, std::set<std::string> keys) {
  const Group root = hdf5::open(file);
  if (!root.has_attribute(kFormat))
    refuse("{} is not a lossland report. Commands such as `lossland slice` write one", file.string());
  return {read_record(root), TreeReader(std::move(keys)).read(root, 0)};
}

}  // namespace

void write_report(const Group& group, const ReportFile& report) {
  write_record(group, report.run);
  write_entries(group, report.content);
}

void write_report(const Path& file, const ReportFile& report) {
  hdf5::write_file(file, [&](const Group& root) { write_report(root, report); });
}

ReportFile read_report(const Path& file) { return read_without(file, {}); }

ReportFile read_report_for_figures(const Path& file) {
  return read_without(file, {"xdirection", "ydirection", "xdirection_seed", "ydirection_seed", "top_vectors",
                             "bottom_vectors", "weights"});
}

std::optional<RunRecord> read_run_record(const Path& file) {
  if (!hdf5::is_hdf5(file)) return std::nullopt;
  const Group root = hdf5::open(file);
  return root.has_attribute(kFormat) ? std::optional(read_record(root)) : std::nullopt;
}

}  // namespace lossland
