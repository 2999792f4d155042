#include "analysis/solvers/lanczos.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/spectra/operators.hpp"
#include "landscapes/core/dense.hpp"

namespace lossland {
namespace {

// What is left of a product is rounding noise below this share of it.
constexpr double kBreakdown = 1e-14;

bool has_ended(const Tridiagonal& t) { return t.size() > 0 && t.off_diagonal.back() == 0; }

// The search on the upper side of sign T. By Sturm's theorem, every Ritz value lies below x as long as the
// pivots of x - T are positive; a pivot is also the ratio of consecutive monic Lanczos polynomials.
Search search_one_side(const Tridiagonal& t, double sign, const Fence& fence, Index dimension) {
  double alarm_pivot = 1, pivot = 1, polynomial = 1, squares = 1;
  for (Index k = 0; k < t.size(); ++k) {
    const double before = k > 0 ? t.off_diagonal[k - 1] : 0;
    alarm_pivot = sign * (fence.alarm - t.diagonal[k]) - before * (before / alarm_pivot);
    if (!(alarm_pivot > 0)) return {.found = true};
    pivot = sign * (fence.exclude - t.diagonal[k]) - before * (before / pivot);
    polynomial *= pivot / t.off_diagonal[k];
    squares += polynomial * polynomial;
  }
  return {.miss_chance =
              std::min(1.0, std::sqrt(2 * static_cast<double>(dimension) / std::numbers::pi / squares))};
}

}  // namespace

LanczosRecurrences::LanczosRecurrences(const SymmetricOperator& matrix, Vector starts, Projection project)
    : matrix_(matrix),
      project_(std::move(project)),
      previous_(starts.size()),
      current_(std::move(starts)),
      next_(current_.size()),
      tridiagonals_(std::ssize(current_) / matrix.size()) {
  for (Index i = 0; i < std::ssize(tridiagonals_); ++i) {
    normalize(Span(current_).subspan(i * matrix.size(), matrix.size()));
  }
}

void LanczosRecurrences::step() {
  matrix_.multiply(current_, next_);
  const Index size = matrix_.size();
  for (Index i = 0; i < std::ssize(tridiagonals_); ++i) {
    Tridiagonal& t = tridiagonals_[i];
    if (has_ended(t)) continue;
    const Span next = Span(next_).subspan(i * size, size);
    const ConstSpan current = Span(current_).subspan(i * size, size);
    const double before = t.size() > 0 ? t.off_diagonal.back() : 0;
    add_scaled(next, -before, Span(previous_).subspan(i * size, size));
    const double along = dot(next, current);
    add_scaled(next, -along, current);
    if (project_) project_(next);
    const double across = normalize(next);
    const bool ends = across <= kBreakdown * std::hypot(along, before);
    if (ends) std::fill(next.begin(), next.end(), 0.0);
    t.diagonal.push_back(along);
    t.off_diagonal.push_back(ends ? 0 : across);
  }
  previous_.swap(current_);
  current_.swap(next_);
}

bool LanczosRecurrences::all_ended() const {
  return std::all_of(tridiagonals_.begin(), tridiagonals_.end(), has_ended);
}

double estimate_norm(const SymmetricOperator& matrix, Index steps, std::uint64_t seed) {
  LanczosRecurrences lanczos(matrix, random_unit_vector(matrix.size(), seed, "norm"));
  for (Index step = 0; step < steps && !lanczos.all_ended(); ++step) lanczos.step();
  const Tridiagonal& t = lanczos.tridiagonals().front();
  const Vector ritz = tridiagonal_eigensystem(t.diagonal, t.off_diagonal).values;
  return ritz.empty() ? 0 : std::max(std::abs(ritz.front()), std::abs(ritz.back()));
}

Search search_outside(const SymmetricOperator& matrix, Vector start, const SearchOptions& options) {
  if (options.project) options.project(start);
  LanczosRecurrences lanczos(matrix, std::move(start), options.project);
  const auto side = [&](double sign, const std::optional<Fence>& fence) {
    return fence ? search_one_side(lanczos.tridiagonals().front(), sign, *fence, matrix.size())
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
