#include "tools/commands/critical_points/verdict.hpp"

#include <algorithm>
#include <cmath>

#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr Index kPrintedSize = 10;
constexpr std::size_t kPrintedPoints = 30;

std::string headline(const Classification& result) {
  switch (result.verdict) {
    case Verdict::minimum:
      return "The gradient vanishes and the loss curves up in every direction.";
    case Verdict::maximum:
      return "The gradient vanishes and the loss curves down in every direction.";
    case Verdict::saddle:
      return "The gradient vanishes, and the loss curves up in some directions and down in others.";
    case Verdict::inconclusive:
      return result.kink
                 ? "The gradient vanishes here but jumps or is undefined next to it, so the Hessian cannot "
                   "decide."
                 : "The gradient vanishes, but the Hessian cannot decide: an eigenvalue has no certain sign.";
    case Verdict::not_critical:
      break;
  }
  return fmt::format("The gradient has length {:.4g}, and no Newton step within {:g} max(1, |w|) removes it.",
                     result.gradient_norm, kCriticalRadius);
}

// For a point that is not critical.
std::string curvature_in_words(const Classification& result) {
  const Eigenpair &top = result.eigenpairs.top.front(), &bottom = result.eigenpairs.bottom.front();
  const int up = sign_of(top, result), down = sign_of(bottom, result);
  if (up > 0 && down < 0) {
    return fmt::format(
        "The loss curves up by as much as {:.4g} and down by as much as {:.4g}, so it is not convex here.",
        top.value, -bottom.value);
  }
  if (up > 0) {
    return fmt::format("The loss curves up by as much as {:.4g}; no downward curvature was found.",
                       top.value);
  }
  if (down < 0) {
    return fmt::format("The loss curves down by as much as {:.4g}; no upward curvature was found.",
                       -bottom.value);
  }
  return "No curvature was found.";
}

std::string descent_in_words(const Classification& result, const FreeProblem& problem) {
  if (!result.descent) {
    switch (result.verdict) {
      case Verdict::not_critical:
        return "No step along the gradient lowered the loss by more than rounding.\n";
      case Verdict::saddle:
        return "The decrease along the bottom eigenvector is too small to measure.\n";
      case Verdict::inconclusive:
        return "No descent was found along the directions that were probed, which does not prove a "
               "minimum.\n";
      default:
        return "";
    }
  }
  const Descent& descent = *result.descent;
  std::string along = result.verdict == Verdict::not_critical ? "against the gradient"
                      : result.verdict == Verdict::saddle     ? "along the bottom eigenvector"
                                                              : "along a probed direction";
  if (problem.parameters().size() <= kPrintedSize)
    along += " " + format_vector(problem.in_parameters(descent.direction));
  return fmt::format("A step of {:.3g} {} lowers the loss by {:.4g}{}.\n", descent.distance, along,
                     descent.decrease,
                     result.verdict == Verdict::inconclusive ? ", so this is not a minimum" : "");
}

std::string survey_table(const std::vector<SurveyPoint>& points) {
  const bool short_points = std::ssize(points.front().point) <= kPrintedSize / 2;
  std::vector<std::vector<std::string>> rows{{"verdict", "loss", "negative eigenvalues", "starts"}};
  if (short_points) rows.front().emplace_back("point");
  for (std::size_t i = 0; i < std::min(points.size(), kPrintedPoints); ++i) {
    const SurveyPoint& point = points[i];
    rows.push_back({std::string(verdict_name(point.verdict)), fmt::format("{:.6g}", point.loss),
                    point.inertia ? format_count(point.inertia->negative)
                                  : fmt::format("about {:.2g}%", 100 * point.negative_share),
                    format_count(point.found)});
    if (short_points) rows.back().push_back(format_vector(point.point));
  }
  const std::size_t hidden = points.size() + 1 - rows.size();
  return format_table(rows) + (hidden > 0 ? fmt::format("The report holds {} more.\n", hidden) : "");
}

}  // namespace

