#include "tools/commands/slices/slice_loss.hpp"

#include <algorithm>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

bool moves_state(const Frame& frame) {
  return std::ranges::any_of(frame.directions,
                             [](const Direction& direction) { return !direction.state.empty(); });
}

Vector point_at(const Frame& frame, ConstSpan coordinates) {
  Vector z = frame.chart.origin();
  for (std::size_t k = 0; k < coordinates.size(); ++k)
    add_scaled(z, coordinates[k], frame.directions[k].parameters);
  return frame.chart.point(std::move(z));
}

State stored_state_at(const Problem& problem, const Frame& frame, ConstSpan coordinates) {
  State state = problem.landscape()->state();
  for (std::size_t k = 0; k < coordinates.size(); ++k) {
    if (!frame.directions[k].state.empty()) add_scaled(state, coordinates[k], frame.directions[k].state);
  }
  return state;
}

}  // namespace

SliceLoss::SliceLoss(const Context& context, const Frame& frame)
    : problem_(context.problem()), frame_(frame), train_(problem_.landscape()) {
  if (context.settings.has("test-data")) {
    const Problem test = problem_.on_test_data().value();
    const std::string mode = problem_.batch_norm_name();
    estimates_state_ = mode == "recompute" || mode == "batch";
    test_ = (estimates_state_ ? test.with_batch_norm(BatchNormMode::stored) : test).landscape();
    // One estimate then serves both scores.
    if (mode == "recompute") train_ = problem_.with_batch_norm(BatchNormMode::stored).landscape();
  }
  if (estimates_state_ || moves_state(frame)) return;
  train_plane_ = plane_of(train_);
  if (test_) test_plane_ = plane_of(test_);
}

Scores SliceLoss::scores(ConstSpan coordinates) const {
  if (train_plane_) {
    return {train_plane_->values(coordinates),
            test_plane_ ? test_plane_->values(coordinates) : std::vector<Value>()};
  }
  const std::size_t rank = frame_.directions.size();
  const std::size_t count = coordinates.size() / rank;
  Scores scores{std::vector<Value>(count), std::vector<Value>(test_ ? count : 0)};
  parallel_tasks(static_cast<Index>(count), [&](Index i) {
    const ConstSpan at = coordinates.subspan(i * rank, rank);
    const Vector point = point_at(frame_, at);
    const State state =
        estimates_state_ ? problem_.estimate_state(point) : stored_state_at(problem_, frame_, at);
    scores.train[i] = train_->with_state(state)->value(point);
    if (test_) scores.test[i] = test_->with_state(state)->value(point);
  });
  return scores;
}

std::unique_ptr<Plane> SliceLoss::plane_of(const LandscapePtr& landscape) const {
  std::vector<ConstSpan> directions;
  for (const Direction& direction : frame_.directions) directions.emplace_back(direction.parameters);
  const Chart chart = problem_.chart(landscape);
  return chart.landscape()->plane(chart.origin(), directions);
}

std::unique_ptr<SymmetricOperator> hessian_at(const Problem& problem, const Frame& frame,
                                              ConstSpan coordinates) {
  const LandscapePtr& landscape = problem.landscape();
  // The Riemannian Hessian is that of a chart centred on the point itself.
  const Chart chart(
      moves_state(frame) ? landscape->with_state(stored_state_at(problem, frame, coordinates)) : landscape,
      problem.manifold(), std::make_shared<const Vector>(point_at(frame, coordinates)));
  return chart.landscape()->curvature(chart.origin(), Matrix::hessian);
}

}  // namespace lossland
