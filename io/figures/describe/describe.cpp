#include "io/figures/describe/describe.hpp"

#include <algorithm>
#include <set>

#include "io/figures/describe/comparison.hpp"
#include "io/figures/describe/report_story.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::figures {
namespace {

constexpr std::size_t kLongestTitle = 120;
constexpr std::size_t kLongestName = 40;

ReportStory story_of(const NamedReport& named) {
  try {
    return tell_report(named.report);
  } catch (const InputError& error) {
    refuse("{} cannot be plotted: {}. If it was edited or damaged, run its command again", named.file,
           error.what());
  }
}

// The labels, else the models' names if those differ and are short, else the files' names, else their paths.
Texts names_of(const std::vector<NamedReport>& reports) {
  Texts labels, models, stems, paths;
  for (const NamedReport& named : reports) {
    models.push_back(shortened(named.report.run.subject, kLongestTitle));
    stems.push_back(Path(named.file).stem().string());
    paths.push_back(named.file);
    if (!named.label.empty()) labels.push_back(named.label);
  }
  if (labels.size() == reports.size()) return labels;
  const auto differ = [](const Texts& names) {
    return std::set(names.begin(), names.end()).size() == names.size();
  };
  const auto is_short = [](const std::string& name) { return text_width(name) <= kLongestName; };
  const bool fit = reports.size() == 1 || std::all_of(models.begin(), models.end(), is_short);
  return fit && differ(models) ? models : differ(stems) ? stems : paths;
}

// A row for each label that any report has, and a column for each report.
Table side_by_side(const std::vector<Facts>& columns, const Texts& names) {
  Table table;
  if (names.size() > 1) {
    table.heading = names;
    table.heading.insert(table.heading.begin(), "");
  }
  std::map<std::string, std::size_t> places;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    for (const Fact& fact : columns[column]) {
      const auto [place, is_new] = places.try_emplace(fact.label, table.rows.size());
      if (is_new) table.rows.emplace_back(columns.size() + 1).front() = fact.label;
      table.rows[place->second][column + 1] = fact.text;
    }
  }
  return table;
}

// A row for each report. A number's standard error follows it in a column of its own.
std::string csv_of(const std::vector<Facts>& reports, const Texts& names) {
  std::vector<Facts> cells;
  Texts quoted;
  for (const Facts& facts : reports) {
    quoted.push_back(csv_text(names[cells.size()]));
    Facts& row = cells.emplace_back();
    for (const Fact& fact : facts) {
      const bool is_number = !std::isnan(fact.value) || fact.text == "-" || fact.text == "NaN";
      row.emplace_back(csv_text(fact.label), is_number ? fmt::format("{}", fact.value) : csv_text(fact.text));
      if (!std::isnan(fact.error))
        row.emplace_back(csv_text("error of " + fact.label), fmt::format("{}", fact.error));
    }
  }
  quoted.insert(quoted.begin(), csv_text("model"));
  for (const Texts& column : side_by_side(cells, names).rows) {
    for (std::size_t i = 0; i < column.size(); ++i) quoted[i] += "," + column[i];
  }
  return join(quoted, "\n") + "\n";
}

Facts settings_of(const ReportFile& report) {
  const RunRecord& run = report.run;
  Facts facts{{"program", "lossland " + run.program_version}};
  for (const Report::Entry& entry : run.settings.entries()) {
    facts.emplace_back(entry.key, setting_text(run.settings, entry.key));
  }
  for (const Report::Entry& entry : run.inputs.entries()) {
    facts.emplace_back("hash of " + Path(entry.key).filename().string(), run.inputs.text(entry.key));
  }
  return facts;
}

// With the sizes that analyze chose, which would otherwise depend on the machine.
std::string command_of(const ReportFile& report) {
  std::string command = report.run.command_line;
  if (report.content.has("analyze") && !report.run.settings.has("plan")) {
    for (const std::string& step : report.content.group("analyze").texts("plan"))
      command += " --plan " + step;
  }
  return command;
}

