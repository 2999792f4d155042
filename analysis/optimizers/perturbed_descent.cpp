#include <algorithm>
#include <cmath>

#include "analysis/critical_points/classify.hpp"
#include "analysis/critical_points/descent.hpp"
#include "analysis/optimizers/curvature_range.hpp"
#include "analysis/optimizers/methods.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {
namespace {

// Sun, Flammarion and Fazel 2019, algorithm 1. The paper's constants come from global bounds that nobody
// knows; here they come from the Hessian's norm L and lowest eigenvalue, and from R = max(1, |x|).
class PerturbedDescent : public Optimizer {
 public:
  PerturbedDescent(const OptimizerSettings& settings, const OptimizerContext& context)
      : Optimizer(settings, context) {
    numbers_.resize(kNumbers);
    vectors_.resize(kVectors);
  }

  void conclude(double loss, Vector& point) override {
    if (is_waiting() && !has_escaped(loss)) point = vectors_[kAnchor];
  }

 private:
  static constexpr Index kStepsBetweenMeasurements = 25;
  // Places in vectors_. The anchor is the point before a perturbation whose outcome is still open.
  enum : Index { kAnchor, kLastPoint, kLastGradient, kVectors };
  // Places in numbers_.
  enum : Index { kNorm, kLowest, kDeadline, kLossToBeat, kNumbers };

  double& number(Index place) { return numbers_[place]; }
  double number(Index place) const { return numbers_[place]; }
  bool is_waiting() const { return !vectors_[kAnchor].empty(); }
  bool has_escaped(double loss) const { return loss < number(kLossToBeat); }

  void measure(const LandscapePtr& landscape, const Vector& point) {
    const CurvatureRange range = curvature_range(landscape, manifold(), point);
    number(kNorm) = range.norm();
    number(kLowest) = range.lowest;
  }

  // The stronger the negative curvature, the sooner a gradient is small. Without any, it must be small
  // enough that the point returned passes for critical.
  double threshold(const Iterate& here, const Vector& point) const {
    if (settings().threshold) return *settings().threshold;
    const double negative = number(kLowest) < 0 ? number(kLowest) / number(kNorm) : 0;
    const double least = here.landscape->precision() == Precision::float32 ? 1e-6 : 1e-10;
    return number(kNorm) * length_scale(point) * std::clamp(negative * negative, least, 1e-4);
  }

  double step_length(double rate) const {
    return settings().lr || number(kNorm) == 0 ? rate : rate / number(kNorm);
  }

  // Between measurements, the change of the gradient over a step bounds L from below.
  void watch_curvature(const Iterate& here, const Vector& point) {
    if (!vectors_[kLastPoint].empty()) {
      const double distance = norm(moved(point, -1, vectors_[kLastPoint]));
      project(manifold(), point, vectors_[kLastGradient]);
      const double change = norm(moved(here.gradient, -1, vectors_[kLastGradient]));
      if (!is_negligible(distance / 10, point, here.landscape->precision()))
        number(kNorm) = std::max(number(kNorm), change / distance);
    }
    vectors_[kLastPoint] = point;
    vectors_[kLastGradient] = here.gradient;
  }

