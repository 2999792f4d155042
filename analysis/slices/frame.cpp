#include "analysis/slices/frame.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/slices/trajectory.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

class FrameBuilder {
 public:
  FrameBuilder(const SliceTask& task, const FrameOptions& options, Index draw, Runner& runner)
      : task_(task),
        options_(options),
        draw_(draw),
        runner_(runner),
        frame_{.chart = Chart(task.landscape, task.manifold, task.point)} {}

  Frame build() && {
    if (is_curved(task_.manifold) && !(task_.targets.names.empty() && task_.checkpoints.names.empty()))
      refuse("--to and --trajectory follow straight lines, which leave the manifold. Leave out --manifold");
    if (dimension() == 0) refuse("{} has no direction to move in here", task_.name);
    choose_directions();
    if (frame_.directions.size() == 2) {
      const Vector& x = frame_.directions[0].parameters;
      const Vector& y = frame_.directions[1].parameters;
      frame_.cosine = dot(x, y) / norm(x) / norm(y);
    }
    return std::move(frame_);
  }

 private:
  const Layout& layout() const { return task_.landscape->layout(); }
  Index dimension() const { return frame_.chart.landscape()->size(); }

  void choose_directions() {
    using enum DirectionKind;
    const bool has_own_axes =
        task_.is_formula && !is_curved(task_.manifold) && dimension() <= 2 && !options_.scaling.norm;
    frame_.kind = options_.kind.value_or(!task_.targets.names.empty() ? models
                                         : has_own_axes               ? axes
                                                                      : random);
    switch (frame_.kind) {
      case random:
        return add_random(rank(dimension()));
      case eigen:
        return add_eigenvectors();
      case pca:
        return add_principal_components();
      case axes:
        return add_coordinate_axes();
      case file:
        return add_read_directions();
      case models:
        return add_lines_to_targets();
    }
  }

  Index rank(Index available) const {
    if (options_.rank == 2 && available < 2) {
      refuse("--y needs a second direction, and {} has only one. Give --x alone",
             frame_.kind == DirectionKind::file ? task_.directions_name : task_.name);
    }
    return options_.rank.value_or(std::min<Index>(2, available));
  }

  const AxisRequest& next_request() const { return options_.axes.at(frame_.directions.size()); }
  Axis between(double low, double high) const { return {low, high, next_request().axis.count}; }
  Axis around(const Doubles& positions) const { return axis_around(positions, next_request().axis.count); }

  // The `usual` axis serves unless a range was asked for.
  void add(Direction direction, const Axis& usual) {
    const Axis& axis = next_request().has_range ? next_request().axis : usual;
    (frame_.directions.empty() ? frame_.grid.x : frame_.grid.y) = axis.coordinates();
    frame_.directions.push_back(std::move(direction));
  }
  void add(Direction direction) { add(std::move(direction), next_request().axis); }

  // Returns the scaled direction's part along the manifold, in the chart's coordinates. `seed` is its origin,
  // if it was drawn.
  Direction scaled(Direction direction, std::optional<DirectionSeed> seed = {}) {
    const auto& [norm, holds_biases] = options_.scaling;
    if (holds_biases) hold_biases(direction.parameters, layout());
    if (norm.value_or(Norm::none) != Norm::none) {
      const std::vector<Doubles> factors = normalise(direction.parameters, layout(), task_.point, *norm);
      if (frame_.directions.empty()) {
        frame_.filters = count_filters(direction.parameters, layout(), !holds_biases,
                                       *norm == Norm::filter ? factors : std::vector<Doubles>());
      }
      if (seed && !factors.empty() && !is_curved(task_.manifold))
        direction.seed.emplace(*seed).factors = factors;
    }
    direction.parameters = frame_.chart.coordinates(direction.parameters);
    return direction;
  }

  // Adds directions until there are `rank`.
  void add_random(Index rank) {
    const Space space = task_.point.space();
    const std::uint64_t seed = options_.eigen.seed;
    std::vector<Vector> unscaled;
    for (Index axis = std::ssize(frame_.directions); axis < rank; ++axis) {
      Direction direction = scaled({random_direction(layout(), space, seed, axis, draw_)},
                                   DirectionSeed{seed, axis, draw_, space.precision, layout()});
      if (norm(direction.parameters) == 0) {
        refuse(
            "Nothing would move: every parameter of {} is zero, or is held by --ignore biasbn. Use --norm "
            "dfilter or --ignore none",
            task_.name);
      }
      options_.scaling.norm ? add(std::move(direction)) : unscaled.push_back(std::move(direction.parameters));
    }
    // A formula has no filters, and in few dimensions random directions are far from orthogonal.
    if (unscaled.empty()) return;
    for (Vector& direction : orthonormalised(std::move(unscaled))) add({std::move(direction)});
  }

  void add_coordinate_axes() {
    if (!task_.is_formula || is_curved(task_.manifold))
      refuse("--directions axes is for a formula in Euclidean space. Use random or eigen");
    for (Index k = 0; k < rank(dimension()); ++k) add({axis_vector(task_.point.space(), k)});
  }

  void add_read_directions() {
    std::vector<Direction> directions = task_.read_directions();
    directions.resize(rank(std::ssize(directions)));
    for (Direction& direction : directions) {
      if (!task_.stores_statistics) direction.state.clear();
      // A seed describes the direction only as it was read.
      if (options_.scaling.holds_biases || options_.scaling.norm.value_or(Norm::none) != Norm::none ||
          is_curved(task_.manifold))
        direction.seed.reset();
      add(scaled(std::move(direction)));
    }
  }

