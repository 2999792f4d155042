#include "io/figures/gnuplot_panel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "io/figures/geometry.hpp"
#include "io/figures/style.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::figures {
namespace {

constexpr std::array kPointTypes{7, 5, 9, 13};
constexpr int kRaster = 400;
constexpr int kLineRaster = 120;
constexpr double kDegrees = 180 / std::numbers::pi;

double widest_tick(const Scale& scale) {
  std::size_t widest = 0;
  for (const Tick& tick : scale.ticks) widest = std::max(widest, text_width(tick.label));
  return kCharacterWidth * static_cast<double>(widest);
}

double title_height(const Panel& panel) { return panel.title.empty() ? 10 : 24; }

// Every second, third, ... tick, until their labels fit along an axis of this length. 0 stays.
std::vector<Tick> ticks_that_fit(const Scale& scale, double length, bool side_by_side) {
  const auto room = [&](const Tick& tick) {
    return side_by_side ? kCharacterWidth * (text_width(tick.label) + 1.0) : 10;
  };
  const auto collide = [&](const Tick& a, const Tick& b) {
    return std::abs(scale.position(b.value) - scale.position(a.value)) * length < (room(a) + room(b)) / 2;
  };
  const std::size_t zero = std::ranges::find(scale.ticks, 0, &Tick::value) - scale.ticks.begin();
  const std::size_t anchor = scale.cut || zero == scale.ticks.size() ? scale.ticks.size() - 1 : zero;
  for (std::size_t stride = 1;; ++stride) {
    std::vector<Tick> kept;
    for (std::size_t i = anchor % stride; i < scale.ticks.size(); i += stride) kept.push_back(scale.ticks[i]);
    if (std::ranges::adjacent_find(kept, collide) == kept.end()) return kept;
  }
}

// Everything is drawn in positions from 0 to 1, so gnuplot never meets a huge or non-positive value.
std::string tics(std::string_view axis, const Scale& scale, double length) {
  std::string list;
  for (const Tick& tick : ticks_that_fit(scale, length, axis == "x")) {
    // A tick's label is a format.
    list += fmt::format("{}{} {:.6f}", list.empty() ? "" : ", ",
                        gnuplot_string(replaced(tick.label, "%", "%%")), scale.clamped_position(tick.value));
  }
  return fmt::format("set {0}range [0:1]\nset {0}tics ({1}) nomirror out scale 0.5\n", axis, list);
}

std::string palette(const Look& look, bool banded) {
  std::string stops;
  for (int i = 0; i < kBands; ++i) {
    stops += fmt::format("{}{} '{}'", i == 0 ? "" : ", ", i, hex(field_colour(i / (kBands - 1.0), look)));
  }
  return fmt::format("set palette defined ({}) maxcolors {}\n", stops, banded ? kBands : 0);
}

std::string row(std::initializer_list<double> values) {
  std::string text;
  for (const double value : values) {
    text += std::isnan(value) ? "NaN " : fmt::format("{:.5f} ", std::clamp(value, -1e3, 1e3));
  }
  return text + "\n";
}

class PanelWriter {
 public:
  PanelWriter(const Panel& panel, const Frame& frame, const Look& look, const Box& box, const Box& sheet)
      : panel_(panel),
        x_(frame.x.shown),
        y_(frame.y.shown),
        z_(frame.z.shown),
        look_(look),
        box_(box),
        sheet_(sheet) {}

  std::string script() {
    const bool flat = panel_.view == View::flat;
    lay_out();
    text_ += "unset key\nset border linecolor '#444444' linewidth 0.7\nset tics textcolor 'black'\n";
    // Axes in space are foreshortened.
    text_ += tics("x", x_, area_.width * (flat ? 1 : 0.7)) + tics("y", y_, area_.height * (flat ? 1 : 0.35));
    label(shortened(panel_.title, static_cast<std::size_t>(area_.width / kCharacterWidth)),
          area_.left + area_.width / 2, box_.top + 12, "");
    if (panel_.field) colour_bar();
    if (flat) {
      flat_view();
    } else {
      spatial_view();
    }
    if (plots_.empty()) plots_ = "2 with lines";
    return fmt::format("{}{} {}\n", text_, flat ? "plot" : "splot", plots_);
  }

 private:
  // An axis label that is longer than its axis takes two lines.
  static std::vector<std::string> label_lines(const std::string& text, double length) {
    if (text.empty()) return {};
    const auto room = static_cast<std::size_t>(std::max(length / (0.88 * kCharacterWidth), 4.0));
    std::vector<std::string> lines = wrapped(text, room);
    if (lines.size() > 2) lines = {lines[0], shortened(text.substr(lines[0].size()), room)};
    return lines;
  }

