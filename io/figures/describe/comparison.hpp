#pragma once

#include "io/figures/describe/story.hpp"

namespace lossland::figures {

struct FigureOfRun {
  std::string run;
  // A place in the palette.
  int colour = 0;
  Figure figure;
};

// One figure from the same figure of several runs. Curves that measure the same thing share a panel, with a
// colour for each run. Fields and bars stand side by side.
Figure compared(const std::vector<FigureOfRun>& figures);

// The figure as one run of a comparison that the caller completes: its series differ in variant, not colour.
Figure as_one_run(const FigureOfRun& run);

}  // namespace lossland::figures
