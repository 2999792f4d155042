#pragma once

#include <string>
#include <string_view>

#include "io/figures/figure.hpp"
#include "io/figures/scales.hpp"

namespace lossland::figures {

// Lengths are in tenths of the font size, from the sheet's top left corner.
struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

inline constexpr double kLineHeight = 13;
inline constexpr double kCharacterWidth = 5.4;

// A gnuplot string that shows `text` as it is. Backquotes would run a command, and are escaped.
std::string gnuplot_string(std::string_view text);

// The room that a panel needs, with its labels; `left` and `top` are 0.
Box panel_size(const Panel& panel, const Frame& frame);
// Commands that draw one panel of a multiplot in `box`, from gnuplot's initial state. Refuses a box that has
// no room beside the labels.
std::string panel_script(const Panel& panel, const Frame& frame, const Look& look, const Box& box,
                         const Box& sheet);
// What follows "with" in a plot command. The script's variable `point` is the size of a marker.
std::string series_style(const Series& series);

}  // namespace lossland::figures
