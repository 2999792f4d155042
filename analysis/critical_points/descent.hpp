#pragma once

#include <optional>

#include "landscapes/landscape.hpp"

// Measures the loss along a line, where derivatives only predict.
namespace lossland {

// A move that was measured to lower the loss.
struct Descent {
  // Of length 1.
  Vector direction;
  double distance = 0;
  double decrease = 0;
};

// What is known at the start of the line, to tell a decrease from rounding and from the slope that is left.
struct Surroundings {
  double gradient_norm = 0;
  double hessian_norm = 0;
  // No step is longer.
  double reach = 1;
};

// The best of some steps around `distance` along a unit direction that leads downhill.
std::optional<Descent> descend_slope(const Landscape& landscape, const Vector& point, Vector direction,
                                     double distance);

// Walks both ways along a unit direction from a critical point, in growing steps, until the loss rises.
std::optional<Descent> descend_either_way(const Landscape& landscape, const Vector& point,
                                          const Vector& direction, const Surroundings& surroundings);

}  // namespace lossland
