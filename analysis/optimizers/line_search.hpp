#pragma once

#include "landscapes/landscape.hpp"

namespace lossland {

struct Line {
  const Vector& origin;
  const Vector& direction;
  // At the origin; the slope is along `direction`.
  double loss = 0;
  double slope = 0;
};

// A multiple t <= `longest` of the direction that lowers the loss enough and, unless it is `longest`,
// flattens the slope (the strong Wolfe conditions). `first` is tried first. Where the loss no longer
// resolves the fall, the slope alone decides. Returns 0 if there is no way down.
double search_line(const Landscape& landscape, const Line& line, double first, double longest);

}  // namespace lossland
