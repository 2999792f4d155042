#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "landscapes/landscape.hpp"

// What the plain Lanczos recurrence tells of a spectrum, with three vectors of memory.
namespace lossland {

// T in AV = VT + fe'. Both have one entry per step; the last of `off_diagonal` is |f|.
struct Tridiagonal {
  Doubles diagonal;
  Doubles off_diagonal;

  Index size() const { return std::ssize(diagonal); }
};

// Independent recurrences that share their calls to the matrix.
class LanczosRecurrences {
 public:
  // Confines a recurrence to a subspace, in which it must start.
  using Projection = std::function<void(Vector&)>;

  // `starts` may have any length but 0.
  LanczosRecurrences(const SymmetricOperator& matrix, std::vector<Vector> starts, Projection project = {});

  // One product for each recurrence. A recurrence that has spanned an invariant subspace grows no further.
  void step();
  bool all_ended() const;
  const std::vector<Tridiagonal>& tridiagonals() const { return tridiagonals_; }

 private:
  const SymmetricOperator& matrix_;
  Projection project_;
  std::vector<Vector> previous_, current_;
  std::vector<Tridiagonal> tridiagonals_;
};

// The ascending Ritz values after a few steps from a random start.
Doubles rough_spectrum(const SymmetricOperator& matrix, Index steps, std::uint64_t seed);
// |A| from below, by those.
double estimate_norm(const SymmetricOperator& matrix, Index steps, std::uint64_t seed);

// One side of a search for eigenvalues outside an interval.
struct Bound {
  // An eigenvalue seen beyond this ends the search.
  double alarm = 0;
  // Eigenvalues at or beyond this are to be ruled out. No nearer than `alarm`.
  double exclude = 0;
};

struct SearchOptions {
  std::optional<Bound> below;
  std::optional<Bound> above;
  // The search ends once the chance of a miss is this small.
  double chance = 1e-6;
  Index max_steps = 0;
  LanczosRecurrences::Projection project;
};

struct Search {
  bool found = false;
  // Bounds the chance, over the start, that an eigenvalue which was to be ruled out exists unseen.
  double miss_chance = 1;
};

// `start` is uniform on the sphere. With Lanczos polynomials p_k, its weight on the eigenvalues beyond x is
// at most t = 1 / sum p_k(x)^2, and its weight on a given vector is that small with chance sqrt(2 n t / pi).
Search search_outside(const SymmetricOperator& matrix, Vector start, const SearchOptions& options);

}  // namespace lossland
