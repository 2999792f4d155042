#include "analysis/spectra/subset.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/statistics.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

constexpr Index kGroups = 16;

LandscapePtr on_part(const Landscape& landscape, const Indices& order, Index part, Index parts) {
  const Index count = std::ssize(order);
  Indices samples(order.begin() + part * count / parts, order.begin() + (part + 1) * count / parts);
  std::sort(samples.begin(), samples.end());
  return landscape.on_samples(samples);
}

// For each pair, top first.
Doubles standard_errors(const Landscape& landscape, const Vector& point, Matrix matrix,
                        const Eigenpairs& pairs, const Indices& order, Runner& runner) {
  const Index groups = std::min(kGroups, landscape.samples());
  std::vector<Doubles> quotients(pairs.top.size() + pairs.bottom.size());
  for (Index group = 0; group < groups; ++group) {
    runner.step("sampling error", static_cast<double>(group), static_cast<double>(groups));
    const auto curvature = on_part(landscape, order, group, groups)->curvature(point, matrix);
    auto quotient = quotients.begin();
    for (const auto* end : {&pairs.top, &pairs.bottom}) {
      for (const Eigenpair& pair : *end) (quotient++)->push_back(dot(pair.vector, *curvature * pair.vector));
    }
  }
  Doubles errors;
  for (const Doubles& draws : quotients) errors.push_back(estimate_mean(draws).error);
  return errors;
}

bool has_settled(const std::vector<Eigenpair>& pairs, const SubsetEnd& end, double resolution) {
  if (end.half.size() != pairs.size()) return false;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const double allowed = kSettledShare * std::abs(pairs[i].value) + resolution;
    if (!(end.error[i] <= allowed && std::abs(end.half[i] - pairs[i].value) <= allowed)) return false;
  }
  return true;
}

}  // namespace

SubsetCheck check_subset(const Landscape& landscape, const Vector& point, Matrix matrix,
                         const Eigenpairs& pairs, const EigenOptions& options, Runner& runner) {
  const Indices order = Random(options.seed, "subset").permutation(landscape.samples());
  const Doubles errors = standard_errors(landscape, point, matrix, pairs, order, runner);

  EigenOptions again = options;
  again.top = std::ssize(pairs.top);
  again.bottom = std::ssize(pairs.bottom);
  again.tolerance = std::max(options.tolerance, kHalfTolerance);
  again.max_products -= std::ssize(errors);
  again.start = sum_of_vectors(pairs);
  const Eigenpairs half =
      extreme_eigenpairs(*on_part(landscape, order, 0, 2)->curvature(point, matrix), again, runner);

  SubsetCheck check{.top = {Doubles(errors.begin(), errors.begin() + again.top), values_of(half.top)},
                    .bottom = {Doubles(errors.begin() + again.top, errors.end()), values_of(half.bottom)},
                    .products = std::ssize(errors) + half.products,
                    .converged = half.converged};
  const double resolution = options.tolerance * pairs.norm;
  check.settled =
      has_settled(pairs.top, check.top, resolution) && has_settled(pairs.bottom, check.bottom, resolution);
  return check;
}

}  // namespace lossland
