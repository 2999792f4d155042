#pragma once

#include <array>
#include <vector>

#include "io/figures/figure.hpp"
#include "io/figures/scales.hpp"

namespace lossland::figures {

using Point = std::array<double, 3>;

// The field's places on its colour scale, from 0 to 1, interpolated at the centres of columns x rows
// equal cells; the lowest row comes first. A cell nearest to a NaN is NaN.
Doubles raster(const Field& field, const Scale& colours, int columns, int rows);

// Where the field's values lie in space: on the unit sphere, or at (x, y, place on the colour scale).
std::vector<Point> field_points(const Panel& panel, const Scale& colours);
// Likewise for a series. Points off the field are NaN.
std::vector<Point> series_points(const Panel& panel, const Series& series, const Scale& colours);

// The unit vector from which a sphere shows most of its series.
Point sphere_viewpoint(const Panel& panel);

}  // namespace lossland::figures
