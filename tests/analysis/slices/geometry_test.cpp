#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <limits>
#include <set>

#include "analysis/slices/directions.hpp"
#include "analysis/slices/measures.hpp"
#include "analysis/slices/trajectory.hpp"
#include "landscapes/core/dense.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;

Doubles gaussian(Index size, std::uint64_t seed) {
  Doubles values(size);
  Random(seed, "test").fill_normal(values);
  return values;
}

// The same 2x3 filters by rows and by columns, then a bias.
Layout small_layout() {
  return Layout({{.name = "rows", .shape = {2, 3}, .filter_axes = {{2, 3}}},
                 {.name = "columns", .shape = {3, 2}, .filter_axes = {{2, 1}}},
                 {.name = "bias", .shape = {2}, .role = Role::bias, .filter_axes = {{2, 1}}}});
}

Vector drawn(const Layout& layout, std::uint64_t seed, Index axis, Index draw = 0) {
  return random_direction(layout, {&host_backend(), layout.size()}, seed, axis, draw);
}

double length_at(const Doubles& vector, const Indices& places) {
  double squares = 0;
  for (const Index place : places) squares += vector[place] * vector[place];
  return std::sqrt(squares);
}

Doubles sampled(const Grid& grid, double (*f)(double, double)) {
  Doubles loss;
  for (const double y : grid.y.empty() ? Doubles{0} : grid.y) {
    for (const double x : grid.x) loss.push_back(f(x, y));
  }
  return loss;
}

TEST_CASE("each norm matches its definition") {
  const Layout layout = small_layout();
  const std::vector<Indices> filters{{0, 1, 2}, {3, 4, 5}, {6, 8, 10}, {7, 9, 11}, {12}, {13}};
  const std::vector<Indices> layers{{0, 1, 2, 3, 4, 5}, {6, 7, 8, 9, 10, 11}, {12, 13}};
  const Doubles weights = gaussian(14, 1);
  const Doubles raw = drawn(layout, 7, 0).to_doubles();
  const auto scaled = [&](Norm norm) {
    Vector direction = host_vector(raw);
    normalise(direction, layout, host_vector(weights), norm);
    return direction.to_doubles();
  };
  for (const Norm norm : {Norm::filter, Norm::layer, Norm::dfilter, Norm::dlayer}) {
    const Doubles direction = scaled(norm);
    for (const Indices& group : norm == Norm::filter || norm == Norm::dfilter ? filters : layers) {
      const double length = norm == Norm::filter || norm == Norm::layer ? length_at(weights, group) : 1;
      for (const Index i : group)
        CHECK(direction[i] == Approx(raw[i] * length / length_at(raw, group)).epsilon(1e-14));
    }
  }
  for (Index i = 0; i < 14; ++i) CHECK(scaled(Norm::weight)[i] == raw[i] * weights[i]);
  CHECK(scaled(Norm::none) == raw);
}

TEST_CASE("zero filters and biases do not move") {
  const Layout layout = small_layout();
  Doubles weights = gaussian(14, 1);
  weights[7] = weights[9] = weights[11] = 0;
  Vector direction = drawn(layout, 7, 0);
  hold_biases(direction, layout);
  normalise(direction, layout, host_vector(weights), Norm::filter);
  CHECK(length_at(direction.to_doubles(), {7, 9, 11, 12, 13}) == 0);
  CHECK(count_filters(direction, layout, false).zero == 1);
  CHECK(count_filters(direction, layout, false).all == 4);
}

TEST_CASE("a tensor's direction does not depend on the other tensors") {
  const Layout layout = small_layout();
  const Doubles whole = drawn(layout, 3, 1, 2).to_doubles();
  CHECK(drawn(Layout({layout.tensors()[1]}), 3, 1, 2).to_doubles() == Doubles(&whole[6], &whole[12]));
  const std::set<double> firsts{whole[0], whole[6], drawn(layout, 4, 1, 2).to_doubles()[0],
                                drawn(layout, 3, 0, 2).to_doubles()[0],
                                drawn(layout, 3, 1, 0).to_doubles()[0]};
  CHECK(firsts.size() == 5);
}

