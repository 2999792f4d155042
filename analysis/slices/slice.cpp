#include "analysis/slices/slice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "landscapes/core/error.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

std::vector<Vector> parameter_directions(const Frame& frame) {
  std::vector<Vector> directions;
  for (const Direction& direction : frame.directions) directions.push_back(direction.parameters);
  return directions;
}

bool moves_state(const Frame& frame) {
  return std::ranges::any_of(frame.directions,
                             [](const Direction& direction) { return !direction.state.empty(); });
}

Vector point_at(const Frame& frame, ConstSpan coordinates) {
  Vector z = frame.chart.origin();
  add_combination(z, coordinates, parameter_directions(frame));
  return frame.chart.point(z);
}

// Stored BatchNorm statistics move with the directions that have some.
State stored_state_at(const SliceTask& task, const Frame& frame, ConstSpan coordinates) {
  State state = task.landscape->state();
  for (std::size_t k = 0; k < coordinates.size(); ++k) {
    if (!frame.directions[k].state.empty()) add_scaled(state, coordinates[k], frame.directions[k].state);
  }
  return state;
}

// For statistics that stay the same all over the plane, which lets the landscape share work between points.
Scorer plane_scorer(const SliceTask& task, const Frame& frame) {
  const auto plane_of = [&](const LandscapePtr& landscape) -> std::shared_ptr<const Plane> {
    if (!landscape) return nullptr;
    const Chart chart(landscape, task.manifold, task.point);
    return chart.landscape()->plane(chart.origin(), parameter_directions(frame));
  };
  return [train = plane_of(task.landscape), test = plane_of(task.test)](ConstSpan coordinates) {
    return Scores{train->values(coordinates), test ? test->values(coordinates) : std::vector<Value>()};
  };
}

// The first target lies at (1, 0), and the second anywhere off the x axis. A random y mixes in no model.
Doubles shares_at(const Frame& frame, ConstSpan at) {
  if (frame.models.size() < 3) return {1 - at[0], at[0]};
  const Doubles& third = frame.models[2].coordinates;
  const double last = at[1] / third[1], second = at[0] - last * third[0];
  return {1 - second - last, second, last};
}

// The task and the frame must outlive the scorer.
Scorer scorer_of(const SliceTask& task, const Frame& frame) {
  if (!task.estimate_state && !task.repair && !moves_state(frame)) return plane_scorer(task, frame);
  return [&](ConstSpan coordinates) {
    const Index rank = std::ssize(frame.directions);
    return score_points(task, std::ssize(coordinates) / rank, [&](Index i) {
      const ConstSpan at = coordinates.subspan(i * rank, rank);
      return PlacedPoint{point_at(frame, at), stored_state_at(task, frame, at), shares_at(frame, at)};
    });
  };
}

// The Hessian in all parameters, at one point of the frame's plane.
std::unique_ptr<SymmetricOperator> hessian_at(const SliceTask& task, const Frame& frame,
                                              ConstSpan coordinates) {
  const LandscapePtr landscape = moves_state(frame)
                                     ? task.landscape->with_state(stored_state_at(task, frame, coordinates))
                                     : task.landscape;
  // The Riemannian Hessian is that of a chart centred on the point itself.
  const Chart chart(landscape, task.manifold, point_at(frame, coordinates));
  return chart.landscape()->curvature(chart.origin(), Matrix::hessian);
}

class Slicer {
 public:
  Slicer(const SliceTask& task, const SliceOptions& options, Runner& runner)
      : task_(task), options_(options), runner_(runner), slice_{.frame = frame_of(0)} {}

  Slice take() && {
    const Index repeats = options_.repeats;
    require_points_within_limit(slice_.frame.grid.size(), repeats);
    if (!task_.checkpoints.names.empty()) place_checkpoints();
    options_.progress(SliceWork::points, 0, repeats * slice_.frame.grid.size());
    for (Index draw = 0; draw < repeats; ++draw) {
      const Surface surface = draw == 0 ? evaluate(slice_.frame, 0) : evaluate(frame_of(draw), draw);
      if (draw == 0) slice_.surface = surface;
      slice_.draws.push_back(losses(surface.train));
      if (draw + 1 < repeats || options_.maps_curvature) options_.after_round(slice_);
    }
    if (options_.maps_curvature) map_curvature();
    return std::move(slice_);
  }

