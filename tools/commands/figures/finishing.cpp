// What the options of `plot` do to a document.
#include <algorithm>
#include <set>

#include "io/figures/scales.hpp"
#include "io/figures/style.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "tools/commands/figures/plot.hpp"

namespace lossland {
namespace {

using figures::Figure;
using figures::Panel;

void label_reports(std::vector<figures::NamedReport>& reports, const std::vector<std::string>& labels) {
  std::set<std::string> distinct(labels.begin(), labels.end());
  distinct.erase("");
  if (labels.size() != reports.size() || distinct.size() != reports.size())
    refuse("each of the {} reports needs a --label of its own, but the labels are: {}", reports.size(),
           list_names(labels));
  for (std::size_t i = 0; i < labels.size(); ++i) reports[i].label = labels[i];
}

std::vector<Figure> chosen_figures(const std::vector<Figure>& all, const Settings& settings) {
  const std::vector<std::string> names = names_of(all);
  std::vector<Figure> chosen;
  for (const std::string& wanted : settings.texts("figure")) {
    const Index place = find_name(names, wanted);
    if (place < 0)
      refuse("there is no figure '{}'.{} The figures are: {}", wanted, suggestion(wanted, names),
             list_names(names));
    chosen.push_back(all[place]);
  }
  return chosen;
}

void keep_panel(Figure& figure, Index number) {
  if (number > std::ssize(figure.panels))
    refuse("--panel {}: the last panel of the figure '{}' is number {}", number, figure.name,
           figure.panels.size());
  figure.panels = {figure.panels[number - 1]};
  figure.columns = 1;
}

figures::Look look_of(const Settings& settings) {
  figures::Look look{.shows_title = settings.has("title") && !settings.text("title").empty(),
                     .font_size = settings.number("font-size"),
                     .colour_map = settings.text("cmap")};
  const std::vector<std::string> maps = figures::colour_map_names();
  if (std::ranges::none_of(maps, [&](const std::string& map) {
        return look.colour_map == map || look.colour_map == map + "_r";
      }))
    refuse("--cmap {} is unknown. Give one of {}, with _r after it to reverse it", look.colour_map,
           list_names(maps));
  const Doubles size = settings.numbers("size");
  if (size.size() > 2) refuse("--size takes a width, or a width and a height, in inches");
  if (!size.empty()) look.width = size[0];
  if (size.size() == 2) look.height = size[1];
  return look;
}

// An end that is left empty stays as the data ask.
void set_ends(figures::Axis& axis, const Settings& settings, const std::string& option) {
  const std::string text = settings.text(option);
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos) refuse("--{} {} is not LOW:HIGH, LOW: or :HIGH", option, text);
  if (colon > 0) axis.low = parse_number(text.substr(0, colon), option);
  if (colon + 1 < text.size()) axis.high = parse_number(text.substr(colon + 1), option);
  const double low = axis.low.value_or(-1e300), high = axis.high.value_or(1e300);
  if (low >= high || low < -1e300 || high > 1e300)
    refuse("--{} {}: LOW must be below HIGH, and both within ±1e300", option, text);
}

// Keeps the grid lines between the ends of the axes.
void crop_field(Panel& panel) {
  const auto within = [](const Doubles& lines, const figures::Axis& axis) {
    // Computed grid lines miss round numbers by their rounding.
    const double slack = 1e-9 * (lines.back() - lines.front());
    Indices kept = index_range(std::ssize(lines));
    std::erase_if(kept, [&](Index i) {
      return lines[i] < axis.low.value_or(lines[i]) - slack ||
             lines[i] > axis.high.value_or(lines[i]) + slack;
    });
    if (kept.size() < 2)
      refuse("the range of '{}' holds fewer than two lines of the grid, which runs from {} to {}. Widen it",
             axis.label, figures::number(lines.front()), figures::number(lines.back()));
    return kept;
  };
  auto& [x, y, values] = *panel.field;
  const Indices columns = within(x, panel.x), rows = within(y, panel.y);
  const auto crop = [width = std::ssize(x)](Doubles& grid, const Indices& down, const Indices& across) {
    Doubles kept;
    for (const Index row : down) {
      for (const Index column : across) kept.push_back(grid[row * width + column]);
    }
    grid = kept;
  };
  crop(values, rows, columns);
  if (!panel.overlay.empty()) crop(panel.overlay, rows, columns);
  crop(x, {0}, columns);
  crop(y, {0}, rows);
}

// A range applies to the panels that show the same quantity as the first.
void set_ranges(Figure& figure, const Settings& settings) {
  const Panel& first = figure.panels[0];
  for (const auto& [option, axis] :
       {std::pair{"range", measured_axis(first)}, {"x-range", &Panel::x}, {"y-range", &Panel::y}}) {
    if (!settings.has(option)) continue;
    for (Panel& panel : figure.panels) {
      const bool is_grid = panel.field && axis != &Panel::z;
      if (is_grid ? panel.view == figures::View::sphere : (panel.*axis).label != (first.*axis).label)
        continue;
      set_ends(panel.*axis, settings, option);
      if (is_grid) crop_field(panel);
    }
  }
}

}  // namespace

std::vector<std::string> names_of(const std::vector<Figure>& figures) {
  std::vector<std::string> names;
  for (const Figure& figure : figures) names.push_back(figure.name);
  return names;
}

figures::Document finished_document(std::vector<figures::NamedReport> reports, const Settings& settings) {
  if (settings.has("label")) label_reports(reports, settings.texts("label"));
  const figures::Look look = look_of(settings);
  figures::Document document = describe(reports);
  if (settings.has("figure")) document.figures = chosen_figures(document.figures, settings);
  if (look.shows_title) document.title = settings.text("title");
  for (Figure& figure : document.figures) {
    if (settings.has("panel")) keep_panel(figure, settings.integer("panel"));
    set_ranges(figure, settings);
    figure.look = look;
    if (look.shows_title && document.figures.size() == 1) figure.title = document.title;
    if (settings.flag("no-notes")) figure.notes.clear();
  }
  return document;
}

}  // namespace lossland