  void lay_out() {
    const double top = title_height(panel_), right = panel_.field ? widest_tick(z_) + 48 : 16;
    y_label_ = label_lines(panel_.y.label, box_.height - top - 35);
    const double left = panel_.view != View::flat ? 20 : widest_tick(y_) + 18 + 12.0 * y_label_.size();
    x_label_ = label_lines(panel_.x.label, box_.width - left - right + 2 * std::min(left, right));
    const double bottom = x_label_.size() > 1 ? 52 : 40;
    area_ = {box_.left + left, box_.top + top, box_.width - left - right, box_.height - top - bottom};
    if (area_.width < 30 || area_.height < 20)
      refuse(
          "the labels leave no room for the picture. Raise --size, lower --font-size, or choose one --panel");
  }

  double across(double x) const { return x / sheet_.width; }
  double up(double y) const { return 1 - y / sheet_.height; }

  void label(std::string_view text, double x, double y, std::string_view options) {
    text_ += fmt::format("set label {} at screen {},{} center front {}\n", gnuplot_string(text), across(x),
                         up(y), options);
  }

  std::string block(const std::string& rows) {
    const std::string name = fmt::format("$data{}", blocks_++);
    text_ += fmt::format("{} << END\n{}END\n", name, rows);
    return name;
  }

  void plot(const std::string& clause) { plots_ += (plots_.empty() ? "" : ", ") + clause; }

  void margins(const Box& area) {
    text_ += fmt::format(
        "set lmargin at screen {}\nset rmargin at screen {}\nset tmargin at screen {}\nset bmargin at screen "
        "{}\n",
        across(area.left), across(area.left + area.width), up(area.top), up(area.top + area.height));
  }

  void colour_bar() {
    const double left = area_.left + area_.width + 9;
    text_ += palette(look_, panel_.view == View::flat) + tics("cb", z_, area_.height);
    text_ +=
        fmt::format("set cbtics offset -0.5,0\nset colorbox user origin screen {},{} size screen {},{}\n",
                    across(left), up(area_.top + area_.height), across(9), area_.height / sheet_.height);
    label(panel_.z.label, left + widest_tick(z_) + 28, area_.top + area_.height / 2, "rotate by 90");
  }

  void flat_view() {
    margins(area_);
    for (std::size_t i = 0; i < x_label_.size(); ++i)
      label(x_label_[i], area_.left + area_.width / 2, area_.top + area_.height + 29 + 12.0 * i, "");
    for (std::size_t i = 0; i < y_label_.size(); ++i)
      label(y_label_[i], box_.left + 10 + 12.0 * i, area_.top + area_.height / 2, "rotate by 90");
    text_ += "set clip two\nset errorbars small\nset xtics offset 0,0.2\nset ytics offset 0.4,0\n";
    if (panel_.field) {
      filled_contours();
    } else {
      text_ +=
          fmt::format("set border 3\nset grid xtics {} linecolor '#d8d8d8' dashtype solid linewidth 0.6\n",
                      panel_.y.categories.empty() ? "ytics" : "noytics");
    }
    for (const Series& series : panel_.series) flat_series(series);
  }

  void filled_contours() {
    const Doubles cells = raster(*panel_.field, z_, kRaster, kRaster);
    std::string bands;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      bands += std::isnan(cells[i]) ? "NaN" : std::to_string(std::min<int>(cells[i] * kBands, kBands - 1));
      bands += (i + 1) % kRaster == 0 ? '\n' : ' ';
    }
    text_ += "set object rectangle from graph 0,0 to graph 1,1 behind fillcolor '#bbbbbb' fillstyle solid\n";
    plot(fmt::format("{0} matrix using (($1+0.5)/{1}):(($2+0.5)/{1}):(($3+0.5)/{2}) with image", block(bands),
                     kRaster, kBands));
    contour_lines(panel_.field->values, "linecolor '#a0000000' linewidth 0.5");
    contour_lines(panel_.overlay, "linecolor 'white' linewidth 1 dashtype (5,5)");
  }

  // From a raster too, or on a coarse grid they would cut across the bands.
  void contour_lines(const Doubles& values, std::string_view style) {
    if (values.empty()) return;
    const Doubles cells = raster({panel_.field->x, panel_.field->y, values}, z_, kLineRaster, kLineRaster);
    std::string rows;
    Range seen{1, 0};
    for (std::size_t i = 0; i < cells.size(); ++i) {
      seen = {std::min(seen.low, cells[i]), std::max(seen.high, cells[i])};
      rows += fmt::format("{:.5f}{}", cells[i], (i + 1) % kLineRaster == 0 ? '\n' : ' ');
    }
    if (!(std::floor(seen.low * kBands) < std::floor(seen.high * kBands))) return;
    const std::string grid = block(rows);
    text_ += fmt::format(
        "set contour\nunset surface\nset cntrparam levels incremental 1./{0},1./{0},0.99\n"
        "undefine {1}lines\nset table {1}lines\n"
        "splot {1} matrix using (($1+0.5)/{2}):(($2+0.5)/{2}):3 with lines\nunset table\n",
        kBands, grid, kLineRaster);
    plot(fmt::format("{}lines using 1:2 with lines {}", grid, style));
  }

