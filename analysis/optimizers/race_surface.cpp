#include "analysis/optimizers/race_surface.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/slices/trajectory.hpp"

namespace lossland {
namespace {

std::vector<Vector> points_to_show(const std::vector<RaceRun>& runs) {
  const Vector& start = runs.front().path.front();
  const auto distance = [&](const Vector& point) {
    return norm(moved(point, -1, start)) / length_scale(start);
  };
  std::vector<Vector> points;
  for (const RaceRun& run : runs) {
    const bool ran_away = run.ending == Ending::diverged ||
                          (run.verdict == Verdict::not_critical && distance(run.path.back()) > 1000);
    for (const Vector& point : run.path)
      if (!ran_away || distance(point) <= 3) points.push_back(point);
  }
  return points;
}

void use_own_axes(RaceSurface& surface, const Space& space) {
  surface.origin = space.zeros();
  for (Index axis = 0; axis < space.size; ++axis) surface.directions.push_back(axis_vector(space, axis));
}

void use_principal_plane(RaceSurface& surface, const std::vector<Vector>& points, Runner& runner) {
  surface.origin = combination(Doubles(points.size(), 1.0 / points.size()), points);
  PrincipalAxes axes = principal_axes({std::ssize(points), [&](Index i) { return points[i]; }}, {}, runner);
  // Paths along one line leave a direction open.
  for (std::uint64_t k = 0; k < 2; ++k) {
    if (norm(axes.directions[k]) > 0) continue;
    axes.directions[k] = random_unit_vector(surface.origin.space(), {0, "race plane", k});
    project_out(axes.directions[k], axes.directions[1 - k]);
    normalize(axes.directions[k]);
  }
  surface.directions = std::move(axes.directions);
  surface.explained = std::move(axes.explained);
}

// With a margin, and no axis much shorter than the other.
Grid grid_around(const std::vector<Vector>& points, const Projector& projector, Index count) {
  Doubles low = projector.project(points.front()).coordinates;
  Doubles high = low;
  double widest = 0;
  for (const Vector& point : points) {
    const Doubles position = projector.project(point).coordinates;
    for (std::size_t k = 0; k < position.size(); ++k) {
      low[k] = std::min(low[k], position[k]);
      high[k] = std::max(high[k], position[k]);
      widest = std::max(widest, high[k] - low[k]);
    }
  }
  if (widest <= 1e-9 * length_scale(points.front())) widest = 2;
  const auto axis = [&](std::size_t k) {
    const double middle = (low[k] + high[k]) / 2;
    const double half = std::max(high[k] - low[k], widest / 2) / 2 + widest / 5;
    return Axis{middle - half, middle + half, count}.coordinates();
  };
  return {axis(0), low.size() > 1 ? axis(1) : Doubles()};
}

// The loss at point(x, y).
Scorer scorer_of(const Landscape& landscape, std::function<Doubles(double, double)> point) {
  return [&landscape, point = std::move(point)](ConstSpan coordinates) {
    Scores scores;
    for (std::size_t i = 0; i < coordinates.size(); i += 2)
      scores.train.push_back(landscape.value(
          landscape.space().in(Precision::float64).upload(point(coordinates[i], coordinates[i + 1]))));
    return scores;
  };
}

LossGrid whole_sphere(const Landscape& landscape, Index count, Runner& runner) {
  constexpr double kPi = std::numbers::pi;
  const Grid grid{Axis{-kPi, kPi, 2 * count - 1}.coordinates(), Axis{-kPi / 2, kPi / 2, count}.coordinates()};
  const auto point = [](double x, double y) {
    return Doubles{std::cos(y) * std::cos(x), std::cos(y) * std::sin(x), std::sin(y)};
  };
  const GridOptions options{.name = "sphere", .points_per_unit = points_per_unit(landscape)};
  return {grid, losses(evaluate_grid(scorer_of(landscape, point), grid, options, runner).train)};
}

}  // namespace

RaceSurface surface_under(const std::vector<RaceRun>& runs, const LandscapePtr& landscape,
                          const ManifoldPtr& manifold, Index count, Runner& runner) {
  const std::vector<Vector> points = points_to_show(runs);
  const Index size = landscape->size();
  RaceSurface surface;
  size <= 2 ? use_own_axes(surface, points.front().space()) : use_principal_plane(surface, points, runner);

  const Projector projector(surface.origin, surface.directions);
  surface.grid = grid_around(points, projector, count);
  for (const RaceRun& run : runs) {
    Doubles& positions = surface.positions.emplace_back();
    Doubles& distances = surface.distances.emplace_back();
    for (const Vector& point : run.path) {
      const Projected projection = projector.project(point);
      positions.insert(positions.end(), projection.coordinates.begin(), projection.coordinates.end());
      distances.push_back(projection.distance);
    }
  }

  const GridOptions options{.name = "surface", .points_per_unit = points_per_unit(*landscape)};
  if (size <= 2 || !is_curved(manifold)) {
    const auto plane = landscape->plane(surface.origin, surface.directions);
    surface.losses = losses(evaluate_grid(*plane, surface.grid, options, runner).train);
    return surface;
  }
  const auto point = [&](double x, double y) {
    return manifold->nearest(
        moved(moved(surface.origin, x, surface.directions[0]), y, surface.directions[1]).to_doubles());
  };
  surface.losses = losses(evaluate_grid(scorer_of(*landscape, point), surface.grid, options, runner).train);
  if (size == 3) surface.sphere = whole_sphere(*landscape, count, runner);
  return surface;
}

Needs surface_needs(const Landscape& landscape, double path_bytes, Index count) {
  const Space space = landscape.space().in(Precision::float64);
  const double origin_and_directions = space.bytes(3), projector_and_offset = space.bytes(3);
  // The whole sphere takes twice the plane's points.
  const double grids = static_cast<double>(count * count) * kBytesPerGridPoint * (space.size <= 3 ? 3 : 1);
  Needs needs;
  needs.leaves(origin_and_directions + grids);
  // principal_axes() holds up to a quarter of the points again.
  needs.holds(needs.result + projector_and_offset + path_bytes / 4);
  needs.runs(landscape, {.kind = Work::Kind::plane, .count = std::min<Index>(space.size, 2)});
  return needs;
}

}  // namespace lossland
