#pragma once

#include "analysis/needs.hpp"
#include "analysis/slices/frame.hpp"
#include "analysis/slices/trajectory.hpp"

namespace lossland {

inline constexpr Index kMaxSlicePoints = 4'000'000;

// Refuses more points than that in all the repeats together.
void require_points_within_limit(Index points, Index repeats);

struct Slice {
  // The frame and the surface are those of the first draw.
  Frame frame;
  Surface surface;
  // The losses of each draw that is finished.
  std::vector<Doubles> draws;
  // The plane's loss at each of the frame's models.
  std::vector<Value> model_values;
  // Where each checkpoint lies, and its own loss.
  std::vector<Projected> checkpoints;
  std::vector<Value> checkpoint_values;
  std::optional<CurvatureMap> curvature;
};

// The two long stages of a slice.
enum class SliceWork { points, hessians };

struct SliceOptions {
  FrameOptions frame;
  // The number of lines or planes to draw. More than one needs DirectionKind::random.
  Index repeats = 1;
  // Whether to find the Hessian's extreme eigenvalues at every point.
  bool maps_curvature = false;
  // As for points_per_unit().
  bool shared_out = false;

  // It is called between rounds.
  std::function<void(const Slice& so_far)> after_round = [](const Slice&) {};
  // It is called with nothing `done` as a stage begins, and then on any thread as items are computed.
  std::function<void(SliceWork work, Index done, Index left)> progress = [](SliceWork, Index, Index) {};
};

struct PlacedPoint {
  Vector point;
  // The stored statistics there, and the argument of SliceTask::repair.
  State state;
  Doubles shares;
};
// The losses at place(0), ..., place(count - 1), one point at a time.
Scores score_points(const SliceTask& task, Index count, const std::function<PlacedPoint(Index)>& place);

// The loss on a line or plane through the task's point.
Slice take_slice(const SliceTask& task, const SliceOptions& options, Runner& runner);

Needs slice_needs(const SliceTask& task, const SliceOptions& options);

}  // namespace lossland
