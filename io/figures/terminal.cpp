#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/figures/geometry.hpp"
#include "io/figures/render.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

constexpr std::string_view kPlain = "\x1b[0m";
constexpr int kFieldRows = 14;
constexpr int kCurveRows = 10;
constexpr int kGutter = 10;

// The nearest of the 6x6x6 colours that every 256-colour terminal has.
std::string ink(const Colour& colour, bool background) {
  const auto level = [](int channel) { return channel < 48 ? 0 : channel < 115 ? 1 : (channel - 35) / 40; };
  return fmt::format("\x1b[{};5;{}m", background ? 48 : 38,
                     16 + 36 * level(colour[0]) + 6 * level(colour[1]) + level(colour[2]));
}

// One character shows two cells, one above the other.
std::string field_cell(double upper, double lower, bool colour) {
  if (!colour) {
    constexpr std::string_view kShades = " .:-=+*#%@";
    const double mean = (upper + lower) / 2;
    return {std::isnan(mean) ? '?' : kShades[std::lround(mean * (kShades.size() - 1))]};
  }
  const auto shade = [](double at) {
    return std::isnan(at) ? series_colour(kNeutral) : field_colour(at, {});
  };
  return fmt::format("{}{}▀{}", ink(shade(upper), false), ink(shade(lower), true), kPlain);
}

std::vector<std::string> field_rows(const Panel& panel, const Scale& colours, int columns, bool colour) {
  const Doubles cells = raster(*panel.field, colours, columns, 2 * kFieldRows);
  std::vector<std::string> rows(kFieldRows);
  for (int row = 0; row < kFieldRows; ++row) {
    const int lower = 2 * (kFieldRows - 1 - row);
    for (int column = 0; column < columns; ++column) {
      rows[row] += field_cell(cells[(lower + 1) * columns + column], cells[lower * columns + column], colour);
    }
    const double last = 2 * kFieldRows - 1;
    rows[row] += "  " + field_cell((lower + 1) / last, lower / last, colour);
  }
  rows.front() += fmt::format(" {}{}", colours.cut ? "≥" : "", number(colours.range.high));
  rows[kFieldRows / 2] += fmt::format(" {}{}", printable(panel.z.label), colours.logarithmic ? " (log)" : "");
  rows.back() += " " + number(colours.range.low);
  return rows;
}

// Braille characters give 2x4 dots each.
class Dots {
 public:
  explicit Dots(int columns) : columns_(columns), cells_(static_cast<std::size_t>(columns) * kCurveRows) {}

  // Coordinates run from 0 to 1, upwards and to the right.
  void line(double x0, double y0, double x1, double y1, int colour) {
    y0 = std::clamp(y0, -1.0, 2.0);
    y1 = std::clamp(y1, -1.0, 2.0);
    const int steps = 4 * std::max(columns_, 3 * kCurveRows);
    for (int i = 0; i <= steps; ++i) {
      dot(std::lerp(x0, x1, 1.0 * i / steps), std::lerp(y0, y1, 1.0 * i / steps), colour);
    }
  }

  void dot(double x, double y, int colour) {
    if (!(x >= 0 && x <= 1 && y >= 0 && y <= 1)) return;
    constexpr int kBits[4][2] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};
    const long across = std::lround(x * (2 * columns_ - 1));
    const long down = std::lround((1 - y) * (4 * kCurveRows - 1));
    Cell& cell = cells_[down / 4 * columns_ + across / 2];
    cell.bits |= kBits[down % 4][across % 2];
    cell.colour = colour;
  }

  std::vector<std::string> rows(bool colour) const {
    std::vector<std::string> rows(kCurveRows);
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      const auto [bits, place] = cells_[i];
      const std::string glyph{'\xe2', static_cast<char>(0xa0 | bits >> 6),
                              static_cast<char>(0x80 | (bits & 63))};
      rows[i / columns_] += bits == 0 ? " "
                            : colour  ? fmt::format("{}{}{}", ink(series_colour(place), false), glyph, kPlain)
                                      : glyph;
    }
    return rows;
  }

 private:
  struct Cell {
    int bits = 0;
    int colour = 0;
  };
  int columns_;
  std::vector<Cell> cells_;
};

std::vector<std::string> curve_rows(const Panel& panel, const Frame& frame, int columns, bool colour) {
  Dots dots(columns);
  for (const Series& series : panel.series) {
    const auto x = [&](std::size_t i) { return frame.x.shown.position(series.x[i]); };
    const auto y = [&](std::size_t i) { return frame.y.shown.position(series.y[i]); };
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      if (series.mark == Mark::vertical_rules) {
        dots.line(x(i), 0, x(i), 0.15, series.colour);
      } else if (series.mark == Mark::points) {
        dots.line(x(i) - 0.01, y(i), x(i) + 0.01, y(i), series.colour);
      } else if (series.mark == Mark::line || series.mark == Mark::joined_points) {
        const std::size_t before = i == 0 ? 0 : i - 1;
        dots.line(x(before), y(before), x(i), y(i), series.colour);
      }
    }
  }
  return dots.rows(colour);
}

std::string tick_line(const Scale& scale, int columns) {
  std::string line;
  for (const Tick& tick : scale.ticks) {
    const long centre = kGutter + 1 + std::lround(scale.position(tick.value) * (columns - 1));
    const auto start = static_cast<std::size_t>(std::max(0L, centre - std::ssize(tick.label) / 2));
    if (start > line.size()) line += std::string(start - line.size(), ' ') + tick.label;
  }
  return line;
}

}  // namespace

std::string render_text(const Figure& figure, const Terminal& terminal) {
  const Panel& panel = figure.panels.front();
  const Frame frame = fit_frames(figure).front();
  const int columns = panel.field ? std::clamp(terminal.columns - kGutter - 18, 8, 36)
                                  : std::clamp(terminal.columns - kGutter - 6, 8, 60);
  const std::vector<std::string> rows = panel.field
                                            ? field_rows(panel, frame.z.shown, columns, terminal.colour)
                                            : curve_rows(panel, frame, columns, terminal.colour);
  std::vector<std::string> labels(rows.size());
  for (const Tick& tick : frame.y.shown.ticks) {
    labels[std::lround((1 - frame.y.shown.clamped_position(tick.value)) * (rows.size() - 1))] = tick.label;
  }

  std::string text = fmt::format("{:{}}{}\n", "", kGutter, printable(panel.y.label));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    text += fmt::format("{:>{}} {}{}\n", labels[i], kGutter - 1, labels[i].empty() ? "│" : "┤", rows[i]);
  }
  text += fmt::format("{:{}}└{:─<{}}\n", "", kGutter, "", columns);
  text += tick_line(frame.x.shown, columns) + "\n";
  return text + fmt::format("{:{}}{:^{}}\n", "", kGutter + 1, printable(panel.x.label), columns);
}

}  // namespace lossland::figures
