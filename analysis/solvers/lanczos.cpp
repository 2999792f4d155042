#include "analysis/solvers/lanczos.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "analysis/solvers/operators.hpp"
#include "landscapes/core/dense.hpp"

namespace lossland {
namespace {

// What is left of a product is rounding noise below this share of it.
constexpr double kBreakdown = 1e-14;

bool has_ended(const Tridiagonal& t) { return t.size() > 0 && t.off_diagonal.back() == 0; }

// The search on the upper side of sign T. By Sturm's theorem, every Ritz value lies below x as long as the
// pivots of x - T are positive; a pivot is also the ratio of consecutive monic Lanczos polynomials.
Search search_one_side(const Tridiagonal& t, double sign, const Bound& bound, Index dimension) {
  double alarm_pivot = 1, pivot = 1, polynomial = 1, squares = 1;
  for (Index k = 0; k < t.size(); ++k) {
    const double before = k > 0 ? t.off_diagonal[k - 1] : 0;
    alarm_pivot = sign * (bound.alarm - t.diagonal[k]) - before * (before / alarm_pivot);
    if (!(alarm_pivot > 0)) return {.found = true};
    pivot = sign * (bound.exclude - t.diagonal[k]) - before * (before / pivot);
    polynomial *= pivot / t.off_diagonal[k];
    squares += polynomial * polynomial;
  }
  return {.miss_chance =
              std::min(1.0, std::sqrt(2 * static_cast<double>(dimension) / std::numbers::pi / squares))};
}

}  // namespace

LanczosRecurrences::LanczosRecurrences(const SymmetricOperator& matrix, std::vector<Vector> starts,
                                       Projection project)
    : matrix_(matrix),
      project_(std::move(project)),
      current_(std::move(starts)),
      tridiagonals_(current_.size()) {
  for (Vector& start : current_) normalize(start);
}

void LanczosRecurrences::step() {
  std::vector<Vector> products = matrix_.multiply(current_);
  for (std::size_t i = 0; i < products.size(); ++i) {
    Tridiagonal& t = tridiagonals_[i];
    if (has_ended(t)) continue;
    Vector& next = products[i] = current_[i].space().adopt(products[i]);
    const double before = t.size() > 0 ? t.off_diagonal.back() : 0;
    if (t.size() > 0) add_scaled(next, -before, previous_[i]);
    const double along = dot(next, current_[i]);
    add_scaled(next, -along, current_[i]);
    if (project_) project_(next);
    const double across = normalize(next);
    const bool ends = across <= kBreakdown * std::hypot(along, before);
    if (ends) scale(next, 0);
    t.diagonal.push_back(along);
    t.off_diagonal.push_back(ends ? 0 : across);
  }
  previous_ = std::exchange(current_, std::move(products));
}

bool LanczosRecurrences::all_ended() const {
  return std::all_of(tridiagonals_.begin(), tridiagonals_.end(), has_ended);
}

Doubles rough_spectrum(const SymmetricOperator& matrix, Index steps, std::uint64_t seed) {
  LanczosRecurrences lanczos(matrix, {random_unit_vector(matrix.space(), {seed, "norm"})});
  for (Index step = 0; step < steps && !lanczos.all_ended(); ++step) lanczos.step();
  const Tridiagonal& t = lanczos.tridiagonals().front();
  return tridiagonal_eigensystem(t.diagonal, t.off_diagonal).values;
}

double estimate_norm(const SymmetricOperator& matrix, Index steps, std::uint64_t seed) {
  const Doubles ritz = rough_spectrum(matrix, steps, seed);
  return ritz.empty() ? 0 : std::max(std::abs(ritz.front()), std::abs(ritz.back()));
}

Search search_outside(const SymmetricOperator& matrix, Vector start, const SearchOptions& options) {
  if (options.project) options.project(start);
  std::vector<Vector> starts;
  starts.push_back(std::move(start));
  LanczosRecurrences lanczos(matrix, std::move(starts), options.project);
  const auto side = [&](double sign, const std::optional<Bound>& bound) {
    return bound ? search_one_side(lanczos.tridiagonals().front(), sign, *bound, matrix.size())
                 : Search{.miss_chance = 0};
  };
  Search search;
  for (Index step = 0; step < options.max_steps && !search.found && search.miss_chance > options.chance;
       ++step) {
    lanczos.step();
    const Search below = side(-1, options.below), above = side(1, options.above);
    search = {below.found || above.found, std::max(below.miss_chance, above.miss_chance)};
  }
  return search;
}

}  // namespace lossland