  std::string series_rows(const Series& series) const {
    std::string rows;
    const auto x = [&](std::size_t i) { return x_.position(series.x[i]); };
    const auto y = [&](std::size_t i) { return y_.position(series.y[i]); };
    for (std::size_t i = 0; i < std::max(series.x.size(), series.y.size()); ++i) {
      switch (series.mark) {
        case Mark::band:
          rows += row({x(i), y_.clamped_position(series.low[i]), y_.clamped_position(series.high[i])});
          break;
        case Mark::vertical_band:
          rows += row({x(i), 0, 1});
          break;
        case Mark::horizontal_rules:
          rows += row({0, y(i)}) + row({1, y(i)}) + "\n";
          break;
        case Mark::vertical_rules:
          rows += row({x(i), 0}) + row({x(i), 1}) + "\n";
          break;
        case Mark::bars:
          rows += row({x_.clamped_position(0), y(i), x_.clamped_position(0), x_.clamped_position(series.x[i]),
                       y_.position(series.y[i] - 0.38), y_.position(series.y[i] + 0.38)});
          break;
        default:
          rows += row({x(i), y(i)});
      }
    }
    return rows;
  }

  void flat_series(const Series& series) {
    if (series.x.empty() && series.y.empty()) return;
    const std::string data = block(series_rows(series));
    if (panel_.field) casing(series, data);
    plot(fmt::format("{} using {} with {}", data,
                     series.mark == Mark::bars                                         ? "1:2:3:4:5:6"
                     : series.mark == Mark::band || series.mark == Mark::vertical_band ? "1:2:3"
                                                                                       : "1:2",
                     series_style(series)));
    if (series.mark == Mark::band || series.low.empty()) return;
    std::string bars;
    for (std::size_t i = 0; i < series.low.size(); ++i) {
      for (const double end : {series.low[i], series.high[i]}) {
        bars += series.mark == Mark::bars ? row({x_.position(end), y_.position(series.y[i])})
                                          : row({x_.position(series.x[i]), y_.position(end)});
      }
      bars += '\n';
    }
    plot(fmt::format("{} with lines linewidth 1 linecolor '{}'", block(bars),
                     series.mark == Mark::bars ? "#222222" : hex(series_colour(series.colour))));
  }

  // A white edge sets a series off from the colours under it.
  void casing(const Series& series, const std::string& data) {
    if (series.mark != Mark::points) plot(data + " with lines linecolor 'white' linewidth 3");
    if (series.mark == Mark::line) return;
    plot(fmt::format("{} with points linecolor 'white' pointtype {} pointsize {}*point", data,
                     kPointTypes[shape_of(series)], series.mark == Mark::points ? 1.35 : 0.9));
  }