  void perturb(const Iterate& here, double rate, Vector& point) {
    const bool single = here.landscape->precision() == Precision::float32;
    const double radius = settings().radius.value_or((single ? 1e-2 : 1e-3) * length_scale(point));
    const auto dimension = static_cast<double>(manifold() ? manifold()->dimension() : point.size());
    Vector tangent =
        point.space().random({context().seed, "perturbation", static_cast<std::uint64_t>(steps())});
    Random random(context().seed, "perturbation", steps());
    random.seek(round_up(point.size(), 2));
    project(manifold(), point, tangent);
    scale(tangent, radius * std::pow(random.uniform(), 1 / dimension) / norm(tangent));
    vectors_[kAnchor] = point;
    follow_geodesic(manifold(), point, tangent);

    // At a degenerate saddle the Hessian is 0, and curvature begins only beside it.
    const double big = std::max(number(kNorm), curvature_range(here.landscape, manifold(), point).norm());
    number(kNorm) = big;
    const double rounding = (single ? 1e-6 : 1e-14) * std::abs(here.loss);
    number(kLossToBeat) = here.loss - settings().decrease.value_or(1e-2 * big * radius * radius + rounding);

    // The perturbation's part along the escape direction is above 1e-6 radius / sqrt(dimension) but for a
    // chance of about 1e-6, and grows by 1 + step |lowest| at each step. Without such a direction, it gets
    // the time to shrink as much.
    const double escape =
        number(kLowest) < -1e-4 * big ? -number(kLowest) : std::max(number(kLowest), big / 10);
    const double wait = std::log(1e6 * std::sqrt(dimension)) / std::log1p(step_length(rate) * escape);
    number(kDeadline) = steps() + settings().wait.value_or(big > 0 ? std::ceil(wait) + 1 : 1);
  }

  // Descent needs hundreds of steps or more to amplify a kick along weak negative curvature, so walk along
  // the eigenvector instead. Not where the user has set the paper's constants.
  bool leave_weak_saddle(const Iterate& here, Vector& point) const {
    const bool is_weak = number(kLowest) < 0 && -number(kLowest) < number(kNorm) / 20;
    if (!is_weak || settings().radius || settings().wait || settings().decrease) return false;
    const Chart chart(here.landscape, manifold(), point);
    const Landscape& landscape = *chart.landscape();
    Runner silent;
    const EigenOptions options{
        .top = 0, .bottom = 1, .tolerance = default_eigen_tolerance(landscape.precision())};
    const Eigenpairs ends =
        extreme_eigenpairs(*landscape.curvature(chart.origin(), Matrix::hessian), options, silent);
    if (ends.bottom.empty()) return false;
    const Surroundings surroundings{norm(here.gradient), number(kNorm), length_scale(point)};
    const auto descent =
        descend_either_way(landscape, chart.origin(), ends.bottom.front().vector, surroundings);
    if (descent) point = chart.point(moved(chart.origin(), descent->distance, descent->direction));
    return descent.has_value();
  }

  Move advance(const Iterate& here, double rate, Vector& point) override {
    if (is_waiting() && steps() >= number(kDeadline)) {
      if (!has_escaped(here.loss)) {
        conclude(here.loss, point);
        return Move::finished;
      }
      vectors_[kAnchor] = {};
    }
    const double slope = norm(here.gradient);
    const auto is_stuck = [&] { return !is_waiting() && slope <= threshold(here, point); };
    if (steps() % kStepsBetweenMeasurements == 0 || is_stuck()) measure(here.landscape, point);
    watch_curvature(here, point);
    if (is_stuck()) {
      if (!leave_weak_saddle(here, point)) perturb(here, rate, point);
      return Move::perturbed;
    }
    // The cap stands for the paper's injectivity radius.
    const Vector tangent = scaled(-std::min(step_length(rate), length_scale(point) / slope), here.gradient);
    follow_geodesic(manifold(), point, tangent);
    return Move::stepped;
  }
};

}  // namespace

std::unique_ptr<Optimizer> make_perturbed_descent(const OptimizerSettings& settings,
                                                  const OptimizerContext& context) {
  return std::make_unique<PerturbedDescent>(settings, context);
}

OptimizerMemory perturbed_descent_memory(const Landscape& landscape, const Space& space) {
  const EigenOptions ends{.top = 1, .bottom = 1, .tolerance = default_eigen_tolerance(landscape.precision())};
  const double search = std::max<double>(kRangeMemory, eigen_memory(landscape.space(), ends).least);
  const double anchor_last_point_and_gradient = space.bytes(3), step_and_trial = space.bytes(2);
  OptimizerMemory memory{anchor_last_point_and_gradient, {.vectors = step_and_trial + search}};
  memory.step.runs(landscape, {Work::Kind::curvature});
  return memory;
}

}  // namespace lossland
