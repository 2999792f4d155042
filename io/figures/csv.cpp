#include <csv.h>
#include <fmt/core.h>

#include <algorithm>

#include "io/figures/render.hpp"
#include "io/figures/scales.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

std::string number_cell(const Doubles& values, std::size_t i) {
  return i < values.size() ? fmt::format("{}", values[i]) : "";
}

void add_grid(std::string& csv, const std::string& start, const Field& field, const Doubles& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    csv += fmt::format("{},,{},{},{},,\n", start, field.x[i % field.x.size()], field.y[i / field.x.size()],
                       values[i]);
  }
}

void add_series(std::string& csv, const std::string& start, const Series& series, const Axis& y) {
  for (std::size_t i = 0; i < std::max(series.x.size(), series.y.size()); ++i) {
    const bool named = series.mark == Mark::bars && !y.categories.empty();
    csv += fmt::format("{},{},{},{},{},{},{}\n", start,
                       named ? csv_text(y.categories[static_cast<std::size_t>(series.y[i])]) : "",
                       number_cell(series.x, i), number_cell(series.y, i), number_cell(series.z, i),
                       number_cell(series.low, i), number_cell(series.high, i));
  }
}

}  // namespace

// A spreadsheet runs a cell that starts like a formula, quoted or not; an apostrophe keeps it text.
std::string csv_text(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  std::string cell(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(cell.data(), cell.size(), text.data(), text.size());
  return cell;
}

std::string render_csv(std::span<const Figure> figures) {
  std::string csv = "figure,panel,quantity,series,label,x,y,z,low,high\n";
  for (const Figure& figure : figures) {
    for (const Panel& panel : figure.panels) {
      const auto start = [&](const std::string& quantity, const std::string& series) {
        return fmt::format("{},{},{},{}", csv_text(figure.name), csv_text(panel.title), csv_text(quantity),
                           csv_text(series));
      };
      if (panel.field) {
        add_grid(csv, start(panel.z.label, ""), *panel.field, panel.field->values);
        add_grid(csv, start(panel.z.label, panel.overlay_name), *panel.field, panel.overlay);
      }
      for (const Series& series : panel.series) {
        const Axis& measured = panel.*measured_axis(panel);
        add_series(csv, start(measured.label, full_name(series)), series, panel.y);
      }
    }
  }
  return csv;
}

}  // namespace lossland::figures
