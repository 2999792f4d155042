#include "io/figures/scales.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

// Ranges stay within this, so that their width and padding are finite.
constexpr double kLargest = 1e300;
// Of the largest to the smallest value, above which a scale is logarithmic.
constexpr double kWideColours = 5;
constexpr double kWideCurves = 30;
constexpr double kWideBars = 100;
constexpr double kMargin = 0.04;
constexpr std::size_t kMostCategoryTicks = 130;

// What one axis has to show: a list of values for each field or series.
struct Demand {
  std::vector<Doubles> groups;
  bool colours = false;
  bool from_zero = false;
};

void gather(Demand& demand, const Panel& panel, Axis Panel::*axis) {
  if (axis == &Panel::z) {
    demand.colours = true;
    if (panel.field) demand.groups.push_back(panel.field->values);
    return;
  }
  const bool is_x = axis == &Panel::x;
  for (const Series& series : panel.series) {
    Doubles values = is_x ? series.x : series.y;
    if (is_x == (series.mark == Mark::bars)) {
      // An error bar that reaches below 0 does not rule out a logarithmic axis.
      const bool keep_all = (panel.*axis).spacing == Spacing::linear;
      std::copy_if(series.low.begin(), series.low.end(), std::back_inserter(values),
                   [&](double low) { return keep_all || low >= 0; });
      values.insert(values.end(), series.high.begin(), series.high.end());
    }
    demand.from_zero |= is_x && series.mark == Mark::bars;
    demand.groups.push_back(std::move(values));
  }
}

