#pragma once

#include <map>
#include <optional>

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

// Where a noisy rising curve crosses a threshold, and where to measure it next.
namespace lossland {

// What the runs so far achieved, by seed: higher is better, and NaN stands for a run that diverged.
struct DimensionCurve {
  // Starts with dimension 0. A dimension may have only the first few seeds.
  std::map<Index, Doubles> runs;
  // One number, or one per seed.
  Doubles baseline;
  Index seeds = 1;
  double threshold = 0.9;
  // The threshold is a share of the way from dimension 0 to the baseline, not of the baseline itself.
  bool relative = false;
  // If it is set, that way starts here instead of at dimension 0.
  std::optional<double> origin;
  // The same means over seeds, on each of some equal groups of the scored samples. They give the sampling
  // error, and are empty without samples.
  std::map<Index, Doubles> groups;
  Doubles baseline_groups;

  // Where the way to the baseline starts.
  double zero() const;
  // What a mean over seeds must reach.
  double target() const;
  // The smallest dimension whose mean does.
  std::optional<Index> crossing() const;
};

// Of the entries that are not NaN. NaN if there are too few.
double mean_of_measured(ConstSpan values);
double error_of_measured(ConstSpan values);

struct DimensionInterval {
  Index low = 0;
  // Absent if it lies beyond every dimension measured.
  std::optional<Index> high;
};

// A 95% confidence interval for the dimension at which the mean over all seeds and samples crosses. It runs
// from just above the last dimension that fails beyond doubt to the first that passes beyond doubt, each by a
// one-sided t test at 2.5%. One seed leaves every dimension in doubt.
DimensionInterval crossing_interval(const DimensionCurve& curve);

struct SearchRange {
  Index least = 1;
  Index first = 1;
  Index most = 1;
};

// These dimensions, each with the first `seeds` seeds.
struct SearchStep {
  Indices dimensions;
  Index seeds = 1;
};

// Doubles or halves with one seed until the crossing is bracketed. Then, with all seeds, closes in until a
// dimension that fails lies within 5% of one that passes, and trims the ends of the interval.
// No dimensions means that the search is over; otherwise at least one run is new.
SearchStep next_search_step(const DimensionCurve& curve, const SearchRange& range);

}  // namespace lossland
