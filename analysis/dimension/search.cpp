#include "analysis/dimension/search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "analysis/statistics.hpp"

namespace lossland {
namespace {

constexpr double kResolution = 1.05;
// A bracket wider than kWide is first narrowed to kCoarse, so that a poor guess costs little.
constexpr double kWide = 1.4;
constexpr double kCoarse = 1.25;
constexpr double kLeastTrim = 1.15;
constexpr double kFarthestTrim = 4;
// Dimensions within this factor of each other are taken to be equally noisy.
constexpr double kNeighbourhood = 2;
constexpr Index kNever = std::numeric_limits<Index>::max();

Index times_down(Index d, double factor) {
  return static_cast<Index>(std::floor(static_cast<double>(d) * factor));
}
Index times_up(Index d, double factor) {
  return static_cast<Index>(std::ceil(static_cast<double>(d) * factor));
}
double ratio(Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); }

Doubles measured_among(ConstSpan values) {
  Doubles measured(values.begin(), values.end());
  std::erase_if(measured, [](double value) { return std::isnan(value); });
  return measured;
}

// An accuracy of exactly 0.9 passes, however its mean was rounded.
double rounding(const DimensionCurve& curve) { return 1e-12 * std::abs(curve.target()); }

// The first dimension that passes, or kNever, and the one before it, or -1.
struct Bracket {
  Index failing = -1;
  Index passing = kNever;
};

Bracket bracket_of(const DimensionCurve& curve) {
  const double target = curve.target() - rounding(curve);
  Bracket bracket;
  for (const auto& [dimension, values] : curve.runs) {
    if (mean_of_measured(values) >= target) return {bracket.failing, dimension};
    bracket.failing = dimension;
  }
  return bracket;
}

// By how much each value exceeds the target of its own seed or group, without the runs that diverged. The
// pairing cancels the luck that a run shares with its start and its baseline.
Doubles leads(const DimensionCurve& curve, const Doubles& values, const Doubles& starts,
              const Doubles& baseline) {
  const auto paired = [](const Doubles& others, std::size_t i, double mean) {
    return i < others.size() && !std::isnan(others[i]) ? others[i] : mean;
  };
  Doubles differences;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double zero = curve.relative && !curve.origin ? paired(starts, i, curve.zero()) : curve.zero();
    const double top = paired(baseline, i, mean_of_measured(curve.baseline));
    differences.push_back(values[i] - std::lerp(zero, top, curve.threshold));
  }
  return measured_among(differences);
}

Doubles leads_by_seed(const DimensionCurve& curve, Index dimension) {
  return leads(curve, curve.runs.at(dimension), curve.runs.at(0), curve.baseline);
}

// Half the width of the 95% interval for the mean of these draws; NaN for fewer than two.
double half_width(const Doubles& draws) {
  const Estimate mean = estimate_mean(draws);
  return mean.high - mean.value;
}

// The same for a dimension's lead over the target, from the seeds and from the scored samples. The spread of
// a few seeds is often small by luck, so it is pooled with the neighbours on this side of the crossing. A
// dimension with one run and no neighbour takes the spread of the nearest one that has several.
double doubt(const DimensionCurve& curve, Index dimension, Index crossing) {
  std::map<double, Doubles> squares_by_distance;
  for (const auto& [other, values] : curve.runs) {
    const Doubles draws = leads_by_seed(curve, other);
    if (draws.size() < 2 || (other < crossing) != (dimension < crossing) || (other == 0) != (dimension == 0))
      continue;
    const double distance =
        other == dimension ? 1 : std::max(ratio(other, dimension), ratio(dimension, other));
    squares_by_distance[std::max(distance, kNeighbourhood)].push_back(std::pow(half_width(draws), 2) *
                                                                      static_cast<double>(draws.size()));
  }
  if (squares_by_distance.empty()) return NAN;
  const double seeds = mean_of_measured(squares_by_distance.begin()->second) /
                       static_cast<double>(leads_by_seed(curve, dimension).size());
  if (curve.groups.empty()) return std::sqrt(seeds);
  const double samples =
      half_width(leads(curve, curve.groups.at(dimension), curve.groups.at(0), curve.baseline_groups));
  return std::sqrt(seeds + samples * samples);
}

// Scores rise about linearly in log d.
double estimated_crossing(const DimensionCurve& curve, const Bracket& bracket) {
  const double below = mean_of_measured(curve.runs.at(bracket.failing));
  const double share = (curve.target() - below) / (mean_of_measured(curve.runs.at(bracket.passing)) - below);
  return static_cast<double>(bracket.failing) *
         std::pow(ratio(bracket.passing, bracket.failing), std::isfinite(share) ? share : 0.5);
}