TEST_CASE("coarse to fine visits each point once, through whole grids") {
  for (const auto& [nx, ny] :
       {std::pair<Index, Index>{51, 51}, {4, 7}, {1, 0}, {2, 1}, {1, 9}, {100, 3}, {41, 0}}) {
    const Grid grid{Axis{-0.5, 1.5, nx}.coordinates(), Axis{-1, 1, ny}.coordinates()};
    std::set<Index> seen;
    std::set<Index> rows;
    std::set<Index> columns;
    for (const Indices& points : coarse_to_fine(grid)) {
      for (const Index point : points) {
        REQUIRE(seen.insert(point).second);
        rows.insert(point / nx);
        columns.insert(point % nx);
      }
      CHECK(seen.size() == rows.size() * columns.size());
      CHECK(seen.contains(0));
      CHECK(seen.contains(grid.size() - 1));
    }
    CHECK(std::ssize(seen) == grid.size());
  }
}

TEST_CASE("a fitted axis covers its positions and has a point at zero") {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const Doubles positions = gaussian(3, seed);
    const Doubles axis = axis_around(positions, 3 + static_cast<Index>(seed)).coordinates();
    CHECK(axis.front() < std::ranges::min(positions));
    CHECK(axis.back() > std::ranges::max(positions));
    CHECK(std::ranges::count(axis, 0.0) == 1);
  }
}

TEST_CASE("the middle of an axis is the model, at any scale") {
  for (const double end : {1e-300, 0.3, 1e13, 1e30, 1e300}) CHECK(Axis{-end, end, 7}.coordinates()[3] == 0);
}

TEST_CASE("the basin's width") {
  const Grid grid{Axis{-1, 2, 7}.coordinates(), Axis{-1, 1, 5}.coordinates()};
  const Doubles bowl = sampled(grid, [](double x, double y) { return 3 + x * x + 16 * y * y; });
  CHECK(basin_width(grid, bowl, 0, 3, 0.49).value() == Approx(1.4));
  CHECK(basin_width(grid, bowl, 1, 3, 0.49).value() == Approx(0.35));
  CHECK(!basin_width(grid, bowl, 0, 3, 2));
  const Doubles walled = sampled(grid, [](double x, double /*y*/) { return -std::log(1 - 4 * x * x); });
  CHECK(!basin_width(grid, walled, 0, 0, 0.1));
  CHECK(!basin_width({grid.x, Axis{-1, 1.1, 5}.coordinates()}, bowl, 0, 3, 0.49));
}

TEST_CASE("the convex share") {
  const Grid grid{Axis{-1, 1, 12}.coordinates(), Axis{-1, 1, 9}.coordinates()};
  const auto share = [&](double (*f)(double, double)) {
    return convex_share(grid, sampled(grid, f), Precision::float64);
  };
  CHECK(share([](double x, double y) { return std::pow(x + y, 4) + 1; }) == 1);
  CHECK(share([](double x, double y) { return 5 + x / 3 - y; }) == 1);
  CHECK(share([](double x, double y) { return x * y; }) == 0);
  CHECK(share([](double x, double y) { return x * x * x + y * y; }) == 0.5);
  CHECK(!convex_share({{0, 1}}, Doubles{1, 2}, Precision::float64));
}

