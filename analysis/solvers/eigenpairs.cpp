#include "analysis/solvers/eigenpairs.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/solvers/krylov.hpp"
#include "analysis/solvers/search_room.hpp"

namespace lossland {
namespace {

// Up to this size, the whole matrix costs no more products than a Lanczos run.
constexpr Index kDenseSize = 64;
// A start that is almost an eigenvector has a small residual before an outlier has had time to show.
constexpr Index kLeastSteps = 8;
// So many steps bring out any eigenvalue that lies 1e-3 |A| beyond the rest.
constexpr Index kAmpleSteps = 200;
// One eigenvector's part of a random unit vector is almost never this many times 1 / sqrt(size).
constexpr double kCrowded = 4;
constexpr double kWarmStartNoise = 0.05;
// The estimated residual stops this far below the tolerance, to leave room for rounding in the true one.
// A later run also inherits a part of the locked residuals.
constexpr double kHeadroom = 0.9;
constexpr double kLaterHeadroom = 0.3;
constexpr double kRepeatMissChance = 1e-3;
constexpr std::string_view kStart = "eigenpairs";

bool within_tolerance(const Eigenpairs& pairs, double tolerance) {
  const auto good = [&](const Eigenpair& pair) { return pair.residual <= tolerance * pairs.norm; };
  return std::all_of(pairs.top.begin(), pairs.top.end(), good) &&
         std::all_of(pairs.bottom.begin(), pairs.bottom.end(), good);
}

void sort_ascending(std::vector<Eigenpair>& pairs) {
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](const auto& a, const auto& b) { return a.value < b.value; });
}

bool is_formed(Index size, Index pairs) { return size <= std::max(kDenseSize, 4 * pairs); }

Precision storage_for(double tolerance) {
  return tolerance >= 1e-5 ? Precision::float32 : Precision::float64;
}

// A on the complement of the locked vectors. They get an eigenvalue from inside its spectrum, the first
// Rayleigh quotient, because at either end rounding would bring them back.
class Deflated final : public SymmetricOperator {
 public:
  Deflated(const SymmetricOperator& matrix, const std::vector<Eigenpair>& locked)
      : matrix_(matrix), locked_(locked) {}

  Index size() const override { return matrix_.size(); }

  void multiply(ConstSpan vector, Span product) const override {
    matrix_.multiply(vector, product);
    if (!inside_) inside_ = dot(vector, product);
    for (const Eigenpair& pair : locked_) {
      add_scaled(product, *inside_ * dot(pair.vector, vector) - dot(pair.vector, product), pair.vector);
    }
  }

 private:
  const SymmetricOperator& matrix_;
  const std::vector<Eigenpair>& locked_;
  mutable std::optional<double> inside_;
};

// How many of some ascending values to take from each end.
struct Ends {
  Index bottom = 0;
  Index top = 0;

  Index total() const { return bottom + top; }
  bool holds(Index place, Index count) const { return place < bottom || place >= count - top; }
  // Shared out in proportion where there are too few values, with one for each end if possible.
  Ends within(Index count) const {
    if (total() <= count) return *this;
    const Index from_top =
        std::min(ceil_div(count * top, total()), bottom > 0 && count > 1 ? count - 1 : count);
    return {count - from_top, from_top};
  }
};

// Lanczos runs, each on the complement of the pairs locked so far, until no repeat is left to find.
class Solver {
 public:
  Solver(const SymmetricOperator& matrix, const EigenOptions& options, Runner& runner)
      : matrix_(matrix, "eigenvalues", runner),
        options_(options),
        wanted_(
            Ends{options.bottom, options.top}.within(std::min(options.max_products / 2, matrix.size() / 2))),
        storage_(storage_for(options.tolerance)) {}