  Indices eigenvector_ranks() const {
    Indices ranks = options_.eigenvectors;
    if (options_.rank == 2 && ranks.size() < 2)
      refuse("--y needs a second direction. Give two --eigenvectors");
    ranks.resize(rank(std::min(std::ssize(ranks), dimension())));
    const auto place = [&](Index rank) { return rank > 0 ? rank - 1 : dimension() + rank; };
    for (const Index rank : ranks) {
      if (place(rank) < 0 || place(rank) >= dimension()) {
        refuse(
            "--eigenvectors {}: the Hessian has {} eigenvalues. Count 1, 2, ... from the top, or -1, -2, ... "
            "from the bottom",
            rank, dimension());
      }
    }
    if (ranks.size() == 2 && place(ranks[0]) == place(ranks[1]))
      refuse("--eigenvectors {},{} names one eigenvector twice. Choose two", ranks[0], ranks[1]);
    return ranks;
  }

  void add_eigenvectors() {
    const Landscape& landscape = *frame_.chart.landscape();
    EigenAxes axes =
        eigen_axes(landscape, frame_.chart.origin(), eigenvector_ranks(), options_.eigen, runner_);
    const double change = std::max(std::abs(task_.loss()) / 2, 2 * options_.rise);
    const Reaches reaches = fit_reaches(landscape, frame_.chart.origin(), axes, change);
    frame_.shows_negative_curvature = reaches.shows_negative_curvature;
    for (std::size_t k = 0; k < axes.directions.size(); ++k)
      add({std::move(axes.directions[k])}, between(-reaches.lengths[k], reaches.lengths[k]));
    frame_.eigen = std::move(axes);
  }

  Vector moving_part_of_checkpoint(Index number) const {
    const std::string& name = task_.checkpoints.names[number];
    // In float32, rounding would hide whether a path lies in a plane.
    Vector point = task_.checkpoints.load(name).point.in(Precision::float64);
    if (!all_finite(point)) refuse("{} holds infinity or NaN. Leave it out of --trajectory", name);
    if (options_.scaling.holds_biases) hold_biases(point, layout());
    return point;
  }

  void add_principal_components() {
    const Trajectory path{std::ssize(task_.checkpoints.names),
                          [&](Index i) { return moving_part_of_checkpoint(i); }};
    const auto point_bytes = static_cast<Index>(task_.point.space().in(Precision::float64).bytes());
    const Loan held(point_bytes, path.size / 4, unlent_memory() / 2);
    PrincipalAxes axes =
        principal_axes(path, {.rank = rank(2), .memory = (1 + held.count()) * point_bytes}, runner_);
    if (axes.explained.front() == 0)
      refuse("--directions pca needs a --trajectory of checkpoints that differ");
    if (axes.explained.back() == 0)
      refuse("The {} checkpoints of --trajectory lie on one line. Give more of them, or --x alone",
             path.size);
    std::vector<Doubles> positions(axes.directions.size());
    for (Index i = 0; i < path.size; ++i) {
      const Vector offset = moved(path.point(i), -1, task_.point);
      for (std::size_t k = 0; k < positions.size(); ++k)
        positions[k].push_back(dot(offset, axes.directions[k]));
    }
    for (std::size_t k = 0; k < positions.size(); ++k)
      add({std::move(axes.directions[k])}, around(positions[k]));
    frame_.explained = axes.explained;
  }

  Direction towards(const std::string& name, Doubles coordinates) {
    const OtherModel other = task_.targets.load(name);
    // The right angle between two directions needs float64.
    const bool spans_plane = task_.targets.names.size() == 2;
    Direction direction{
        moved(spans_plane ? other.point.in(Precision::float64) : other.point, -1, task_.point)};
    if (norm(direction.parameters) == 0 && !(task_.has_aligned_targets && coordinates.size() == 1))
      refuse("{} has the same parameters as {}. Give --to another model", name, task_.name);
    if (task_.stores_statistics)
      direction.state = moved(other.landscape->state(), -1, task_.landscape->state());
    frame_.models.push_back({name, std::move(coordinates), other.landscape->value(other.point).loss});
    return direction;
  }

  void add_lines_to_targets() {
    const std::vector<std::string>& names = task_.targets.names;
    const Index count = names.size() == 2 ? 2 : options_.rank.value_or(1);
    frame_.models.push_back({task_.name, Doubles(count), task_.loss()});
    Direction x = towards(names[0], count == 1 ? Doubles{1} : Doubles{1, 0});
    if (names.size() == 1) {
      add(std::move(x), between(-0.5, 1.5));
      return add_random(count);
    }
    // y is at a right angle to x and as long, so that the picture keeps distances.
    Direction y = towards(names[1], {});
    const double length = norm(x.parameters);
    const double along = dot(y.parameters, x.parameters) / length / length;
    add_scaled(y.parameters, -along, x.parameters);
    add_scaled(y.state, -along, x.state);
    const double across = norm(y.parameters) / length;
    if (across <= 1e-6 * std::abs(along)) {
      refuse("{} lies on the line from {} to {}, so the three span no plane. Give one --to", names[1],
             task_.name, names[0]);
    }
    scale(y.parameters, 1 / across);
    scale(y.state, 1 / across);
    frame_.models.back().coordinates = {along, across};
    add(std::move(x), around({1, along}));
    add(std::move(y), around({across}));
  }

  const SliceTask& task_;
  const FrameOptions& options_;
  Index draw_;
  Runner& runner_;
  Frame frame_;
};

}  // namespace

Frame choose_frame(const SliceTask& task, const FrameOptions& options, Index draw, Runner& runner) {
  return FrameBuilder(task, options, draw, runner).build();
}

}  // namespace lossland
