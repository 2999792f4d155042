#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/figures/figure.hpp"

// Ranges and ticks, fitted here so that every format shows the same picture.
namespace lossland::figures {

struct Tick {
  double value = 0;
  std::string label;
};

struct Scale {
  Range range;
  bool logarithmic = false;
  // Some values lie above the range.
  bool cut = false;
  std::vector<Tick> ticks;
  // It is above 0 if the scale is symmetric-log. See Axis.
  double linear_within = 0;

  // The value in units that are evenly spaced along the axis, and back.
  double to_units(double value) const;
  double from_units(double units) const;
  // 0 at the low end of the range and 1 at the high end. NaN stays NaN.
  double position(double value) const;
  double clamped_position(double value) const;
};

struct FittedAxis {
  Scale shown;
  // What the page's log switch changes to.
  std::optional<Scale> other;
};

struct Frame {
  FittedAxis x;
  FittedAxis y;
  FittedAxis z;
};

// The axis of what a panel measures: the colours of a field, the length of bars, or else the height.
Axis Panel::*measured_axis(const Panel& panel);

// Loosens the limits of `axis`, so that it can show what `other` shows too.
void widen(Axis& axis, const Axis& other);

// One frame per panel.
std::vector<Frame> fit_frames(const Figure& figure);

}  // namespace lossland::figures
