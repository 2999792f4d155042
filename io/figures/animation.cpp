#include "io/figures/animation.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace lossland::figures {

Doubles moments_of(const Figure& figure) {
  constexpr std::size_t kMostMoments = 40;
  std::set<double> all;
  for (const Panel& panel : figure.panels) {
    for (const Series& series : panel.series)
      std::ranges::copy_if(series.time, std::inserter(all, all.end()),
                           [](double time) { return std::isfinite(time); });
  }
  Doubles steps(all.begin(), all.end());
  if (steps.size() < 2) return {};
  if (steps.size() <= kMostMoments) return steps;
  // Most of the movement comes early, so the film starts step by step and then speeds up.
  Doubles moments;
  for (std::size_t i = 0; i < kMostMoments; ++i) {
    const double skipped =
        std::pow(i / (kMostMoments - 1.0), 3) * static_cast<double>(steps.size() - kMostMoments);
    moments.push_back(steps[i + std::lround(skipped)]);
  }
  return moments;
}

Figure at_moment(Figure figure, double step) {
  for (Panel& panel : figure.panels) {
    std::vector<Series> dots;
    for (Series& series : panel.series) {
      if (series.time.empty()) continue;
      const auto count = std::ranges::count_if(series.time, [&](double time) { return time <= step; });
      Series& dot = dots.emplace_back(series);
      dot.mark = Mark::points;
      for (Doubles Series::*values : {&Series::x, &Series::y, &Series::z}) {
        Doubles& path = series.*values;
        path.resize(std::min(count, std::ssize(path)));
        dot.*values = path.empty() ? Doubles{} : Doubles{path.back()};
      }
    }
    panel.series.insert(panel.series.end(), dots.begin(), dots.end());
  }
  return figure;
}

}  // namespace lossland::figures
