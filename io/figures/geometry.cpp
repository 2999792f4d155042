#include "io/figures/geometry.hpp"

#include <algorithm>
#include <cmath>

namespace lossland::figures {
namespace {

// The grid interval that holds a coordinate, and how far along it the coordinate lies.
struct Place {
  std::size_t cell;
  double along;
};

Place locate(const Doubles& grid, double coordinate) {
  const std::size_t cell = std::upper_bound(grid.begin() + 1, grid.end() - 1, coordinate) - grid.begin() - 1;
  return {cell, (coordinate - grid[cell]) / (grid[cell + 1] - grid[cell])};
}

double interpolate(const Field& field, const Scale& colours, double x, double y) {
  const Place column = locate(field.x, x);
  const Place row = locate(field.y, y);
  double sum = 0;
  double weights = 0;
  for (const int up : {0, 1}) {
    for (const int right : {0, 1}) {
      const double corner = field.values[(row.cell + up) * field.x.size() + column.cell + right];
      const double weight = (up ? row.along : 1 - row.along) * (right ? column.along : 1 - column.along);
      if (!std::isnan(corner)) {
        sum += weight * colours.clamped_position(corner);
        weights += weight;
      } else if (up == (row.along > 0.5) && right == (column.along > 0.5)) {
        return NAN;
      }
    }
  }
  return sum / weights;
}

bool covers(const Doubles& grid, double coordinate) {
  return coordinate >= grid.front() && coordinate <= grid.back();
}

}  // namespace

Doubles raster(const Field& field, const Scale& colours, int columns, int rows) {
  Doubles cells;
  for (int row = 0; row < rows; ++row) {
    const double y = std::lerp(field.y.front(), field.y.back(), (row + 0.5) / rows);
    for (int column = 0; column < columns; ++column) {
      const double x = std::lerp(field.x.front(), field.x.back(), (column + 0.5) / columns);
      cells.push_back(interpolate(field, colours, x, y));
    }
  }
  return cells;
}

std::vector<Point> field_points(const Panel& panel, const Scale& colours) {
  const Field& field = *panel.field;
  std::vector<Point> points;
  for (const double y : field.y) {
    for (const double x : field.x) {
      points.push_back(panel.view == View::sphere
                           ? Point{std::cos(y) * std::cos(x), std::cos(y) * std::sin(x), std::sin(y)}
                           : Point{x, y, colours.clamped_position(field.values[points.size()])});
    }
  }
  return points;
}

std::vector<Point> series_points(const Panel& panel, const Series& series, const Scale& colours) {
  // Slightly above the surface, which would otherwise hide half of each line.
  constexpr double kLift = 0.02;
  std::vector<Point> points;
  for (std::size_t i = 0; i < series.x.size(); ++i) {
    const double x = series.x[i];
    const double y = series.y[i];
    if (panel.view == View::sphere) {
      points.push_back({x * (1 + kLift), y * (1 + kLift), series.z[i] * (1 + kLift)});
    } else if (covers(panel.field->x, x) && covers(panel.field->y, y)) {
      points.push_back({x, y, interpolate(*panel.field, colours, x, y) + kLift});
    } else {
      points.push_back({NAN, NAN, NAN});
    }
  }
  return points;
}

Point sphere_viewpoint(const Panel& panel) {
  // The middle of the box around the series' ends, tilted so as not to look straight along an axis.
  Point low{1, 1, 1};
  Point high{-1, -1, -1};
  for (const Series& series : panel.series) {
    if (series.x.empty()) continue;
    const Point end{series.x.back(), series.y.back(), series.z.back()};
    for (std::size_t k = 0; k < end.size(); ++k) {
      low[k] = std::min(low[k], end[k]);
      high[k] = std::max(high[k], end[k]);
    }
  }
  Point sum{0.11, 0.13, 0.37};
  add_scaled(sum, 1, low);
  add_scaled(sum, 1, high);
  scale(sum, 1 / norm(sum));
  return sum;
}

}  // namespace lossland::figures
