#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/slices/curvature.hpp"
#include "analysis/slices/directions.hpp"
#include "landscapes/wrappers/chart.hpp"

// The choice of a slice's line or plane.
namespace lossland {

struct Direction {
  Vector parameters;
  // How BatchNorm's statistics move along it. It is empty if they stay.
  State state;
  // It is set for a random direction that can be drawn again from it.
  std::optional<DirectionSeed> seed;
};

// Other weights of the same model, with the landscape that has their statistics and fixed tensors.
struct OtherModel {
  LandscapePtr landscape;
  Vector point;
};

// Models that need not fit in memory together. `load` may be called concurrently, and more than once.
struct OtherModels {
  std::vector<std::string> names;
  std::function<OtherModel(const std::string& name)> load;
  // What loading one takes.
  double bytes = 0;
};

// What is sliced.
struct SliceTask {
  // The model's name, for messages.
  std::string name;
  LandscapePtr landscape;
  ManifoldPtr manifold;
  Vector point;
  // The loss at the point, which the caller may know already.
  std::function<double()> loss;
  bool is_formula = false;
  // Whether the landscape uses stored BatchNorm statistics, which then move from one model to another.
  bool stores_statistics = false;
  // The passes over the data for one point. There are several if it estimates statistics of its own.
  double passes_per_point = 1;

  // The loss on test data, if that is wanted too.
  LandscapePtr test;
  // If set, the test loss uses these statistics of the training data at each point.
  std::function<State(const Vector& point)> estimate_state;
  // If set, this takes the place of `landscape` and uses the same estimate, which saves making it twice.
  LandscapePtr with_estimated_state;

  // If set, it gives the point that is scored in place of each one. `shares` add up to 1, and say how much of
  // the task's point and of each target there is in it.
  std::function<Vector(const Vector& point, ConstSpan shares)> repair;

  // Aligning may make a target the same as the task's point, which is then a finding and no mistake.
  bool has_aligned_targets = false;
  // The slice passes through the targets, and the checkpoints are projected onto it.
  OtherModels targets;
  OtherModels checkpoints;
  // The directions of DirectionKind::file, and the name of their source.
  std::function<std::vector<Direction>()> read_directions;
  std::string directions_name;
};

enum class DirectionKind { random, eigen, pca, axes, file, models };

// What is done to a direction that is drawn or read.
struct DirectionScaling {
  // Without a norm, random directions are made orthonormal.
  std::optional<Norm> norm;
  bool holds_biases = false;
};
// The method of Li et al. 2018, which suits random directions in a network.
inline constexpr DirectionScaling kFilterNormalised{Norm::filter, true};

struct AxisRequest {
  Axis axis;
  // Otherwise only the count is used, and the range follows from the directions.
  bool has_range = false;
};

struct FrameOptions {
  // By default: models if the task has targets, axes for a formula of one or two variables, else random.
  std::optional<DirectionKind> kind;
  // 1 for a line and 2 for a plane. By default it is a plane wherever there is a second direction.
  std::optional<Index> rank;
  std::array<AxisRequest, 2> axes;
  DirectionScaling scaling;
  // These count as in eigen_axes().
  Indices eigenvectors{1, -1};
  // The rise in loss at which a basin's width is measured. Axes along eigenvectors reach beyond it.
  double rise = 0.1;
  // For every search of eigenvalues. Its seed also draws the random directions.
  EigenOptions eigen;
};

// A model that the plane passes through.
struct Landmark {
  std::string name;
  Doubles coordinates;
  // The loss of the model itself, whose fixed tensors may differ from the plane's.
  double own_loss = 0;
};

struct Frame {
  DirectionKind kind = DirectionKind::random;
  Chart chart;
  // They are in the chart's coordinates.
  std::vector<Direction> directions;
  Grid grid;
  // The cosine of the angle between the directions of a plane.
  std::optional<double> cosine;
  // The filters of the first direction, if it was normalised.
  std::optional<FilterCount> filters;

  // With kind eigen. The vectors have moved to `directions`.
  std::optional<EigenAxes> eigen;
  bool shows_negative_curvature = true;
  // With kind pca: each direction's share of the variance.
  Doubles explained;
  // With kind models: the model itself, then each target.
  std::vector<Landmark> models;
};

// `draw` numbers the random planes of a slice that is repeated.
Frame choose_frame(const SliceTask& task, const FrameOptions& options, Index draw, Runner& runner);

}  // namespace lossland
