#include "analysis/solvers/assignment.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <limits>
#include <utility>

// An assignment is optimal if there are prices at which each row holds its most profitable column, where
// profit is gain less price. Shortest augmenting paths (Jonker and Volgenant 1987) reach that state from any
// prices. They are short if the prices are nearly right, which a few rounds of an auction (Bertsekas 1988)
// see to.
namespace lossland {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Index kNobody = -1;

// The least of the values and its first place. fill(first, end) computes them a chunk at a time, and only the
// best chunk is searched for the place.
template <class Fill>
std::pair<double, Index> least_of(Index count, const double* values, Fill fill) {
  constexpr Index kChunk = 64;
  double least = kInfinity;
  Index best_chunk = 0;
  for (Index first = 0; first < count; first += kChunk) {
    const Index end = std::min(first + kChunk, count);
    fill(first, end);
    const double lowest = Eigen::Map<const Eigen::ArrayXd>(values + first, end - first).minCoeff();
    best_chunk = lowest < least ? first : best_chunk;
    least = std::min(least, lowest);
  }
  return {least, std::find(values + best_chunk, values + count, least) - values};
}

class Solver {
 public:
  Solver(const Gains& gains, std::vector<double>& prices)
      : gains_(gains), n_(gains.size), prices_(prices), costs_(n_) {}

  // Rows outbid each other by at least a margin, which shrinks from round to round.
  void auction() {
    constexpr int kRounds = 6;
    constexpr double kShrinking = 5;
    // Beyond this many bids for each row, exact paths are the quicker way.
    constexpr Index kBidsPerRow = 24;
    double margin = 0;
    for (Index row = 0; row < n_; ++row) {
      const auto [low, high] = std::minmax_element(gains_.row(row), gains_.row(row) + n_);
      margin += (static_cast<double>(*high) - *low) / static_cast<double>(n_);
    }
    for (int round = 0; round < kRounds; ++round) {
      margin /= kShrinking;
      Indices owners(n_, kNobody), bidders = index_range(n_);
      for (Index bids = 0; !bidders.empty() && bids < kBidsPerRow * n_; ++bids) {
        const Index row = bidders.back();
        bidders.pop_back();
        const auto [best, column] = cheapest(row);
        costs_[column] = kInfinity;
        prices_[column] += least_of(n_, costs_.data(), [](Index, Index) {}).first - best + margin;
        if (const Index outbid = std::exchange(owners[column], row); outbid != kNobody)
          bidders.push_back(outbid);
      }
    }
  }

  // Gives rows their best columns where those are free. Returns how many rows are left.
  Index assign_greedily() {
    owners_.assign(n_, kNobody);
    columns_.assign(n_, kNobody);
    Indices best(n_);
    for (Index row = 0; row < n_; ++row) {
      const auto [least, column] = cheapest(row);
      best[row] = column;
      if (costs_[row] == least) owners_[row] = columns_[row] = row;
    }
    for (Index row = 0; row < n_; ++row) {
      if (columns_[row] != kNobody || owners_[best[row]] != kNobody) continue;
      columns_[row] = best[row];
      owners_[best[row]] = row;
    }
    return std::ranges::count(columns_, kNobody);
  }

  Indices complete() {
    for (Index column = 0; column < n_; ++column)
      if (owners_[column] == kNobody) free_columns_.push_back(column);
    for (Index row = 0; row < n_; ++row)
      if (columns_[row] == kNobody) augment(row);
    return columns_;
  }

 private:
  // A row that the search has reached, and what is added to its costs to give distances.
  struct Visit {
    Index row;
    double base, distance;
  };

  double cost(Index row, Index column) const { return prices_[column] - gains_.row(row)[column]; }

  std::pair<double, Index> cheapest(Index row) {
    return least_of(
        n_, costs_.data(),
        [costs = costs_.data(), prices = prices_.data(), gains = gains_.row(row)](Index first, Index end) {
          for (Index j = first; j < end; ++j) costs[j] = prices[j] - gains[j];
        });
  }

  // Dijkstra's search from a row without a column to the nearest free column.
  void augment(Index start) {
    std::ranges::fill(costs_, kInfinity);
    // A column that has been reached gets an infinite price here, which keeps it out of the search.
    open_prices_ = prices_;
    visits_.assign(1, {start, 0, 0});
    while (true) {
      const auto relax = [distances = costs_.data(), prices = open_prices_.data(), base = visits_.back().base,
                          gains = gains_.row(visits_.back().row)](Index first, Index end) {
        for (Index j = first; j < end; ++j)
          distances[j] = std::min(distances[j], base + (prices[j] - gains[j]));
      };
      auto [distance, column] = least_of(n_, costs_.data(), relax);
      // Among many equal columns, such as dead units, a free one ends the search at once.
      if (distance == visits_.back().distance) {
        const auto tied = std::ranges::find(free_columns_, distance, [&](Index j) { return costs_[j]; });
        if (tied != free_columns_.end()) column = *tied;
      }
      if (owners_[column] == kNobody) return flip_path(column, distance);
      costs_[column] = open_prices_[column] = kInfinity;
      visits_.push_back({owners_[column], distance - cost(owners_[column], column), distance});
    }
  }

  void flip_path(Index column, double distance) {
    std::erase(free_columns_, column);
    // The path is found again backwards, which is cheaper than recording each column's predecessor.
    std::vector<std::pair<Index, Index>> path;
    for (auto end = visits_.end(); end != visits_.begin();) {
      end = std::ranges::min_element(
          visits_.begin(), end, {}, [&](const Visit& visit) { return visit.base + cost(visit.row, column); });
      path.emplace_back(end->row, std::exchange(column, columns_[end->row]));
    }
    for (std::size_t i = 1; i < visits_.size(); ++i)
      prices_[columns_[visits_[i].row]] += distance - visits_[i].distance;
    for (const auto& [row, taken] : path) {
      columns_[row] = taken;
      owners_[taken] = row;
    }
  }

  const Gains gains_;
  const Index n_;
  std::vector<double>& prices_;
  std::vector<double> costs_, open_prices_;
  Indices owners_, columns_, free_columns_;
  std::vector<Visit> visits_;
};

}  // namespace

Indices best_assignment(const Gains& gains, std::vector<double>& prices) {
  constexpr Index kFewRows = 96;
  const bool is_cold = prices.empty();
  prices.resize(gains.size);
  // A column that every row likes should cost more.
  for (Index row = 0; is_cold && row < gains.size; ++row) {
    for (Index j = 0; j < gains.size; ++j) prices[j] += gains.row(row)[j] / static_cast<double>(gains.size);
  }
  Solver solver(gains, prices);
  if (solver.assign_greedily() > kFewRows && is_cold) {
    solver.auction();
    solver.assign_greedily();
  }
  return solver.complete();
}

}  // namespace lossland
