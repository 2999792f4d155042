#include <algorithm>

#include "io/figures/describe/describe.hpp"
#include "io/names.hpp"
#include "io/reports/surface_file.hpp"
#include "landscapes/core/error.hpp"
#include "tools/commands/command.hpp"

namespace lossland {
namespace {

using figures::Figure;

const std::vector<std::string> kFormats{".html", ".png", ".svg", ".pdf", ".vtp", ".csv"};

std::string format_of(const Path& file) { return lowercase(file.extension().string()); }

void prepare_plot(Settings& settings) {
  if (!settings.has("out")) return;
  const std::string format = format_of(settings.text("out"));
  if (settings.has("layout")) {
    if (format != ".h5" || settings.texts("reports").size() > 1) {
      refuse("--layout loss-landscape turns one report into one HDF5 file. Give one REPORT and -o FILE.h5");
    }
  } else if (std::count(kFormats.begin(), kFormats.end(), format) == 0) {
    refuse(
        "cannot tell a format from the name {}. End it in one of {}, or in .h5 with --layout loss-landscape",
        settings.text("out"), list_names(kFormats));
  }
}

std::vector<std::string> names_of(const std::vector<Figure>& figures) {
  std::vector<std::string> names;
  for (const Figure& figure : figures) names.push_back(figure.name);
  return names;
}

std::vector<Figure> chosen(const std::vector<Figure>& figures, const Settings& settings) {
  const std::vector<std::string> names = names_of(figures);
  std::vector<Figure> picked;
  for (const std::string& wanted : settings.texts("figure")) {
    const Index place = find_name(names, wanted);
    if (place < 0) {
      refuse("{} has no figure '{}'.{} Its figures: {}", list_names(settings.texts("reports")), wanted,
             suggestion(wanted, names), list_names(names));
    }
    picked.push_back(figures[place]);
  }
  return picked;
}

// The first figure that is drawn in space, else the first with a field.
const Figure& most_spatial(const std::vector<Figure>& figures) {
  const auto rank = [](const Figure& figure) {
    return std::pair(figure.panels[0].view != figures::View::flat, figure.panels[0].field.has_value());
  };
  return *std::max_element(figures.begin(), figures.end(),
                           [&](const Figure& a, const Figure& b) { return rank(a) < rank(b); });
}

std::string render(figures::Document& document, const std::string& format, const Settings& settings) {
  if (format == ".html") return render_page(document);
  if (document.figures.empty()) {
    refuse("{} has nothing to draw. Write .html for its numbers", list_names(settings.texts("reports")));
  }
  if (format == ".csv") return render_csv(document.figures);
  if (format == ".vtp") {
    if (settings.texts("figure").size() > 1) refuse("a VTP file holds one figure. Give --figure once");
    document.figures = {most_spatial(document.figures)};
    return render_vtp(document.figures[0]);
  }
  using enum figures::Picture;
  return render_picture(document.figures, format == ".png" ? png : format == ".svg" ? svg : pdf);
}

Outcome plot(const Context& context) {
  const Settings& settings = context.settings;
  std::vector<figures::NamedReport> reports;
  for (const std::string& file : settings.texts("reports"))
    reports.push_back({file, read_report_for_figures(file)});
  figures::Document document = describe(reports);
  if (settings.has("figure")) document.figures = chosen(document.figures, settings);

  Outcome outcome{.summary = "Wrote " + context.output.string()};
  outcome.report.set("file", context.output.string());
  if (settings.has("layout")) {
    const Report& content = reports[0].report.content;
    const bool eigen = settings.has("figure") && document.figures[0].name.starts_with("eigen-");
    const char* group = eigen ? "eigen_slice" : "slice";
    if (!content.has(group)) refuse("{} holds no slice. Make one with `lossland slice`", reports[0].file);
    write_surface_file(context.output, content.group(group));
  } else {
    write_file(context.output, render(document, format_of(context.output), settings));
    outcome.report.set("figures", names_of(document.figures));
    if (!document.figures.empty()) outcome.summary += ": " + list_names(names_of(document.figures));
  }
  outcome.summary += "\n";
  return outcome;
}

}  // namespace

Command plot_command() {
  return {.name = "plot",
          .purpose = "a page, picture or table from one report, or from several side by side",
          .description =
              "Draws any report, finished or not, without the model. The name after -o gives the format:\n"
              ".html, .png, .svg, .pdf (these three need gnuplot), .vtp for ParaView, or .csv.\n\n"
              "  lossland plot report.h5 -o report.html\n"
              "  lossland plot report.h5 --figure surface -o surface.pdf\n"
              "  lossland plot resnet.h5 plain.h5 --figure slice -o both.png",
          .takes = Takes::reports,
          .writes = Writes::own_file,
          .options = {{.name = "figure",
                       .type = OptionType::texts,
                       .help = "draw only this figure, such as slice, surface or density; repeatable",
                       .placeholder = "NAME"},
                      {.name = "layout",
                       .help = "write a slice as a surface file of Li et al.'s scripts",
                       .choices = {"loss-landscape"}}},
          .run = plot,
          .prepare = prepare_plot};
}

}  // namespace lossland
