#include "analysis/dimension/search.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/random.hpp"

using namespace lossland;

namespace {

template <class Score>
DimensionCurve searched(const Score& score, const SearchRange& range, Index seeds = 3) {
  DimensionCurve curve{.runs = {{0, Doubles(seeds, 0)}}, .baseline = {1}, .seeds = seeds};
  for (int round = 0; round < 60; ++round) {
    const SearchStep step = next_search_step(curve, range);
    if (step.dimensions.empty()) return curve;
    for (const Index d : step.dimensions) {
      REQUIRE((d >= range.least && d <= range.most));
      Doubles& values = curve.runs[d];
      REQUIRE(std::ssize(values) < step.seeds);
      while (std::ssize(values) < step.seeds) values.push_back(score(d, std::ssize(values)));
    }
  }
  FAIL("the search does not end");
  return curve;
}

Index run_count(const DimensionCurve& curve) {
  Index count = 0;
  for (const auto& [d, values] : curve.runs) count += d > 0 ? std::ssize(values) : 0;
  return count;
}

}  // namespace

TEST_CASE("The search finds a step exactly, or within 5% where that is coarser") {
  const Index step = GENERATE(1, 2, 3, 10, 17, 20, 64, 65, 750, 4999, 5000);
  const Index least = GENERATE(1, 7);
  CAPTURE(step, least);
  const DimensionCurve curve =
      searched([&](Index d, Index) { return d >= step ? 1.0 : 0.0; }, {least, 16, 5000});
  const Index expected = std::max(step, least);
  CHECK(curve.crossing().value() >= expected);
  CHECK(curve.crossing().value() <= expected * 105 / 100);
  CHECK(crossing_interval(curve).low <= expected);
  CHECK(crossing_interval(curve).high == curve.crossing());
}

TEST_CASE(
    "On noisy curves the search is frugal, decides with all seeds, and its interval mostly holds the truth") {
  constexpr int kTrials = 40;
  int covered = 0;
  Index runs = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double truth = 100 + 37 * trial;
    const DimensionCurve curve = searched(
        [&](Index d, Index seed) {
          const double noise = 0.003 * Random(trial, "seed", seed).normal() +
                               0.001 * Random(trial, "run", d * 8 + seed).normal();
          return 1 - 0.1 * std::sqrt(truth / static_cast<double>(d)) + noise;
        },
        {1, 64, 200'000});
    const auto passing = curve.runs.find(curve.crossing().value());
    CHECK(passing->second.size() == 3);
    CHECK(std::prev(passing)->second.size() == 3);
    CHECK(passing->first * 100 <= std::prev(passing)->first * 105);
    const DimensionInterval interval = crossing_interval(curve);
    covered += interval.low <= truth && truth <= interval.high.value() ? 1 : 0;
    runs += run_count(curve);
  }
  CHECK(covered >= kTrials * 9 / 10);
  CHECK(runs <= 24 * kTrials);
}

TEST_CASE("A search that never passes ends at its limit") {
  const double score = GENERATE(0.5, NAN);
  const DimensionCurve curve = searched([&](Index, Index) { return score; }, {1, 4, 1000});
  CHECK_FALSE(curve.crossing());
  CHECK(curve.runs.at(1000).size() == 3);
}

TEST_CASE("The interval reaches to the dimensions that Student's test decides") {
  // Two seeds that differ by 0.01 leave their mean in doubt by 12.7 * 0.005 = 0.064.
  DimensionCurve curve{
      .runs = {{0, {0, 0}}, {10, {0.82, 0.83}}, {20, {0.84, 0.85}}, {30, {0.95, 0.96}}, {40, {0.97, 0.98}}},
      .baseline = {1},
      .seeds = 2};
  CHECK(curve.crossing() == 30);
  CHECK(crossing_interval(curve).low == 11);
  CHECK(crossing_interval(curve).high == 40);
  curve.runs.erase(40);
  CHECK_FALSE(crossing_interval(curve).high);
  curve.runs[0] = {0.5, 0.7};
  curve.relative = true;
  CHECK(curve.target() == Approx(0.96));
}

TEST_CASE("One seed gives no bounds") {
  const DimensionCurve curve = searched([](Index d, Index) { return d >= 50 ? 1.0 : 0.0; }, {1, 4, 1000}, 1);
  CHECK(crossing_interval(curve).low == 0);
  CHECK_FALSE(crossing_interval(curve).high);
}

TEST_CASE("The 95% interval covers the true crossing in 95% of simulated searches") {
  constexpr int kTrials = 300;
  const Index seeds = GENERATE(2, 3, 8);
  // The noise of a seed at all dimensions, and that of a single run.
  const auto [shared, own] =
      GENERATE(std::pair(0.004, 0.0005), std::pair(0.0, 0.004), std::pair(0.008, 0.008));
  int covered = 0;
  Doubles widths;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Index truth = 100 + 7 * trial;
    const DimensionCurve curve = searched(
        [&, shared = shared, own = own](Index d, Index seed) {
          const double noise = shared * Random(trial, "seed", seed).normal() +
                               own * Random(trial, "run", d * 8 + seed).normal();
          return 1 - 0.1 * std::sqrt(static_cast<double>(truth) / static_cast<double>(d)) + noise;
        },
        {1, 64, 200'000}, seeds);
    const auto [low, high] = crossing_interval(curve);
    covered += low <= truth && truth <= high.value_or(truth) ? 1 : 0;
    widths.push_back(high ? std::log(static_cast<double>(*high) / static_cast<double>(low)) : INFINITY);
  }
  std::ranges::sort(widths);
  CAPTURE(seeds, shared, own);
  CHECK(covered >= 0.95 * kTrials);
  // An endless interval would cover too. The curve rises by 0.05 for each unit of log d, and the search
  // leaves gaps at both ends.
  const double student = seeds == 2 ? 12.71 : seeds == 3 ? 4.30 : 2.36;
  const double ideal = 2 * student * std::hypot(shared, own) / std::sqrt(seeds) / 0.05;
  if (seeds > 2) CHECK(widths[kTrials / 2] < 2 * ideal + 0.2);
}
