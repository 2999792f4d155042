#include "analysis/slices/measures.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lossland {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Sample {
  double at;
  double loss;
};

// The line of the grid through (0, 0), in ascending order; empty if there is none. NaN counts as infinity.
std::vector<Sample> line_through_origin(const Grid& grid, ConstSpan loss, Index axis) {
  const Doubles rows = grid.y.empty() ? Doubles{0} : grid.y;
  const Doubles& along = axis == 0 ? grid.x : rows;
  const Doubles& across = axis == 0 ? rows : grid.x;
  const Index place = std::ranges::find(across, 0.0) - across.begin();
  std::vector<Sample> line;
  if (place == std::ssize(across)) return line;
  for (Index i = 0; i < std::ssize(along); ++i) {
    const double value = loss[axis == 0 ? place * grid.columns() + i : i * grid.columns() + place];
    line.push_back({along[i], std::isnan(value) ? kInfinity : value});
  }
  return line;
}

// How far out on the positive side the loss passes centre + rise.
std::optional<double> crossing(const std::vector<Sample>& line, double centre, double rise) {
  if (line.empty() || line.front().at > 0) return std::nullopt;
  Sample inner{0, centre};
  for (const Sample& outer : line) {
    if (outer.at <= 0) continue;
    // An overflow does not tell where before it the loss passed.
    if (outer.loss == kInfinity) return std::nullopt;
    if (outer.loss - centre >= rise) {
      // The root of the rise is linear in a quadratic bowl, so a coarse grid still gives its width.
      const auto height = [&](double above) { return inner.loss >= centre ? std::sqrt(above) : above; };
      const double below = height(inner.loss - centre);
      return std::lerp(inner.at, outer.at, (height(rise) - below) / (height(outer.loss - centre) - below));
    }
    inner = outer;
  }
  return std::nullopt;
}

double above_chord(const Sample& left, const Sample& middle, const Sample& right) {
  return middle.loss - std::lerp(left.loss, right.loss, (middle.at - left.at) / (right.at - left.at));
}

// The lowest chord under any point is an edge of the lower convex hull.
double above_hull(const std::vector<Sample>& line) {
  std::vector<Sample> hull;
  for (const Sample& next : line) {
    while (hull.size() > 1 && above_chord(hull[hull.size() - 2], hull.back(), next) >= 0) hull.pop_back();
    hull.push_back(next);
  }
  double most = 0;
  std::size_t edge = 0;
  for (const Sample& sample : line) {
    while (hull[edge + 1].at < sample.at) ++edge;
    most = std::max(most, above_chord(hull[edge], sample, hull[edge + 1]));
  }
  return most;
}

}  // namespace

std::optional<double> basin_width(const Grid& grid, ConstSpan loss, Index axis, double centre, double rise) {
  if (!std::isfinite(centre)) return std::nullopt;
  std::vector<Sample> line = line_through_origin(grid, loss, axis);
  const std::optional<double> right = crossing(line, centre, rise);
  std::ranges::reverse(line);
  for (Sample& sample : line) sample.at = -sample.at;
  const std::optional<double> left = crossing(line, centre, rise);
  return left && right ? std::optional(*left + *right) : std::nullopt;
}

std::optional<double> convex_share(const Grid& grid, ConstSpan loss, Precision precision) {
  const double rounding = precision == Precision::float32 ? 1e-6 : 1e-13;
  const Index width = grid.columns();
  const Index border = grid.rows() > 1 ? 1 : 0;
  const Indices strides = border == 1 ? Indices{1, width - 1, width, width + 1} : Indices{1};
  double interior = 0;
  double convex = 0;
  for (Index row = border; row < grid.rows() - border; ++row) {
    for (Index point = row * width + 1; point < (row + 1) * width - 1; ++point) {
      const auto below_chord = [&](Index stride) {
        const double before = loss[point - stride];
        const double after = loss[point + stride];
        const double slack = rounding * std::max(std::abs(before), std::abs(after));
        return std::isfinite(loss[point]) && loss[point] <= before / 2 + after / 2 + slack;
      };
      interior += 1;
      convex += std::ranges::all_of(strides, below_chord) ? 1 : 0;
    }
  }
  return interior > 0 ? std::optional(convex / interior) : std::nullopt;
}

std::optional<Barrier> barrier(const Grid& grid, ConstSpan loss, double start_loss, double end_loss) {
  std::vector<Sample> line = line_through_origin(grid, loss, 0);
  std::erase_if(line, [](const Sample& sample) { return sample.at <= 0 || sample.at >= 1; });
  if (line.empty() || !std::isfinite(start_loss) || !std::isfinite(end_loss)) return std::nullopt;
  line.insert(line.begin(), {0, start_loss});
  line.push_back({1, end_loss});
  const Sample top = *std::ranges::max_element(line, {}, &Sample::loss);
  if (top.loss == kInfinity) return Barrier{kInfinity, top.at, kInfinity, kInfinity};
  Barrier result{top.loss - std::max(start_loss, end_loss), top.at, 0, above_hull(line)};
  for (const Sample& sample : line) {
    result.chord_violation = std::max(result.chord_violation, above_chord(line.front(), sample, line.back()));
  }
  return result;
}

Doubles quadratic_model(const Grid& grid, double centre, ConstSpan slopes, ConstSpan curvatures) {
  const Doubles coordinates = grid.coordinates(index_range(grid.size()));
  Doubles model(grid.size(), centre);
  for (Index i = 0; i < std::ssize(coordinates); ++i) {
    const Index k = i % grid.rank();
    model[i / grid.rank()] += coordinates[i] * (slopes[k] + curvatures[k] * coordinates[i] / 2);
  }
  return model;
}

}  // namespace lossland