 private:
  Frame frame_of(Index draw) const { return choose_frame(task_, options_.frame, draw, runner_); }

  void place_checkpoints() {
    const Projector projector(task_.point.in(Precision::float64), parameter_directions(slice_.frame));
    const std::vector<std::string>& names = task_.checkpoints.names;
    const auto place = [&](Index i) {
      const OtherModel checkpoint = task_.checkpoints.load(names[i]);
      auto [packed, distance] = projector.project(checkpoint.point);
      packed.push_back(distance);
      std::ranges::copy(pack({.train = {checkpoint.landscape->value(checkpoint.point)}}),
                        std::back_inserter(packed));
      return packed;
    };
    const std::size_t rank = slice_.frame.directions.size();
    for (const Record& record : runner_.run(
             {.name = "checkpoints", .units = std::ssize(names), .compute = place, .side_by_side = 1})) {
      const ConstSpan packed = record.numbers;
      slice_.checkpoints.push_back({Doubles(packed.data(), packed.data() + rank), packed[rank]});
      slice_.checkpoint_values.push_back(unpack_scores(packed.subspan(rank + 1)).train[0]);
    }
  }

  Surface evaluate(const Frame& frame, Index draw) {
    const Scorer scorer = scorer_of(task_, frame);
    for (const Landmark& model : frame.models)
      slice_.model_values.push_back(scorer(model.coordinates).train[0]);
    const Index repeats = options_.repeats, later = (repeats - 1 - draw) * frame.grid.size();
    // The choice is a unit of its own, so that a run continues with the same units, with or without mpirun.
    const auto choose = [&](Index /*unit*/) {
      return Doubles{static_cast<double>(points_per_unit(*task_.landscape, options_.shared_out))};
    };
    const double per_unit =
        runner_.run({.name = fmt::format("points per unit {}", draw), .units = 1, .compute = choose})[0]
            .numbers[0];
    const auto show = [&](const Surface& so_far) {
      if (draw > 0) return;
      slice_.surface = so_far;
      options_.after_round(slice_);
    };
    const GridOptions options{
        .name = repeats == 1 ? "slice" : fmt::format("slice {} of {}", draw + 1, repeats),
        .points_per_unit = static_cast<Index>(per_unit),
        .after_round = show,
        .after_unit = [&](Index points, Index left) {
          options_.progress(SliceWork::points, points, left + later);
        }};
    return evaluate_grid(scorer, frame.grid, options, runner_);
  }

  void map_curvature() {
    const Frame& frame = slice_.frame;
    options_.progress(SliceWork::hessians, 0, frame.grid.size());
    const auto show = [&](const CurvatureMap& so_far) {
      slice_.curvature = so_far;
      options_.after_round(slice_);
    };
    CurvatureOptions options{
        .eigen = options_.frame.eigen, .after_round = show, .after_point = [&](Index left) {
          options_.progress(SliceWork::hessians, 1, left);
        }};
    // Known pairs are those of the centre alone.
    options.eigen.known = nullptr;
    slice_.curvature = curvature_map([&](ConstSpan at) { return hessian_at(task_, frame, at); }, frame.grid,
                                     options, runner_);
  }

  const SliceTask& task_;
  const SliceOptions& options_;
  Runner& runner_;
  Slice slice_;
};

}  // namespace

void require_points_within_limit(Index points, Index repeats) {
  if (points <= kMaxSlicePoints / repeats) return;
  refuse("{} points{} are past the limit of {}. Lower the counts in --x and --y", fmt::group_digits(points),
         repeats > 1 ? fmt::format(" in each of {} slices", repeats) : "",
         fmt::group_digits(kMaxSlicePoints));
}

Scores score_points(const SliceTask& task, Index count, const std::function<PlacedPoint(Index)>& place) {
  const LandscapePtr& train = task.with_estimated_state ? task.with_estimated_state : task.landscape;
  Scores scores{std::vector<Value>(count), std::vector<Value>(task.test ? count : 0)};
  parallel_tasks(count, [&](Index i) {
    auto [point, state, shares] = place(i);
    if (task.repair) point = task.repair(point, shares);
    if (task.estimate_state) state = task.estimate_state(point);
    scores.train[i] = train->with_state(state)->value(point);
    if (task.test) scores.test[i] = task.test->with_state(state)->value(point);
  });
  return scores;
}

