#include "analysis/critical_points/refine.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "analysis/solvers/minres.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {
namespace {

// A gradient below this share of |H|, and a step below this length, are rounding.
constexpr double kNegligibleGradient = 1e-15;
constexpr double kNegligibleStep = 1e-15;
// MINRES stops at this share of the gradient, or at less as the gradient vanishes.
constexpr double kForcing = 1e-2;
constexpr Index kMaxSolveProducts = 1000;
constexpr int kMaxHalvings = 40;
// The share of the predicted decrease that a step must deliver.
constexpr double kSufficient = 1e-4;
// Less progress than this share of |g| in so many steps is none.
constexpr double kStagnation = 1e-3;
constexpr Index kPatience = 10;
// |Hg| / (|H| |g|) at a flat spot.
constexpr double kFlat = 1e-2;

struct Position {
  Chart chart;
  Vector gradient;
  double loss = 0;
  double gradient_norm = 0;
};

Position position_at(const LandscapePtr& landscape, const ManifoldPtr& manifold, const Vector& point) {
  Position position{Chart(landscape, manifold, point)};
  position.loss = position.chart.landscape()->gradient(position.chart.origin(), position.gradient).loss;
  position.gradient_norm = norm(position.gradient);
  return position;
}

class Refiner {
 public:
  Refiner(const LandscapePtr& landscape, ManifoldPtr manifold, const Vector& start, Runner& runner)
      : landscape_(landscape->in_precision(Precision::float64)),
        manifold_(std::move(manifold)),
        runner_(runner),
        here_(position_at(landscape_, manifold_, start.in(Precision::float64))),
        result_{.point = start.in(Precision::float64)} {}

  Refinement refine(const RefineOptions& options) {
    if (!std::isfinite(here_.loss) || !std::isfinite(here_.gradient_norm)) {
      throw NotFinite("the loss or its gradient is infinite or NaN at the start. Choose another point");
    }
    std::optional<RefineStop> stop;
    record();
    while (!stop) {
      const Index products = std::min(options.max_products - result_.products - 1, kMaxSolveProducts);
      stop = result_.steps() < options.max_steps && products > 0 ? step(products, options)
                                                                 : RefineStop::out_of_budget;
    }
    result_.stop = *stop;
    return std::move(result_);
  }

 private:
  // The length of a network's weights says how far its features reach. A function's origin means nothing.
  double reach() const { return landscape_->samples() > 0 ? length_scale(here_.chart.origin()) : 1; }

  void record() {
    result_.losses.push_back(here_.loss);
    result_.gradient_norms.push_back(here_.gradient_norm);
  }

  NewtonStep solve(Index max_products) {
    const auto hessian = here_.chart.landscape()->curvature(here_.chart.origin(), Matrix::hessian);
    const Counted counted(*hessian, fmt::format("refining, |g| = {:.1e}", here_.gradient_norm), runner_);
    const double forcing =
        std::clamp(std::sqrt(here_.gradient_norm / result_.gradient_norms.front()), 1e-4, kForcing);
    NewtonStep step = newton_step(counted, here_.gradient,
                                  {forcing, std::min(max_products, 4 * hessian->size() + 20), radius_});
    result_.products += counted.products();
    return step;
  }

  // The step along -Hg, where |g| falls fastest, that minimises |g + Hs|.
  NewtonStep steepest_step() {
    const auto hessian = here_.chart.landscape()->curvature(here_.chart.origin(), Matrix::hessian);
    Vector step = *hessian * here_.gradient;
    const double slope = normalize(step);
    const Vector change = *hessian * step;
    result_.products += 2;
    const double gain = norm(change), length = std::min(slope / gain / gain, 1.0);
    scale(step, -length);
    return {.step = std::move(step), .residual = norm(moved(here_.gradient, -length, change))};
  }

  // Halves the step until the gradient's norm falls by enough. Returns whether it moved.
  bool move(const NewtonStep& newton) {
    const double length = norm(newton.step), predicted = here_.gradient_norm - newton.residual;
    for (int halvings = 0; halvings < kMaxHalvings; ++halvings) {
      const double share = std::ldexp(1, -halvings);
      if (share * length <= kNegligibleStep) break;
      Vector point = here_.chart.point(moved(here_.chart.origin(), share, newton.step));
      Position there = position_at(landscape_, manifold_, point);
      if (std::isfinite(there.loss) &&
          there.gradient_norm < here_.gradient_norm - kSufficient * share * predicted) {
        const bool as_predicted = here_.gradient_norm - there.gradient_norm > share * predicted / 4;
        // The bound keeps a run to infinity from overflowing.
        radius_ = std::min(std::max(reach(), travelled_),
                           halvings > 0 || !as_predicted ? share * length : std::max(radius_, 2 * length));
        travelled_ += share * length;
        here_ = std::move(there);
        result_.point = std::move(point);
        record();
        return true;
      }
    }
    return false;
  }

  bool stagnates() const {
    const Index steps = result_.steps();
    return steps >= kPatience &&
           here_.gradient_norm > (1 - kStagnation) * result_.gradient_norms[steps - kPatience];
  }

  std::optional<RefineStop> step(Index max_products, const RefineOptions& options) {
    if (here_.gradient_norm == 0) return RefineStop::critical;
    const NewtonStep newton = solve(max_products);
    if (here_.gradient_norm <= kNegligibleGradient * newton.norm) return RefineStop::critical;
    const bool flat = newton.gradient_gain <= kFlat * std::max(newton.norm, here_.gradient_norm);
    if (move(newton) && !stagnates()) return std::nullopt;
    // Near a flat spot the Newton step points where it gains almost nothing, though other directions still
    // gain.
    if (!flat && result_.steps() < options.max_steps && result_.products + 2 <= options.max_products &&
        move(steepest_step()) && (!stagnates() || ++idle_steepest_steps_ < kPatience))
      return std::nullopt;
    return flat ? RefineStop::flat_spot : RefineStop::stalled;
  }

  LandscapePtr landscape_;
  ManifoldPtr manifold_;
  Runner& runner_;
  Position here_;
  double radius_ = reach();
  double travelled_ = 0;
  Index idle_steepest_steps_ = 0;
  Refinement result_;
};

}  // namespace

std::string_view stop_name(RefineStop stop) {
  static constexpr std::array kNames{"critical", "flat-spot", "stalled", "out-of-budget"};
  return kNames.at(static_cast<std::size_t>(stop));
}

Refinement refine(const LandscapePtr& landscape, const ManifoldPtr& manifold, const Vector& start,
                  const RefineOptions& options, Runner& runner) {
  return Refiner(landscape, manifold, start, runner).refine(options);
}

Classification classify_refined(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                                Refinement& refinement, const ClassifyOptions& options, Runner& runner) {
  const Chart chart(landscape, manifold, refinement.point);
  Classification classification = classify(*chart.landscape(), chart.origin(), options, runner);
  if (classification.verdict != Verdict::not_critical) {
    refinement.stop = RefineStop::critical;
  } else if (refinement.stop == RefineStop::critical) {
    refinement.stop = RefineStop::stalled;
  }
  return classification;
}

Needs refine_needs(const Landscape& landscape, const ClassifyOptions& options) {
  const double point_and_trial = landscape.space().in(Precision::float64).bytes(2);
  Needs needs{.result = point_and_trial};
  needs.then(classify_needs(landscape, options, true));
  return needs;
}

}  // namespace lossland
