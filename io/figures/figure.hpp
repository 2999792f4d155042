#pragma once

#include <optional>
#include <string>
#include <vector>

#include "landscapes/core/doubles.hpp"

// A figure, described once for every renderer. All strings are plain text; renderers escape them.
namespace lossland::figures {

struct Range {
  double low = 0;
  double high = 1;
};

// `automatic` is logarithmic where the values span a wide range, and the page offers a switch.
enum class Spacing { linear, logarithmic, automatic };

// Within a figure, axes with the same label share one scale.
struct Axis {
  std::string label;
  Spacing spacing = Spacing::linear;
  // A few very large values may leave the picture instead of flattening it.
  bool trimmed = false;
  // Ticks fall on whole numbers.
  bool whole = false;
  // Limits on the range that the data ask for.
  std::optional<double> floor;
  std::optional<double> ceiling;
  // Names of the positions 0, 1, ..., shown from the top down. For y axes.
  std::vector<std::string> categories;
  // If this is above 0, the axis is symmetric-log: it is linear up to this distance from 0, which takes the
  // room of one decade, and logarithmic on either side.
  double linear_within = 0;
  // The ends that the user chose.
  std::optional<double> low;
  std::optional<double> high;
};

// values[iy * x.size() + ix] on ascending coordinates, at least two each way. NaN leaves a gap.
struct Field {
  Doubles x;
  Doubles y;
  Doubles values;
};

enum class Mark {
  line,
  // With error bars if `low` and `high` are given.
  points,
  // A line through marked points, with error bars likewise.
  joined_points,
  // Between `low` and `high` along x.
  band,
  // Horizontal, from 0 to x at height y; `low` and `high` bound x.
  bars,
  // A line across the panel at each y, or at each x.
  horizontal_rules,
  vertical_rules,
  // The panel's height between x[0] and x[1].
  vertical_band,
};

inline constexpr int kNeutral = -1;

struct Series {
  Mark mark = Mark::line;
  // In the legend, unless empty.
  std::string name;
  Doubles x;
  Doubles y;
  // On a sphere, the third coordinate.
  Doubles z;
  Doubles low;
  Doubles high;
  // A place in the palette, or kNeutral.
  int colour = 0;
  bool dashed = false;
  // Where a panel shows several runs, the colour stands for the run and the variant for the name.
  std::string run;
  // Chooses the dashes of a line and the shape of a point.
  int variant = 0;
  // The step at which each point is reached, if the series can be played as an animation.
  Doubles time;
};

enum class View {
  flat,
  // The field as a height.
  surface,
  // The field's x and y are longitude and latitude in radians; series are points of the unit sphere.
  sphere,
};

struct Panel {
  std::string title;
  View view = View::flat;
  Axis x;
  Axis y;
  // Of the field's values.
  Axis z;
  std::optional<Field> field;
  // Values on the field's grid, drawn over it as dashed contours at the same levels.
  Doubles overlay;
  std::string overlay_name;
  std::vector<Series> series;
};

// How the user wants a figure to look.
struct Look {
  // Otherwise a lone picture has no title, since a paper gives it a caption.
  bool shows_title = false;
  // In inches. Each follows from the content if it is 0.
  double width = 0;
  double height = 0;
  // In points.
  double font_size = 10;
  std::string colour_map = "viridis";
};

struct Figure {
  // What --figure calls it.
  std::string name;
  std::string title;
  // How to read it.
  std::string caption;
  // What a reader must know not to be misled. Shown in every picture.
  std::vector<std::string> notes;
  std::vector<Panel> panels;
  // Panels in a row, where there is room; 0 leaves it to columns_of().
  std::size_t columns = 0;
  Look look;
};

struct Table {
  std::vector<std::string> heading;
  std::vector<std::vector<std::string>> rows;
};

// All that a page shows, in its order.
struct Document {
  std::string title;
  std::string subtitle;
  std::vector<std::string> findings;
  Table numbers;
  // The same numbers with every digit, and with a row for each report.
  std::string numbers_csv;
  std::vector<Figure> figures;
  Table settings;
  std::vector<std::string> commands;
};

}  // namespace lossland::figures
