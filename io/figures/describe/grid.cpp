#include "io/figures/describe/grid.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {

ComputedGrid::ComputedGrid(const Doubles& x, const Doubles& y, const Doubles& computed)
    : full_size_(x.size() * y.size()) {
  std::map<double, std::size_t> columns;
  std::map<double, std::size_t> rows;
  for (std::size_t row = 0; row < y.size(); ++row) {
    for (std::size_t column = 0; column < x.size(); ++column) {
      if (!computed.empty() && computed.at(row * x.size() + column) == 0) continue;
      if (!std::isfinite(x[column]) || !std::isfinite(y[row])) continue;
      columns.try_emplace(x[column], column);
      rows.try_emplace(y[row], row);
    }
  }
  for (const auto& [coordinate, column] : columns) x_.push_back(coordinate);
  for (const auto& [coordinate, row] : rows) {
    y_.push_back(coordinate);
    for (const auto& column : columns) entries_.push_back(row * x.size() + column.second);
  }
}

Doubles ComputedGrid::pick(const Doubles& values, std::size_t layer) const {
  Doubles picked;
  if (values.empty()) return picked;
  for (const std::size_t entry : entries_) picked.push_back(values.at(layer * full_size_ + entry));
  return picked;
}

Panel as_surface(Panel panel) {
  panel.view = View::surface;
  for (Axis* axis : {&panel.x, &panel.y}) {
    std::string& label = axis->label;
    // "from a (0) to b (1)" needs its brackets.
    if (label.find(" (") == label.rfind(" (")) label = label.substr(0, label.find(" ("));
    label = shortened(label, 24);
  }
  return panel;
}

void note_oddities(const Doubles& values, Figure& figure) {
  const auto undefined = std::count_if(values.begin(), values.end(), [](double v) { return std::isnan(v); });
  const auto infinite = std::count_if(values.begin(), values.end(), [](double v) { return std::isinf(v); });
  const std::string total = counted(values.size(), "point");
  if (undefined > 0)
    figure.notes.push_back(fmt::format("NaN at {} of {}, which leaves gaps.", undefined, total));
  if (infinite > 0) figure.notes.push_back(fmt::format("Infinite at {} of {}.", infinite, total));
  if (values.size() > 1 && infinite == 0 &&
      std::count(values.begin(), values.end(), values[0]) == std::ssize(values)) {
    figure.notes.push_back(fmt::format("Constant: {} at every point.", number(values[0], 6)));
  }
}

}  // namespace lossland::figures
