#include "analysis/critical_points/survey.hpp"

#include <algorithm>

#include "analysis/spectra/density.hpp"
#include "landscapes/wrappers/chart.hpp"

namespace lossland {
namespace {

// This distance is wider than the critical radius, since degenerate points are located less well.
constexpr double kSamePoint = 1e-4;

// The numbers of a unit's record, which also holds the point. It is empty if the start was not finite.
enum Field {
  kVerdict,
  kStop,
  kLoss,
  kGradient,
  kTop,
  kBottom,
  kPositive,
  kNegative,
  kZero,
  kShare,
  kProducts,
  kFields
};

Record explore(const LandscapePtr& landscape, const ManifoldPtr& manifold, const Vector& start,
               const SurveyOptions& options, Runner& runner) {
  Refinement refinement = refine(landscape, manifold, start, options.refine, runner);
  const Classification found = classify_refined(landscape, manifold, refinement, options.classify, runner);
  const Inertia inertia = found.inertia.value_or(Inertia{});
  Doubles unit(kFields);
  unit[kVerdict] = static_cast<int>(found.verdict);
  unit[kStop] = static_cast<int>(refinement.stop);
  unit[kLoss] = found.loss;
  unit[kGradient] = found.gradient_norm;
  unit[kTop] = found.eigenpairs.top.front().value;
  unit[kBottom] = found.eigenpairs.bottom.front().value;
  unit[kPositive] = static_cast<double>(inertia.positive);
  unit[kNegative] = static_cast<double>(inertia.negative);
  unit[kZero] = static_cast<double>(inertia.zero);
  unit[kProducts] = static_cast<double>(refinement.products + found.products);
  if (found.inertia) {
    unit[kShare] = unit[kNegative] / static_cast<double>(found.eigenpairs.all.size());
  } else if (found.verdict != Verdict::minimum) {
    const Chart chart(landscape, manifold, refinement.point);
    const Density density = estimate_density(
        *chart.landscape()->curvature(chart.origin(), Matrix::hessian),
        {.probes = 4, .memory = options.classify.memory, .seed = options.classify.seed}, runner);
    // The density's margin can hide an eigenvalue that is known to be negative.
    const double known = sign_of(found.eigenpairs.bottom.front(), found) < 0 ? 1 : 0;
    unit[kShare] = std::max(density.negative_share.value, known / static_cast<double>(chart.origin().size()));
    unit[kProducts] += static_cast<double>(density.products);
  }
  return {unit, {refinement.point}};
}

SurveyPoint point_of(const Doubles& unit, Vector point) {
  const auto whole = [&](Field field) { return static_cast<Index>(unit[field]); };
  const Inertia inertia{whole(kPositive), whole(kNegative), whole(kZero)};
  const bool counted = inertia.positive + inertia.negative + inertia.zero > 0;
  return {.point = std::move(point),
          .verdict = static_cast<Verdict>(whole(kVerdict)),
          .stop = static_cast<RefineStop>(whole(kStop)),
          .loss = unit[kLoss],
          .gradient_norm = unit[kGradient],
          .top = unit[kTop],
          .bottom = unit[kBottom],
          .inertia = counted ? std::optional(inertia) : std::nullopt,
          .negative_share = unit[kShare]};
}

bool coincide(const ManifoldPtr& manifold, const SurveyPoint& a, const SurveyPoint& b) {
  if (a.verdict != b.verdict) return false;
  Vector difference = moved(b.point, -1, a.point);
  // Two frames of one subspace differ only in directions that are not tangent to the Grassmannian.
  if (is_curved(manifold) && !manifold->equivalent(a.point.to_doubles()).empty())
    project(manifold, a.point, difference);
  return norm(difference) <= kSamePoint;
}

}  // namespace

Survey survey_critical_points(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                              const SurveyOptions& options, Runner& runner) {
  const LandscapePtr exact = landscape->in_precision(Precision::float64);
  const auto compute = [&](Index number) {
    try {
      return explore(exact, manifold, options.start(number), options, runner);
    } catch (const NotFinite&) {
      return Record();
    }
  };
  // A large network fills the cores and the memory by itself.
  const Index side_by_side = landscape->size() > kExactSize && landscape->samples() > 0 ? 1 : 0;

  Survey survey;
  for (const Record& record : runner.run({"survey", options.starts, compute, side_by_side})) {
    const Doubles& unit = record.numbers;
    if (unit.empty()) {
      ++survey.not_finite;
      continue;
    }
    survey.products += static_cast<Index>(unit[kProducts]);
    SurveyPoint point = point_of(unit, record.vector(0, landscape->backend()));
    auto& known = point.verdict == Verdict::not_critical ? survey.others : survey.critical;
    const auto same = std::find_if(known.begin(), known.end(), [&](const SurveyPoint& other) {
      return coincide(manifold, other, point);
    });
    if (same == known.end()) {
      known.push_back(std::move(point));
    } else {
      ++same->found;
    }
  }
  for (auto* points : {&survey.critical, &survey.others}) {
    std::stable_sort(points->begin(), points->end(),
                     [](const auto& a, const auto& b) { return a.loss < b.loss; });
  }
  return survey;
}

Needs survey_needs(const Landscape& landscape, const SurveyOptions& options) {
  const Needs one = refine_needs(landscape, options.classify);
  const double end_of_a_start =
      landscape.space().in(Precision::float64).bytes() + int{kFields} * kBytesPerGridPoint;
  Needs needs{.task = one.least() + one.ample_solver - one.solver,
              .result = static_cast<double>(options.starts) * end_of_a_start};
  needs.calls(one, needs.result);
  needs.suggests("a smaller --survey", needs.result);
  return needs;
}

}  // namespace lossland