Slice take_slice(const SliceTask& task, const SliceOptions& options, Runner& runner) {
  return Slicer(task, options, runner).take();
}

Needs slice_needs(const SliceTask& task, const SliceOptions& options) {
  using enum Work::Kind;
  const FrameOptions& frame = options.frame;
  const Chart chart(task.landscape, task.manifold, task.point);
  const Landscape& landscape = *chart.landscape();
  const std::size_t targets = task.targets.names.size();
  const Index rank = frame.rank.value_or(targets != 1 && landscape.size() > 1 ? 2 : 1);
  const Space space = task.point.space(), wide = space.in(Precision::float64);
  const bool is_pca = frame.kind == DirectionKind::pca, is_file = frame.kind == DirectionKind::file;
  const double directions = (is_pca || targets == 2 ? wide : space).bytes(static_cast<double>(rank));

  // More points than the limit are refused for that.
  const auto limited = [](double points) { return points > kMaxSlicePoints ? 0 : points; };
  const double points =
      static_cast<double>(frame.axes[0].axis.count * (rank == 2 ? frame.axes[1].axis.count : 1));
  const double surfaces = 1 + (task.test ? 1 : 0) + (options.repeats > 1 || options.maps_curvature ? 1 : 0);
  // Each draw's losses are kept, joined and printed.
  const double grid = limited(points) * surfaces * kBytesPerGridPoint +
                      limited(points * static_cast<double>(options.repeats)) * 3 * sizeof(double);
  Needs needs;
  needs.leaves(directions + grid);
  if (grid > directions) needs.suggests("fewer points in --x and --y", grid);
  if (options.repeats > 1) needs.holds(2 * directions + grid);

  const Work on_plane{.kind = plane, .count = rank};
  needs.runs(landscape, {value});
  needs.runs(landscape, on_plane, task.test ? landscape.footprint(on_plane).held : 0);
  // Where BatchNorm's statistics move, or the landscape has no plane of its own, each point is a vector.
  const bool moves_statistics = task.estimate_state || (task.stores_statistics && (targets > 0 || is_file));
  const double point = directions / static_cast<double>(rank);
  if (moves_statistics || task.passes_per_point > 1 || task.is_formula || is_curved(task.manifold)) {
    needs.task = point + landscape.footprint({value}).total();
    needs.holds(directions + grid + point);
  }
  // A file may hold two directions, and its tensors are read in float64 at worst.
  if (is_file) needs.holds(space.bytes(2) + wide.bytes());
  if (targets > 0) needs.holds(directions + point + task.targets.bytes);
  if (!task.checkpoints.names.empty()) {
    // Beside a checkpoint there are its offset, and either the projector's origin and basis, or the
    // last checkpoint and the offset that principal_axes() holds.
    needs.holds(directions + task.checkpoints.bytes + wide.bytes(2) + std::max(directions, wide.bytes()));
  }

  EigenOptions ends = frame.eigen;
  const auto searches = [&](Index top, Index bottom) {
    ends.top = top;
    ends.bottom = bottom;
    const EigenMemory search = eigen_memory(landscape.space(), ends);
    needs.solves(search.least, search.ample);
    needs.runs(landscape, {curvature});
  };
  if (frame.kind == DirectionKind::eigen) {
    const auto [lowest, highest] = std::ranges::minmax(
        std::span(frame.eigenvectors).first(std::min(rank, std::ssize(frame.eigenvectors))));
    searches(std::max<Index>(highest, 0), std::max<Index>(-lowest, 0));
    needs.runs(landscape, {gradient});
    needs.solves(eigenvector_bytes(landscape.space(), ends) + space.bytes());
  }
  if (options.maps_curvature) {
    searches(1, 1);
    const double warm_start = solver_space(space, ends.tolerance).bytes();
    needs.holds(directions + grid + point + warm_start);
  }
  return needs;
}

}  // namespace lossland