  Eigenpairs solve() {
    bool complete = wanted_.total() == 0;
    for (Index number = 0; !complete && products_left() > 0; ++number) complete = run(number);
    const Ends found = wanted_.within(std::ssize(locked_));
    measure_locked();

    Eigenpairs result{.norm = norm_, .products = matrix_.products()};
    std::move(locked_.begin(), locked_.begin() + found.bottom, std::back_inserter(result.bottom));
    std::move(locked_.rbegin(), locked_.rbegin() + found.top, std::back_inserter(result.top));
    result.converged = complete && found.total() == options_.top + options_.bottom &&
                       within_tolerance(result, options_.tolerance);
    return result;
  }

 private:
  // One is held back for each residual.
  Index products_left() const { return options_.max_products - wanted_.total() - matrix_.products(); }
  double resolution() const { return options_.tolerance * norm_; }

  Index capacity() const {
    const SearchRoom room(matrix_.size(), wanted_.top, wanted_.bottom, storage_, matrix_.takes_floats());
    return std::min(room.capacity(options_.memory), matrix_.size() - std::ssize(locked_));
  }

  void project_out_locked(Span vector) const {
    for (const Eigenpair& pair : locked_) project_out(vector, pair.vector);
  }

  Vector start(Index number) const {
    Vector vector = random_unit_vector(matrix_.size(), options_.seed, kStart, number);
    const double warm =
        number == 0 && std::ssize(options_.start) == matrix_.size() ? norm(options_.start) : 0;
    if (warm > 0 && std::isfinite(warm)) add_scaled(vector, 1 / (kWarmStartNoise * warm), options_.start);
    project_out_locked(vector);
    return vector;
  }

  // The Ritz values that belong in the result, given what is locked. A tie goes to the locked pair.
  Ends newcomers(const Vector& ritz) const {
    const Index count = std::ssize(ritz), locked = std::ssize(locked_);
    if (locked + count <= wanted_.total()) return {0, count};
    Ends fresh, old;
    const auto fill = [&](Index Ends::*end, double sign) {
      for (Index i = 0; i < wanted_.*end; ++i) {
        bool takes_fresh = old.total() == locked;
        if (!takes_fresh && fresh.total() < count) {
          const double candidate = ritz[sign > 0 ? count - 1 - fresh.top : fresh.bottom];
          const double holder = locked_[sign > 0 ? locked - 1 - old.top : old.bottom].value;
          takes_fresh = sign * (candidate - holder) > resolution();
        }
        Ends& source = takes_fresh ? fresh : old;
        ++(source.*end);
      }
    };
    fill(&Ends::top, 1);
    fill(&Ends::bottom, -1);
    return fresh;
  }

  // The newcomers and the outermost Ritz pair of each wanted end.
  Ends watched_among(const Vector& ritz) const {
    const Ends fresh = newcomers(ritz);
    return {std::max<Index>(fresh.bottom, wanted_.bottom > 0), std::max<Index>(fresh.top, wanted_.top > 0)};
  }

  // The largest estimated residual among the watched pairs.
  double worst_residual(const Tridiagonal& t, const Eigensystem& ritz) const {
    const Ends watched = watched_among(ritz.values);
    double worst = 0;
    for (Index i = 0; i < t.size(); ++i) {
      if (watched.holds(i, t.size())) worst = std::max(worst, std::abs(ritz.vectors(i, t.size() - 1)));
    }
    return worst * t.off_diagonal.back();
  }

  // A Ritz vector that stands for m close eigenvalues, such as a network's zeros, holds sqrt(m) times as much
  // of the random start as one eigenvector. A lone eigenvalue beyond them adds that much less to its
  // residual, which must therefore be sqrt(m) times smaller to say as much.
  bool may_hide_outlier(const Krylov& krylov, const Eigensystem& ritz, double remainder, Index number) const {
    const Ends watched = watched_among(ritz.values);
    const Index count = std::ssize(ritz.values);
    const double root_size = std::sqrt(static_cast<double>(matrix_.size()));
    // The random start, in the basis.
    Vector random;
    for (Index i = 0; i < count; ++i) {
      const double residual = std::abs(ritz.vectors(i, count - 1)) * remainder;
      if (!watched.holds(i, count) || residual * root_size <= resolution()) continue;
      const auto of_piece = [&](Index first, ConstSpan piece) {
        return krylov.coordinates_of_piece(first, piece);
      };
      if (random.empty())
        random =
            products_with_random_unit_vector(matrix_.size(), count, of_piece, options_.seed, kStart, number);
      const double crowd = std::abs(dot(ritz.vectors.row(i), random)) * root_size;
      if (crowd > kCrowded && residual * crowd > resolution()) return true;
    }
    return false;
  }

