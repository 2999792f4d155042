#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"

namespace lossland {

struct Axis {
  double low = -1;
  double high = 1;
  Index count = 51;

  // Evenly spaced, ends included. One that is 0 or 1 but for rounding is exactly that.
  Doubles coordinates() const;
};

// An axis that shows 0 and the given positions with a margin, and has a point at 0.
Axis axis_around(ConstSpan positions, Index count);

// Point iy * x.size() + ix lies at (x[ix], y[iy]).
struct Grid {
  Doubles x;
  // Empty for a line.
  Doubles y;

  Index rank() const { return y.empty() ? 1 : 2; }
  Index columns() const { return std::ssize(x); }
  Index rows() const { return y.empty() ? 1 : std::ssize(y); }
  Index size() const { return rows() * columns(); }
  // rank() numbers for each of the given points.
  Doubles coordinates(std::span<const Index> points) const;
};

// The places on an axis in groups: the ends and the place nearest 0, then the middles of the gaps, and so on.
std::vector<Indices> refinements(ConstSpan axis);
// The points of a grid in groups. The first few groups together always form a whole, coarser grid.
std::vector<Indices> coarse_to_fine(const Grid& grid);

// One value per point.
struct Scores {
  std::vector<Value> train;
  // Empty without test data.
  std::vector<Value> test;
};
// Scores points given by their coordinates, as Plane::values does. May be called concurrently.
using Scorer = std::function<Scores(ConstSpan coordinates)>;

// Scores as the result of a unit of work, and back.
Doubles pack(const Scores& scores);
Scores unpack_scores(ConstSpan packed);

struct Surface : Scores {
  // 0 where a point has not been reached; its loss is then NaN.
  std::vector<std::uint8_t> computed;
};

Doubles losses(const std::vector<Value>& values);

struct GridOptions {
  // Goes before the names of the rounds, so it is unique within a run.
  std::string name = "slice";
  Index points_per_unit = 64;
  // After each round but the last.
  std::function<void(const Surface& so_far)> after_round;
  // After each unit that is computed rather than recalled, on any thread: its points, and those after it.
  std::function<void(Index points, Index left)> after_unit;
};

// As many points as take a few seconds, judged from sizes alone so that a resumed run has the same units.
// Workers that wait for each other after every round get units of a few hundredths of a second.
Index points_per_unit(const Landscape& landscape, bool shared_out = false);

// Scores every point, coarse to fine. Overflow stays in the result as infinity or NaN.
Surface evaluate_grid(const Scorer& scorer, const Grid& grid, const GridOptions& options, Runner& runner);
Surface evaluate_grid(const Plane& plane, const Grid& grid, const GridOptions& options, Runner& runner);

}  // namespace lossland
