#pragma once

#include "io/figures/figure.hpp"

namespace lossland::figures {

// The steps that an animation shows, ascending. It is empty if the figure has nothing to play.
Doubles moments_of(const Figure& figure);

// The figure with each timed series cut off after `step`, and with a dot where it then is.
Figure at_moment(Figure figure, double step);

}  // namespace lossland::figures