  // A restart keeps the wanted pairs and half of the rest. Outliers at an end that is not wanted are worth
  // keeping too, where there is room: they would be found again, and slow the other end until then.
  Vector shifts(const Vector& ritz) const {
    const Index count = std::ssize(ritz);
    const Ends needed = wanted_.within(count - 1);
    const Index spare = (count - needed.total()) / 2;
    const Index spare_top = count >= 16 ? spare / 2 : ceil_div(spare * wanted_.top, wanted_.total());
    return {ritz.begin() + needed.bottom + spare - spare_top, ritz.end() - needed.top - spare_top};
  }

  // Extends the basis until the wanted pairs converge or the products run out. Returns which.
  bool converge(Krylov& krylov, Index capacity, Index number, Eigensystem& ritz) {
    const double rounding = 8 * (storage_ == Precision::float32 ? std::numeric_limits<float>::epsilon()
                                                                : std::numeric_limits<double>::epsilon());
    const Index first = matrix_.products();
    for (;; krylov.extend()) {
      const Tridiagonal t = krylov.tridiagonal();
      const Index size = t.size(), steps = matrix_.products() - first + 1;
      const double remainder = t.off_diagonal.back();
      norm_ = std::max(norm_, std::abs(t.diagonal.back()));
      const bool invariant = remainder <= rounding * norm_ || size + std::ssize(locked_) == matrix_.size();
      // Solving T takes size^3 operations, which must not outweigh the steps between.
      const Index stride = 1 + std::min(size * size / (8 * matrix_.size()), size / 16);
      if (!invariant && size < capacity && products_left() > 0 && steps % stride != 0) continue;

      ritz = tridiagonal_eigensystem(t.diagonal, t.off_diagonal);
      norm_ = std::max({norm_, -ritz.values.front(), ritz.values.back()});
      const double worst = worst_residual(t, ritz);
      const bool settled = worst <= (locked_.empty() ? kHeadroom : kLaterHeadroom) * resolution() &&
                           steps >= kLeastSteps && size + std::ssize(locked_) >= wanted_.total();
      if (invariant) return true;
      if (settled && (steps >= kAmpleSteps || !may_hide_outlier(krylov, ritz, remainder, number)))
        return true;
      if (products_left() <= 0) return false;
      const double progress = std::log(worst / norm_) / std::log(options_.tolerance);
      if (progress > 0.3) matrix_.expect(static_cast<double>(matrix_.products()) / progress);
      if (size == capacity) {
        krylov.restart(shifts(ritz.values));
        if (krylov.tridiagonal().off_diagonal.back() <= rounding * norm_)
          return converge(krylov, capacity, number, ritz);
      }
    }
  }

  // Returns how many pairs are new. Of the basis, only those stay and, to look for repeats, the Ritz vectors
  // that have converged.
  Index lock(Krylov& krylov, const Eigensystem& ritz) {
    const Index count = std::ssize(ritz.values);
    const Ends fresh = newcomers(ritz.values);
    const double remainder = krylov.tridiagonal().off_diagonal.back();
    const bool seeks_repeats = wanted_.top > 1 || wanted_.bottom > 1;
    Indices kept;
    std::vector<ConstSpan> rows;
    for (Index i = 0; i < count; ++i) {
      const ConstSpan row = ritz.vectors.row(i);
      if (!fresh.holds(i, count) && !(seeks_repeats && std::abs(row.back()) * remainder <= resolution()))
        continue;
      kept.push_back(i);
      rows.push_back(row);
    }
    krylov.keep_only(rows);
    for (std::size_t column = 0; column < kept.size(); ++column) {
      const Index i = kept[column];
      if (!fresh.holds(i, count)) continue;
      Vector choice(kept.size());
      choice[column] = 1;
      Vector vector = krylov.combination(choice);
      project_out_locked(vector);
      normalize(vector);
      locked_.push_back({.value = ritz.values[i], .vector = std::move(vector)});
    }
    sort_ascending(locked_);
    if (std::ssize(locked_) > wanted_.total()) {
      locked_.erase(locked_.begin() + wanted_.bottom, locked_.end() - wanted_.top);
    }
    return fresh.total();
  }