std::string subtitle_of(const ReportFile& report) {
  Texts facts{"lossland " + report.run.command};
  if (!report.content.has("model")) return facts[0];
  const Report& model = report.content.group("model");
  if (model.has("parameters"))
    facts.push_back(counted(model.number("parameters"), model.has("data") ? "parameter" : "variable"));
  for (const char* key : {"manifold", "data", "loss_function", "precision"}) {
    if (model.has(key)) facts.push_back(model.text(key));
  }
  if (model.has("batch_norm") && model.text("batch_norm") != "none")
    facts.push_back("BatchNorm " + model.text("batch_norm"));
  return join(facts, " · ");
}

// "Not alike in samples: 500 (a), 2,000 (b)." for each condition that differs.
Texts differences(const std::vector<Facts>& conditions, const Texts& names) {
  Texts notes;
  for (const Texts& row : side_by_side(conditions, names).rows) {
    std::set<std::string> values(row.begin() + 1, row.end());
    values.erase("");
    // A network without BatchNorm is the same in every mode.
    if (row[0] == "BatchNorm mode") values.erase("none");
    if (values.size() < 2) continue;
    Texts parts;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!row[i + 1].empty()) parts.push_back(fmt::format("{} ({})", row[i + 1], names[i]));
    }
    notes.push_back(fmt::format("Not alike in {}: {}.", row[0], join(parts, ", ")));
  }
  return notes;
}

// The figure of this name from each report that has one.
Figure figure_of_all(const std::string& name, const std::vector<ReportStory>& stories,
                     const Texts& all_names) {
  std::vector<FigureOfRun> figures;
  std::vector<Facts> conditions;
  Texts names;
  for (std::size_t i = 0; i < stories.size(); ++i) {
    const auto figure = std::ranges::find(stories[i].figures, name, &Figure::name);
    if (figure == stories[i].figures.end()) continue;
    figures.push_back({all_names[i], static_cast<int>(i), *figure});
    conditions.push_back(stories[i].conditions.at(name));
    names.push_back(all_names[i]);
  }
  Figure result = compared(figures);
  const Texts notes = differences(conditions, names);
  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
  return result;
}

}  // namespace

Document describe(const std::vector<NamedReport>& reports) {
  const Texts names = names_of(reports);
  std::vector<ReportStory> stories;
  std::vector<Facts> numbers, settings;
  Document document{.title = join(names, " vs ")};
  for (const NamedReport& named : reports) {
    numbers.push_back(stories.emplace_back(story_of(named)).numbers);
    settings.push_back(settings_of(named.report));
    document.commands.push_back(command_of(named.report));
  }
  document.settings = side_by_side(settings, names);
  document.numbers_csv = csv_of(numbers, names);
  if (reports.size() == 1) {
    document.subtitle = subtitle_of(reports[0].report);
    document.findings = std::move(stories[0].findings);
    document.figures = std::move(stories[0].figures);
    return document;
  }

  if (text_width(document.title) > kLongestTitle) document.title = counted(reports.size(), "report");
  document.subtitle = "A comparison on shared scales";
  document.numbers = side_by_side(numbers, names);
  std::set<std::string> seen;
  for (std::size_t i = 0; i < stories.size(); ++i) {
    document.findings.push_back(names[i] + ": " + join(stories[i].findings, " "));
    for (const Figure& figure : stories[i].figures) {
      if (seen.insert(figure.name).second)
        document.figures.push_back(figure_of_all(figure.name, stories, names));
    }
  }
  return document;
}

std::string sketch(const Report& content, const Terminal& terminal) {
  for (const Figure& figure : tell_report({.content = content}).figures) {
    if (figure.name == "slice" || figure.name.ends_with("density") ||
        (figure.name == "eigenvalues" && content.has("spectrum"))) {
      return "\n" + render_text(figure, terminal);
    }
  }
  return "";
}

}  // namespace lossland::figures
