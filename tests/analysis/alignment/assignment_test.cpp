#include "analysis/solvers/assignment.hpp"

#include <algorithm>
#include <catch2/catch.hpp>

#include "landscapes/core/random.hpp"

using namespace lossland;

namespace {

enum class Kind { normal, few_values, rank_one, zeros };

std::vector<float> gains_of(Index size, Kind kind, Random& random) {
  std::vector<double> left(size), right(size);
  random.fill_normal(left);
  random.fill_normal(right);
  std::vector<float> gains;
  for (Index i = 0; i < size * size; ++i) {
    gains.push_back(kind == Kind::normal       ? random.normal()
                    : kind == Kind::few_values ? random.below(3)
                    : kind == Kind::rank_one   ? left[i / size] * right[i % size]
                                               : 0);
  }
  return gains;
}

double total_of(const Gains& gains, const Indices& columns) {
  double total = 0;
  for (Index row = 0; row < gains.size; ++row) total += gains.row(row)[columns[row]];
  return total;
}

}  // namespace

TEST_CASE("An assignment is as good as the best of all permutations") {
  const Kind kind = GENERATE(Kind::normal, Kind::few_values, Kind::rank_one);
  for (Index seed = 0; seed < 42; ++seed) {
    Random random(seed, "gains");
    const Index size = 1 + seed % 7;
    const std::vector<float> entries = gains_of(size + 1, kind, random);
    const Gains gains{entries.data(), size, size + 1};
    Indices columns = index_range(size);
    double best = -1e300;
    do best = std::max(best, total_of(gains, columns));
    while (std::next_permutation(columns.begin(), columns.end()));
    std::vector<double> prices;
    const Indices found = best_assignment(gains, prices);
    CHECK(std::ranges::is_permutation(found, columns));
    CHECK(total_of(gains, found) == Approx(best).margin(1e-12).epsilon(0));
  }
}

// By linear programming duality, no assignment gains more than the prices plus each row's best profit.
TEST_CASE("The prices prove that a large assignment is optimal, from any start") {
  const Kind kind = GENERATE(Kind::normal, Kind::few_values, Kind::rank_one, Kind::zeros);
  const bool is_warm = GENERATE(false, true);
  constexpr Index kSize = 301;
  Random random(1, "gains");
  const std::vector<float> entries = gains_of(kSize, kind, random);
  const Gains gains{entries.data(), kSize, kSize};
  std::vector<double> prices(is_warm ? kSize : 0);
  random.fill_normal(prices);
  const Indices found = best_assignment(gains, prices);
  REQUIRE(std::ranges::is_permutation(found, index_range(kSize)));
  double bound = 0;
  for (Index row = 0; row < kSize; ++row) {
    double profit = -1e300;
    for (Index column = 0; column < kSize; ++column)
      profit = std::max(profit, gains.row(row)[column] - prices[column]);
    bound += profit + prices[row];
  }
  CHECK(total_of(gains, found) == Approx(bound).margin(1e-9).epsilon(0));
  if (kind == Kind::zeros && !is_warm) CHECK(found == index_range(kSize));
}