  // A repeat changes the result only if its value lies clearly beyond the innermost pair of that end.
  std::optional<Fence> fence(Index count, double sign) const {
    const auto inward = [&](Index i) { return locked_[sign > 0 ? std::ssize(locked_) - 1 - i : i].value; };
    for (Index i = count - 2; i >= 0; --i) {
      const double alarm = inward(count - 1) + sign * resolution();
      if (sign * (inward(i) - alarm) > 0) return Fence{alarm, inward(i)};
    }
    return std::nullopt;
  }

  // One start vector sees one direction of each eigenspace. Without the Ritz vectors that have converged, the
  // spectrum is much narrower, so a few steps rule out the others. The rest of the basis must stay in, since
  // rounding may have brought a part of a repeat into it.
  bool rules_out_repeats(const Krylov& krylov, Index number) {
    const SearchOptions search{.below = fence(wanted_.bottom, -1),
                               .above = fence(wanted_.top, 1),
                               .chance = kRepeatMissChance,
                               .max_steps = products_left(),
                               .project = [&](Span vector) {
                                 krylov.project_out(vector);
                                 project_out_locked(vector);
                               }};
    if (!search.below && !search.above) return true;
    Vector probe = random_unit_vector(matrix_.size(), options_.seed, "repeats", number);
    return search_outside(matrix_, std::move(probe), search).miss_chance <= kRepeatMissChance;
  }

  // Returns whether the result is complete.
  bool run(Index number) {
    const Deflated deflated(matrix_, locked_);
    const Index room = capacity(), outside = matrix_.size() - std::ssize(locked_);
    const auto krylov = start_krylov(
        locked_.empty() ? static_cast<const SymmetricOperator&>(matrix_) : deflated, start(number), storage_);
    Eigensystem ritz;
    const bool converged = converge(*krylov, room, number, ritz);
    const Index added = lock(*krylov, ritz);
    if (!converged || std::ssize(locked_) < wanted_.total()) return false;
    return added == 0 || std::ssize(ritz.values) == outside || rules_out_repeats(*krylov, number);
  }

  // Replaces the estimates by Rayleigh quotients and true residuals.
  void measure_locked() {
    const Index size = matrix_.size(), count = std::ssize(locked_);
    const Index block =
        block_size(size, 2, std::min(options_.memory - count * size * Index{sizeof(double)}, Index{1} << 28));
    for (Index first = 0; first < count; first += block) {
      const std::span<Eigenpair> pairs = std::span(locked_).subspan(first, std::min(block, count - first));
      for (Eigenpair& pair : pairs) fix_sign(pair.vector);
      Vector joined;
      joined.reserve(pairs.size() > 1 ? pairs.size() * size : 0);
      for (std::size_t i = 0; pairs.size() > 1 && i < pairs.size(); ++i)
        joined.insert(joined.end(), pairs[i].vector.begin(), pairs[i].vector.end());
      Vector products = product(matrix_, pairs.size() > 1 ? joined : pairs[0].vector);
      for (Index i = 0; i < std::ssize(pairs); ++i) {
        const Span residual = Span(products).subspan(i * size, size);
        pairs[i].value = dot(pairs[i].vector, residual);
        add_scaled(residual, -pairs[i].value, pairs[i].vector);
        pairs[i].residual = norm(residual);
        norm_ = std::max(norm_, std::abs(pairs[i].value));
      }
    }
    sort_ascending(locked_);
  }