// Two dimensions around the estimate. One that falls near an end of the bracket moves there, to reuse its
// runs.
Indices narrower_pair(const DimensionCurve& curve, const Bracket& bracket) {
  const auto [low, high] = bracket;
  const double width = ratio(high, low) > kWide ? kCoarse : kResolution;
  const double near = std::cbrt(width);
  Index first = std::llround(estimated_crossing(curve, bracket) / std::sqrt(width));
  if (ratio(first, low) < near) first = low;
  const Index second = std::max(first + 1, times_down(first, width));
  if (first == low || ratio(high, second) >= near) return {first, std::min(second, high - 1)};
  return {std::clamp(times_up(high, 1 / width), low + 1, high - 1), high};
}

// Dimensions inside the gaps at the interval's ends, where those make up most of its width.
Indices trimming(const DimensionCurve& curve, const SearchRange& range, Index crossing) {
  if (curve.seeds < 2) return {};
  const DimensionInterval interval = crossing_interval(curve);
  Indices dimensions;
  const Index above_low = curve.runs.lower_bound(interval.low)->first;
  const double down = std::max(kLeastTrim, ratio(crossing, above_low));
  if (interval.low > 0 && ratio(above_low, std::max(interval.low, range.least)) > down * down) {
    dimensions.push_back(times_down(above_low, 1 / down));
  }
  const Index below_high = std::prev(curve.runs.lower_bound(interval.high.value_or(kNever)))->first;
  const double up = std::max(kLeastTrim, ratio(below_high, crossing));
  if (below_high >= crossing && up < kFarthestTrim &&
      ratio(interval.high.value_or(range.most), below_high) > up * up) {
    dimensions.push_back(times_up(below_high, up));
  }
  return dimensions;
}

}  // namespace

double mean_of_measured(ConstSpan values) {
  const Doubles measured = measured_among(values);
  return std::accumulate(measured.begin(), measured.end(), 0.0) / static_cast<double>(measured.size());
}

double error_of_measured(ConstSpan values) { return estimate_mean(measured_among(values)).error; }

double DimensionCurve::zero() const { return relative ? origin.value_or(mean_of_measured(runs.at(0))) : 0; }

double DimensionCurve::target() const { return zero() + threshold * (mean_of_measured(baseline) - zero()); }

std::optional<Index> DimensionCurve::crossing() const {
  const Index passing = bracket_of(*this).passing;
  return passing == kNever ? std::nullopt : std::optional(passing);
}

DimensionInterval crossing_interval(const DimensionCurve& curve) {
  const Index crossing = bracket_of(curve).passing;
  DimensionInterval interval;
  for (const auto& [dimension, values] : curve.runs) {
    const double lead = mean_of_measured(leads_by_seed(curve, dimension)) + rounding(curve);
    if (dimension < crossing && lead < -doubt(curve, dimension, crossing)) interval.low = dimension + 1;
    if (dimension >= crossing && lead >= doubt(curve, dimension, crossing)) return {interval.low, dimension};
  }
  return interval;
}

SearchStep next_search_step(const DimensionCurve& curve, const SearchRange& range) {
  const auto step = [&](Indices dimensions, Index seeds) {
    for (Index& dimension : dimensions) dimension = std::clamp(dimension, range.least, range.most);
    dimensions.erase(std::unique(dimensions.begin(), dimensions.end()), dimensions.end());
    std::erase_if(dimensions, [&](Index dimension) {
      const auto found = curve.runs.find(dimension);
      return found != curve.runs.end() && std::ssize(found->second) >= seeds;
    });
    return SearchStep{std::move(dimensions), seeds};
  };
  const Bracket bracket = bracket_of(curve);
  const auto [low, high] = bracket;
  if (high == 0) return {};
  if (high == kNever) {
    if (low >= range.most) return step({range.most}, curve.seeds);
    const Index next = low == 0 ? range.first : 2 * low;
    return step({next, 2 * next}, 1);
  }
  if (low == 0 && high > range.least) return step({high / 4, high / 2}, 1);
  if (low > 0 && high > std::max(low + 1, times_down(low, kResolution))) {
    return step(narrower_pair(curve, bracket), curve.seeds);
  }
  const SearchStep completion = step({low, high}, curve.seeds);
  return completion.dimensions.empty() ? step(trimming(curve, range, high), curve.seeds) : completion;
}

}  // namespace lossland