std::string explain(const Classification& result, const FreeProblem& problem) {
  std::string text = fmt::format("Verdict: {}\n{}\n", verdict_name(result.verdict), headline(result));
  if (result.verdict == Verdict::not_critical) text += curvature_in_words(result) + "\n";
  if (const auto& inertia = result.inertia; inertia && !result.kink) {
    text += fmt::format("Eigenvalues: {} positive, {} negative, {} zero (within {:.1e}).\n",
                        inertia->positive, inertia->negative, inertia->zero, result.eigenvalue_error);
  }
  if (result.miss_chance) {
    text += fmt::format("The chance that an eigenvalue of the other sign was missed is at most {:.1e}.\n",
                        *result.miss_chance);
  }
  return text + descent_in_words(result, problem);
}

std::string curvature_table(const Classification& result, const FreeProblem& problem) {
  const Vector& all = result.eigenpairs.all;
  if (all.empty() || problem.parameters().size() > kPrintedSize)
    return format_table(eigenvalue_rows(result.eigenpairs));
  std::vector<std::vector<std::string>> rows{{"eigenvalue", "eigenvector"}};
  for (Index i = std::ssize(all) - 1; i >= 0; --i) {
    const ConstSpan vector = result.eigenvectors.row(i);
    rows.push_back({fmt::format("{:.6g}", all[i]),
                    format_vector(problem.in_parameters({vector.begin(), vector.end()}))});
  }
  return format_table(rows);
}

std::string describe(const Refinement& refinement, double distance) {
  std::string text = fmt::format(
      "Refined in {} Newton-MR steps over a distance of {:.3g}: loss {:.6g} to {:.6g}, gradient norm {:.3g} "
      "to {:.3g}\n",
      refinement.steps(), distance, refinement.losses.front(), refinement.losses.back(),
      refinement.gradient_norms.front(), refinement.gradient_norms.back());
  if (std::ssize(refinement.point) <= kPrintedSize)
    text += "Point: " + format_vector(refinement.point) + "\n";
  switch (refinement.stop) {
    case RefineStop::flat_spot:
      return text + "This is a flat spot: the gradient's norm has a minimum here, but is not zero.\n";
    case RefineStop::stalled:
      return text + "No step lowers the gradient's norm any further, as happens at the kinks of ReLU.\n";
    case RefineStop::out_of_budget:
      return text + "No critical point was reached. Raise --refine-steps or --refine-products.\n";
    case RefineStop::critical:
      break;
  }
  return text;
}

std::string describe(const Survey& survey, Index starts) {
  const auto kind = [&](Verdict verdict) {
    return std::count_if(survey.critical.begin(), survey.critical.end(),
                         [&](const SurveyPoint& point) { return point.verdict == verdict; });
  };
  std::string text =
      fmt::format("Critical points from {} starts: {} (minima {}, saddles {}, maxima {}, inconclusive {})\n",
                  format_count(starts), survey.critical.size(), kind(Verdict::minimum), kind(Verdict::saddle),
                  kind(Verdict::maximum), kind(Verdict::inconclusive));
  if (!survey.critical.empty()) text += survey_table(survey.critical);
  for (const auto& [stop, words] :
       {std::pair{RefineStop::flat_spot, "ended at a flat spot of the gradient's norm"},
        {RefineStop::stalled, "stalled"},
        {RefineStop::out_of_budget, "ran out of --refine-steps or --refine-products"}}) {
    Index count = 0;
    for (const SurveyPoint& point : survey.others) count += point.stop == stop ? point.found : 0;
    if (count > 0) text += fmt::format("Starts that {}: {}\n", words, count);
  }
  if (survey.not_finite > 0) text += fmt::format("Starts that met infinity or NaN: {}\n", survey.not_finite);
  return text;
}

}  // namespace lossland