// The value that sorting would put at `place`. Reorders them.
double ranked(Doubles& values, std::size_t place) {
  const auto at = values.begin() + static_cast<std::ptrdiff_t>(place);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

// Tukey's whisker, measured from near the minimum, since losses crowd there. Colours have less room than
// a curve, and are cut sooner.
double top_without_outliers(Doubles& values, double top, double bottom, bool colours) {
  const double base = ranked(values, values.size() / 20);
  const double quartile = ranked(values, values.size() * 3 / 4);
  const double spread = quartile - base;
  const double tolerated = std::max((colours ? 3 : 20) * spread, quartile - bottom);
  if (spread <= 0 || top <= quartile + tolerated) return top;
  const double fence = quartile + (colours ? 1.5 : 5) * spread;
  double whisker = quartile;
  for (const double value : values) whisker = value <= fence ? std::max(whisker, value) : whisker;
  return whisker;
}

// Round values, three to eight of them, with the digits that tell them apart.
std::vector<Tick> linear_ticks(Range range, bool whole) {
  const double rough = (range.high - range.low) / 7.5;
  const double decade = std::pow(10.0, std::floor(std::log10(rough)));
  double step = 10 * decade;
  for (const double factor : {5.0, 2.0, 1.0}) {
    if (factor * decade >= rough) step = factor * decade;
  }
  if (whole) step = std::max(step, 1.0);
  const double largest = std::max({std::abs(range.low), std::abs(range.high), step});
  const int digits = static_cast<int>(std::ceil(std::log10(largest / step))) + 2;
  std::vector<Tick> ticks;
  for (double i = std::ceil(range.low / step - 1e-9); i <= range.high / step + 1e-9; ++i) {
    const double value = i * step + 0.0;
    ticks.push_back({value, number(value, digits)});
  }
  return ticks;
}

std::vector<Tick> logarithmic_ticks(Range range, bool whole) {
  const double decades = std::log10(range.high) - std::log10(range.low);
  if (decades < 1) return linear_ticks(range, whole);
  const Doubles factors = decades < 2.2 ? Doubles{1, 2, 5} : decades < 3.2 ? Doubles{1, 3} : Doubles{1};
  const int stride = static_cast<int>(std::ceil(decades / 7));
  std::vector<Tick> ticks;
  for (int power = static_cast<int>(std::floor(std::log10(range.low))); power <= std::log10(range.high);
       ++power) {
    for (const double factor : factors) {
      const double value = factor * std::pow(10.0, power);
      if (power % stride == 0 && value >= range.low && value <= range.high) {
        ticks.push_back({value, number(value)});
      }
    }
  }
  return ticks;
}

// 0, and the same powers of ten on either side of it.
std::vector<Tick> symmetric_ticks(const Scale& scale) {
  const double span = scale.to_units(scale.range.high) - scale.to_units(scale.range.low);
  const int stride = static_cast<int>(std::ceil(span / 9));
  const int highest = static_cast<int>(std::log10(std::max(-scale.range.low, scale.range.high)) + 400) - 400;
  std::vector<Tick> ticks{{0, "0"}};
  for (int power = highest; scale.to_units(std::pow(10.0, power)) >= 0.75 * stride; power -= stride) {
    const double value = std::pow(10.0, power);
    const std::string label = std::abs(power) < 3 ? number(value) : fmt::format("1e{}", power);
    ticks.insert(ticks.end(), {{-value, "-" + label}, {value, label}});
  }
  std::erase_if(ticks, [&](const Tick& tick) { return std::abs(scale.position(tick.value) - 0.5) > 0.5; });
  std::ranges::sort(ticks, {}, &Tick::value);
  return ticks.size() < 2 ? linear_ticks(scale.range, false) : ticks;
}

// The range of the values in the scale's own units (decades if logarithmic), and whether it omits any.
struct Extent {
  Range range{kLargest, -kLargest};
  bool cut = false;
};

Extent extent_of(const Axis& axis, const Demand& demand, const Scale& scale) {
  const bool logarithmic = scale.logarithmic;
  const auto unit = [&](double value) { return scale.to_units(value); };
  Extent extent;
  Range& range = extent.range;
  double largest = -kLargest;
  for (const Doubles& group : demand.groups) {
    Doubles values;
    values.reserve(group.size());
    for (const double value : group) {
      extent.cut |= value >= kLargest;
      if (const double place = unit(value); std::abs(value) < kLargest && std::isfinite(place))
        values.push_back(place);
    }
    if (values.empty()) continue;
    const auto [least, top] = std::ranges::minmax(values);
    // A grid point that happens to lie on a root would otherwise take most of the colours.
    const double bottom = std::max(
        least, logarithmic && demand.colours ? ranked(values, values.size() / 100) - 1.5 : -kLargest);
    range.low = std::min(range.low, bottom);
    range.high =
        std::max(range.high, axis.trimmed ? top_without_outliers(values, top, bottom, demand.colours) : top);
    largest = std::max(largest, top);
  }
  if (range.low > range.high) range = {0, 1};
  if (demand.from_zero && !logarithmic) range = {std::min(range.low, 0.0), std::max(range.high, 0.0)};
  if (axis.floor && unit(*axis.floor) < range.high) range.low = std::max(range.low, unit(*axis.floor));
  if (axis.ceiling && unit(*axis.ceiling) > range.low) range.high = std::min(range.high, unit(*axis.ceiling));
  if (axis.high) range = {std::min(range.low, unit(*axis.high)), unit(*axis.high)};
  if (axis.low) range = {unit(*axis.low), std::max(range.high, unit(*axis.low))};
  extent.cut |= largest > range.high;
  return extent;
}

Scale fit_scale(const Axis& axis, const Demand& demand, bool logarithmic) {
  Scale scale{.logarithmic = logarithmic, .linear_within = axis.linear_within};
  auto [range, cut] = extent_of(axis, demand, scale);
  const double size = std::max(std::abs(range.low), std::abs(range.high));
  double margin = demand.colours ? 0 : kMargin * (range.high - range.low);
  if (range.high - range.low <= 1e-13 * size + 1 / kLargest) {
    margin = logarithmic || size < 1 / kLargest ? 0.5 : 0.1 * size;
  }
  // Bars get a margin before 0 too, so that a tiny one does not hide in the axis.
  range = {
      axis.low.value_or(scale.from_units(range.low - (demand.from_zero && !logarithmic ? 0.5 : 1) * margin)),
      axis.high.value_or(scale.from_units(range.high + margin))};
  if (logarithmic) range = {std::clamp(range.low, 1e-307, 1e306), std::clamp(range.high, 1e-306, 1e307)};
  // The user's ends may be too close to tell apart.
  range.high = std::max(range.high, range.low + 1e-14 * std::abs(range.low));
  scale.range = range;
  scale.cut = cut;
  scale.ticks = axis.linear_within > 0 ? symmetric_ticks(scale)
                : logarithmic          ? logarithmic_ticks(range, axis.whole)
                                       : linear_ticks(range, axis.whole);
  if (cut && demand.colours) {
    std::erase_if(scale.ticks, [&](const Tick& tick) { return scale.position(tick.value) > 0.92; });
    scale.ticks.push_back({range.high, "≥" + number(range.high)});
  }
  return scale;
}

FittedAxis fit_axis(const Axis& axis, const Demand& demand) {
  bool negative = false;
  bool positive = false;
  for (const Doubles& group : demand.groups) {
    for (const double value : group) {
      negative |= value < 0;
      positive |= value > 0 && value < kLargest;
    }
  }
  const bool ends_are_positive = axis.low.value_or(1) > 0 && axis.high.value_or(1) > 0;
  if (axis.spacing == Spacing::linear || axis.linear_within > 0 || !positive || !ends_are_positive)
    return {fit_scale(axis, demand, false)};
  if (axis.spacing == Spacing::logarithmic) return {fit_scale(axis, demand, true)};
  FittedAxis fitted{fit_scale(axis, demand, false)};
  if (negative) return fitted;
  fitted.other = fit_scale(axis, demand, true);
  // The room around a constant is no wide range.
  const Range data = extent_of(axis, demand, *fitted.other).range;
  if (data.high - data.low > 1e-9 && fitted.other->range.high > (demand.colours     ? kWideColours
                                                                 : demand.from_zero ? kWideBars
                                                                                    : kWideCurves) *
                                                                    fitted.other->range.low)
    std::swap(fitted.shown, *fitted.other);
  return fitted;
}

FittedAxis category_axis(const std::vector<std::string>& names) {
  Scale scale{.range = {static_cast<double>(names.size()) - 0.4, -0.6}};
  const std::size_t stride = (names.size() + kMostCategoryTicks - 1) / kMostCategoryTicks;
  for (std::size_t i = 0; i < names.size(); i += stride) {
    scale.ticks.push_back({static_cast<double>(i), shortened(names[i], 24)});
  }
  return {scale};
}

FittedAxis grid_axis(const Doubles& coordinates) {
  const Range range{coordinates.front(), coordinates.back()};
  return {{.range = range, .ticks = linear_ticks(range, false)}};
}

FittedAxis fit(const Figure& figure, const Panel& panel, Axis Panel::*which) {
  const Axis& axis = panel.*which;
  if (!axis.categories.empty()) return category_axis(axis.categories);
  if (panel.field && which != &Panel::z)
    return grid_axis(which == &Panel::x ? panel.field->x : panel.field->y);
  Demand demand;
  Axis shared = axis;
  for (const Panel& other : figure.panels) {
    const Axis& sibling = other.*which;
    if (sibling.label != axis.label) continue;
    gather(demand, other, which);
    widen(shared, sibling);
  }
  return fit_axis(shared, demand);
}

}  // namespace