  Counted matrix_;
  const EigenOptions& options_;
  Ends wanted_;
  Precision storage_;
  // Ascending.
  std::vector<Eigenpair> locked_;
  double norm_ = 0;
};

}  // namespace

Eigenpairs extreme_eigenpairs(const SymmetricOperator& matrix, const EigenOptions& options, Runner& runner) {
  const Index size = matrix.size();
  EigenOptions cut = options;
  cut.top = std::min(options.top, size);
  cut.bottom = std::min(options.bottom, size);
  const Index pairs = cut.top + cut.bottom;
  if (pairs == 0) return {.converged = true};
  if (!is_formed(size, pairs) || size > options.max_products) {
    const Eigenpairs* const known = options.known;
    if (known == nullptr) return Solver(matrix, cut, runner).solve();
    if (known->converged && std::ssize(known->top) >= cut.top && std::ssize(known->bottom) >= cut.bottom &&
        within_tolerance(*known, cut.tolerance)) {
      return {.top = {known->top.begin(), known->top.begin() + cut.top},
              .bottom = {known->bottom.begin(), known->bottom.begin() + cut.bottom},
              .norm = known->norm,
              .converged = true};
    }
    const Vector start = sum_of_vectors(*known);
    cut.start = start;
    return Solver(matrix, cut, runner).solve();
  }
  Counted counted(matrix, "eigenvalues", runner);
  counted.expect(static_cast<double>(size));
  const DenseMatrix dense = dense_matrix(counted);
  return extreme_eigenpairs(dense, symmetric_eigensystem(dense), cut);
}

EigenMemory eigen_memory(Index size, const EigenOptions& options, bool takes_floats) {
  const Index top = std::min(options.top, size), bottom = std::min(options.bottom, size);
  if (top + bottom == 0) return {};
  if (is_formed(size, top + bottom)) {
    // The matrix, and the eigensolver's copies of it.
    const double dense =
        static_cast<double>(size) * static_cast<double>(5 * size + top + bottom) * sizeof(double);
    return {dense, dense};
  }
  const SearchRoom room(size, top, bottom, storage_for(options.tolerance), takes_floats);
  return {room.bytes(room.least_capacity()), room.bytes(room.ample_capacity())};
}

Eigenpairs extreme_eigenpairs(const DenseMatrix& matrix, const Eigensystem& system,
                              const EigenOptions& options) {
  const Index size = matrix.rows();
  const auto pair_at = [&](Index place) {
    const ConstSpan vector = system.vectors.row(place);
    Eigenpair pair{.value = system.values[place], .vector = Vector(vector.begin(), vector.end())};
    fix_sign(pair.vector);
    Vector residual(size);
    for (Index i = 0; i < size; ++i) residual[i] = dot(matrix.row(i), vector) - pair.value * vector[i];
    pair.residual = norm(residual);
    return pair;
  };
  Eigenpairs result{.all = system.values, .products = size};
  for (Index i = 0; i < std::min(options.top, size); ++i) result.top.push_back(pair_at(size - 1 - i));
  for (Index i = 0; i < std::min(options.bottom, size); ++i) result.bottom.push_back(pair_at(i));
  if (size > 0) result.norm = std::max(std::abs(system.values.front()), std::abs(system.values.back()));
  result.converged = within_tolerance(result, options.tolerance);
  return result;
}

Vector values_of(const std::vector<Eigenpair>& pairs) {
  Vector values;
  for (const Eigenpair& pair : pairs) values.push_back(pair.value);
  return values;
}

Vector sum_of_vectors(const Eigenpairs& pairs) {
  Vector sum;
  for (const auto* end : {&pairs.top, &pairs.bottom}) {
    for (const Eigenpair& pair : *end) {
      sum.resize(pair.vector.size());
      add_scaled(sum, 1, pair.vector);
    }
  }
  return sum;
}

}  // namespace lossland
