#include "landscapes/core/shares.hpp"

#include <algorithm>
#include <catch2/catch.hpp>

#include "landscapes/core/parallel.hpp"

using namespace lossland;

TEST_CASE("shares give out every item once, however many threads take them") {
  const int threads = GENERATE(1, 2, 5);
  const Index ranges = GENERATE(1, 2, 3, 7), count = GENERATE(0, 1, 5, 10000);
  std::vector<std::atomic<int>> times(count);
  Shares shares(count, ranges);
  with_threads(threads, [&] {
    parallel_for(threads, [&](Index /*worker*/) {
      while (const std::optional<Index> item = shares.take()) ++times.at(*item);
    });
  });
  REQUIRE(std::count(times.begin(), times.end(), 1) == count);
  REQUIRE(!shares.take());
}

TEST_CASE("a thread takes its own range in order, and then the following ones") {
  with_threads(3, [] {
    std::vector<Indices> taken(64);
    Indices takers(taken.size());
    parallel_for(std::ssize(taken), [&](Index i) {
      Shares shares(6, 3);
      takers[i] = thread_number();
      while (const std::optional<Index> item = shares.take()) taken[i].push_back(*item);
    });
    for (std::size_t i = 0; i < taken.size(); ++i) {
      Indices expected = index_range(6);
      std::rotate(expected.begin(), expected.begin() + 2 * takers[i], expected.end());
      REQUIRE(taken[i] == expected);
    }
  });
}
