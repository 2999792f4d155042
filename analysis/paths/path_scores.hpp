#pragma once

#include "analysis/paths/curve.hpp"
#include "analysis/slices/measures.hpp"
#include "analysis/slices/slice.hpp"

namespace lossland {

// As many as `slice --to` has between its two models.
inline constexpr Index kPathPoints = 21;

// The loss at evenly spaced places of a path, from t = 0 to 1.
struct PathScores : Scores {
  std::string name;
  Doubles t;

  // Of `train` or `test`. Nothing without test data, or if an end is not finite.
  std::optional<Barrier> barrier_of(const std::vector<Value>& values) const;
};

// Stored BatchNorm statistics move evenly to `end_state`, if one is given. The name is unique within a run.
PathScores score_curve(const SliceTask& task, const Curve& curve, Index points, std::string name,
                       Runner& runner, const State& end_state = {});
// Along the straight line from the task's point.
PathScores score_line(const SliceTask& task, const OtherModel& end, Index points, std::string name,
                      Runner& runner);

// Each point is a vector, and takes `repair_bytes` more if it is repaired.
Needs path_needs(const Landscape& landscape, double repair_bytes = 0);

}  // namespace lossland