  void spatial_view() {
    const bool sphere = panel_.view == View::sphere;
    const Point eye = sphere ? sphere_viewpoint(panel_) : Point{};
    // Without an edge in its own colour, a PDF viewer shows a white seam around each facet. In SVG the
    // same option blackens the facets.
    text_ +=
        "set pm3d depthorder noborder\n"
        "if (GPVAL_TERM eq 'pdfcairo' && (GPVAL_VERSION > 5.4 || GPVAL_PATCHLEVEL + 0 >= 4)) "
        "{ set pm3d border retrace linewidth 0.4 }\n";
    if (sphere) {
      const double side = std::min(area_.width, area_.height) * 0.98;
      margins({area_.left + (area_.width - side) / 2, area_.top + (area_.height - side) / 2 + 6, side, side});
      text_ += fmt::format(
          "unset border\nunset xtics\nunset ytics\nunset ztics\nset xyplane 0\nset view equal xyz\n"
          "set xrange [-1.03:1.03]\nset yrange [-1.03:1.03]\nset zrange [-1.03:1.03]\nset view {},{}\n",
          std::acos(eye[2]) * kDegrees, std::fmod(std::atan2(eye[1], eye[0]) * kDegrees + 450, 360));
    } else {
      // The ticks and labels around the surface keep their size in a small panel.
      margins({area_.left + 0.1 * area_.width + 32, area_.top + 0.25 * area_.height, 0.78 * area_.width - 48,
               0.75 * area_.height - 26});
      text_ += tics("z", z_, 0.4 * area_.height);
      text_ += fmt::format(
          "set xrange [-0.01:1.01]\nset zrange [-0.06:1.03]\nset xyplane 0\nset view 52,325\nset xtics "
          "offset 0,-0.3\nset ytics offset -0.3,-0.2\n"
          "set grid xtics ytics ztics linecolor '#dddddd' dashtype solid linewidth 0.6\n");
      // gnuplot's own axis labels land elsewhere in each format.
      const double bottom = area_.top + area_.height;
      const std::string font = area_.width < 220 ? " font ',8'" : "";
      label(panel_.x.label, area_.left + 0.79 * area_.width, bottom + 16, "rotate by 22" + font);
      label(panel_.y.label, area_.left + 0.2 * area_.width - 14, bottom, "rotate by -40" + font);
    }
    const auto placed = [&](const Point& point) {
      return sphere ? point : Point{x_.position(point[0]), y_.position(point[1]), point[2]};
    };
    std::string rows;
    std::size_t i = 0;
    for (const Point& point : field_points(panel_, z_)) {
      const auto [x, y, z] = placed(point);
      rows += row({x, y, z, z_.clamped_position(panel_.field->values[i])});
      if (++i % panel_.field->x.size() == 0) rows += '\n';
    }
    plot(block(rows) + " using 1:2:3:4 with pm3d");
    // Sorting by depth draws the surface last, so the series need a plot of their own.
    if (panel_.series.empty()) return;
    text_ += fmt::format(
        "splot {}\nunset colorbox\nunset label\nunset grid\n"
        "unset border\nunset tics\nunset pm3d\n",
        plots_);
    plots_.clear();
    for (const Series& series : panel_.series) {
      rows.clear();
      for (const Point& point : series_points(panel_, series, z_)) {
        const auto [x, y, z] = placed(point);
        rows += sphere && dot(point, eye) < 0 ? row({NAN, NAN, NAN}) : row({x, y, z});
      }
      const std::string data = block(rows) + " using 1:2:3";
      casing(series, data);
      plot(fmt::format("{} with {}", data, series_style(series)));
    }
  }

  const Panel& panel_;
  const Scale& x_;
  const Scale& y_;
  const Scale& z_;
  const Look& look_;
  Box box_;
  Box sheet_;
  Box area_;
  std::vector<std::string> x_label_, y_label_;
  std::string text_;
  std::string plots_;
  int blocks_ = 0;
};

}  // namespace

std::string gnuplot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : printable(text)) {
    const bool special = byte == '\\' || byte == '`' || byte == '@';
    quoted += special ? fmt::format("\\{:o}", int{byte}) : byte == '"' ? "\\\"" : std::string(1, byte);
  }
  return quoted + '"';
}

Box panel_size(const Panel& panel, const Frame& frame) {
  if (panel.y.categories.empty()) return {.width = 360, .height = 262 + title_height(panel)};
  const auto rows = static_cast<double>(frame.y.shown.ticks.size());
  return {.width = 200 + widest_tick(frame.y.shown),
          .height = 40 + title_height(panel) + std::max(11.5 * rows, std::min(28 * rows, 220.0))};
}

std::string panel_script(const Panel& panel, const Frame& frame, const Look& look, const Box& box,
                         const Box& sheet) {
  return PanelWriter(panel, frame, look, box, sheet).script();
}

std::string series_style(const Series& series) {
  const std::string colour = fmt::format("linecolor '{}'", hex(series_colour(series.colour)));
  std::string lengths;
  for (const double length : dashes_of(series))
    lengths += fmt::format("{}{}", lengths.empty() ? "" : ",", 1.5 * length);
  const std::string dashes = lengths.empty() ? "dashtype solid" : "dashtype (" + lengths + ")";
  switch (series.mark) {
    case Mark::points:
      return fmt::format("points pointtype {} pointsize point {}", kPointTypes[shape_of(series)], colour);
    case Mark::joined_points:
      return fmt::format("linespoints pointtype 7 pointsize 0.6*point linewidth 1.5 {} {}", dashes, colour);
    case Mark::band:
    case Mark::vertical_band:
      return fmt::format("filledcurves fillstyle transparent solid 0.22 noborder {}", colour);
    case Mark::bars:
      // The border keeps a tiny bar visible.
      return fmt::format("boxxyerror fillstyle solid border linewidth 1.5 {}", colour);
    case Mark::line:
      return fmt::format("lines linewidth 1.5 {} {}", dashes, colour);
    default:
      return fmt::format("lines linewidth 1 {} {}", dashes, colour);
  }
}

}  // namespace lossland::figures
