#include "analysis/paths/path_scores.hpp"

namespace lossland {

std::optional<Barrier> PathScores::barrier_of(const std::vector<Value>& values) const {
  if (values.empty()) return std::nullopt;
  return barrier({t}, losses(values), values.front().loss, values.back().loss);
}

PathScores score_curve(const SliceTask& task, const Curve& curve, Index points, std::string name,
                       Runner& runner, const State& end_state) {
  const Grid grid{Axis{0, 1, points}.coordinates()};
  const Scorer scorer = [&](ConstSpan places) {
    return score_points(task, std::ssize(places), [&](Index i) {
      const double t = places[i];
      PlacedPoint placed{curve.at(t), task.landscape->state(), {1 - t, t}};
      for (std::size_t k = 0; k < end_state.size(); ++k)
        placed.state[k] = (1 - t) * placed.state[k] + t * end_state[k];
      return placed;
    });
  };
  constexpr Index kFormulaPointsPerUnit = 64;
  const GridOptions options{name + " path", task.landscape->samples() > 0 ? 1 : kFormulaPointsPerUnit};
  return {evaluate_grid(scorer, grid, options, runner), std::move(name), grid.x};
}

PathScores score_line(const SliceTask& task, const OtherModel& end, Index points, std::string name,
                      Runner& runner) {
  return score_curve(task, {.points = {task.point, end.point}}, points, std::move(name), runner,
                     end.landscape->state());
}

Needs path_needs(const Landscape& landscape, double repair_bytes) {
  Needs needs{.vectors = landscape.space().bytes() + repair_bytes};
  needs.runs(landscape, {Work::Kind::value});
  needs.task = needs.least();
  needs.vectors += shuffling_bytes(landscape);
  return needs;
}

}  // namespace lossland