double Scale::to_units(double value) const {
  if (linear_within == 0) return logarithmic ? std::log10(value) : value;
  const double ratio = value / linear_within;
  return std::abs(ratio) <= 1
             ? ratio / 2
             : std::copysign(0.5 + std::log10(std::abs(value)) - std::log10(linear_within), ratio);
}

double Scale::from_units(double units) const {
  if (linear_within == 0) return logarithmic ? std::pow(10.0, units) : units;
  const double power = std::min(std::abs(units) - 0.5 + std::log10(linear_within), 307.0);
  return std::abs(units) <= 0.5 ? 2 * units * linear_within : std::copysign(std::pow(10.0, power), units);
}

double Scale::position(double value) const {
  if (logarithmic && value <= 0) return -1;
  // Differences of logarithms would lose the digits of a narrow range.
  if (logarithmic && range.high < 2 * range.low)
    return std::log(value / range.low) / std::log(range.high / range.low);
  return (to_units(value) - to_units(range.low)) / (to_units(range.high) - to_units(range.low));
}

double Scale::clamped_position(double value) const { return std::clamp(position(value), 0.0, 1.0); }

Axis Panel::*measured_axis(const Panel& panel) {
  return panel.field                                                       ? &Panel::z
         : std::ranges::count(panel.series, Mark::bars, &Series::mark) > 0 ? &Panel::x
                                                                           : &Panel::y;
}

void widen(Axis& axis, const Axis& other) {
  // An empty optional is less than any number.
  axis.floor = std::min(axis.floor, other.floor);
  axis.ceiling = axis.ceiling && other.ceiling ? std::max(axis.ceiling, other.ceiling) : std::nullopt;
  axis.trimmed = axis.trimmed && other.trimmed;
  if (other.linear_within > 0) axis.linear_within = std::min(axis.linear_within, other.linear_within);
}

std::vector<Frame> fit_frames(const Figure& figure) {
  std::vector<Frame> frames;
  for (const Panel& panel : figure.panels) {
    frames.push_back(
        {fit(figure, panel, &Panel::x), fit(figure, panel, &Panel::y), fit(figure, panel, &Panel::z)});
  }
  return frames;
}

}  // namespace lossland::figures