TEST_CASE("barriers match a search over all chords") {
  const Grid grid{Axis{-0.5, 1.5, 21}.coordinates()};
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Doubles loss = gaussian(21, seed);
    const auto above = [&](int a, int b, int c) {
      return loss[b] - (loss[a] * (c - b) + loss[c] * (b - a)) / (c - a);
    };
    double ends = 0;
    double any = 0;
    for (int b = 6; b < 15; ++b) {
      ends = std::max(ends, above(5, b, 15));
      for (int a = 5; a < b; ++a) {
        for (int c = b + 1; c <= 15; ++c) any = std::max(any, above(a, b, c));
      }
    }
    const Barrier found = barrier(grid, loss, loss[5], loss[15]).value();
    CHECK(found.height == *std::max_element(&loss[5], &loss[16]) - std::max(loss[5], loss[15]));
    CHECK(found.chord_violation == Approx(ends).margin(1e-12));
    CHECK(found.convexity_violation == Approx(any).margin(1e-12));
  }
  CHECK(std::isinf(barrier({{0.5}}, Doubles{std::numeric_limits<double>::quiet_NaN()}, 1, 1)->height));
}

TEST_CASE("principal axes are the eigenvectors of the covariance, in any memory") {
  constexpr Index kSize = 9;
  const Index count = GENERATE(3, 30);
  std::vector<Doubles> points{Doubles(kSize, 1e4)};
  for (Index i = 1; i < count; ++i) points.push_back(moved(points.back(), 1, gaussian(kSize, i)));
  Doubles mean(kSize);
  for (const Doubles& point : points) add_scaled(mean, 1 / static_cast<double>(count), point);
  DenseMatrix covariance(kSize, kSize);
  double variance = 0;
  for (const Doubles& point : points) {
    const Doubles offset = moved(point, -1, mean);
    for (Index i = 0; i < kSize; ++i) add_scaled(covariance.row(i), offset[i], offset);
    variance += dot(offset, offset);
  }
  const Eigensystem expected = symmetric_eigensystem(covariance);

  Runner runner;
  const Trajectory path{count, [&](Index i) { return host_vector(points[i]); }};
  const PrincipalAxes axes = principal_axes(path, {}, runner);
  for (Index k = 0; k < 2; ++k) {
    CHECK(std::abs(dot(axes.directions[k].to_doubles(), expected.vectors.row(kSize - 1 - k))) ==
          Approx(1).epsilon(1e-10));
    CHECK(axes.explained[k] == Approx(expected.values[kSize - 1 - k] / variance).epsilon(1e-10));
    CHECK(dot(axes.directions[k].to_doubles(), moved(points.back(), -1, points.front())) > 0);
  }
  const PrincipalAxes frugal = principal_axes(path, {.memory = 1}, runner);
  for (const Index k : {0, 1}) CHECK(frugal.directions[k].to_doubles() == axes.directions[k].to_doubles());
}

TEST_CASE("a straight or resting path has no second axis") {
  Runner runner;
  const PrincipalAxes straight =
      principal_axes({20,
                      [](Index i) {
                        return host_vector(moved(Doubles{1, 1}, static_cast<double>(i), Doubles{3, 4}));
                      }},
                     {}, runner);
  CHECK(straight.directions[0].download()[1] == Approx(0.8));
  CHECK(straight.directions[1].to_doubles() == Doubles{0, 0});
  CHECK(principal_axes({1,
                        [](Index) {
                          return host_vector(Doubles{1, 2});
                        }},
                       {}, runner)
            .explained == Doubles{0, 0});
}

TEST_CASE("projection onto oblique directions") {
  const auto project = [](const Doubles& origin, const std::vector<Doubles>& directions,
                          const Doubles& point) {
    return Projector(host_vector(origin), host_vectors(directions)).project(host_vector(point));
  };
  const Projected found = project({1, 1, 1}, {{2, 0, 0}, {1, 1, 0}}, {8, 4, 6});
  CHECK_THAT(found.coordinates, Catch::Approx(Doubles{2, 3}));
  CHECK(found.distance == Approx(5));
  CHECK_THAT(project({0, 0}, {{2, 0}, {1, 0}}, {4, 1}).coordinates, Catch::Approx(Doubles{2, 0}));
}

}  // namespace
}  // namespace lossland
