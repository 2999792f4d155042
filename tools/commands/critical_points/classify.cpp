#include "analysis/critical_points/classify.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/critical_points/survey.hpp"
#include "io/figures/describe/story.hpp"
#include "io/names.hpp"
#include "landscapes/core/random.hpp"
#include "tools/commands/command.hpp"
#include "tools/commands/critical_points/verdict.hpp"
#include "tools/commands/spectra/curvature.hpp"
#include "tools/problem/checkpoints.hpp"

namespace lossland {
namespace {

ClassifyOptions classify_options(const Context& context) {
  return {.top = context.settings.integer("top"),
          .bottom = context.settings.integer("bottom"),
          .tolerance = context.settings.optional_number("tolerance"),
          .max_products = context.settings.integer("max-products"),
          .memory = context.plan.solver,
          .seed = context.problem().origin().seed,
          .solver = context.settings.choice<EigenSolver>("solver"),
          .before_critical_test = [refusal = context.plan.no_critical_test] {
            if (!refusal.empty()) throw InputError(refusal);
          }};
}

RefineOptions refine_options(const Settings& settings) {
  return {settings.integer("refine-steps"), settings.integer("refine-products")};
}

void set_counts(Report& report, const std::optional<Inertia>& inertia) {
  if (inertia)
    report.set("positive", inertia->positive).set("negative", inertia->negative).set("zero", inertia->zero);
}

Array eigenvector_rows(const DenseMatrix& vectors, const FreeProblem& problem) {
  std::vector<Vector> rows;
  const Space space = problem.landscape().space().in(Precision::float64);
  for (Index i = 0; i < vectors.rows(); ++i)
    rows.push_back(problem.in_parameters(space.upload(vectors.row(i))));
  return rows_of(std::move(rows), problem.parameters().size());
}

Outcome classify_here(const Context& context) {
  const FreeProblem problem(context.problem());
  return classification_outcome(
      classify(problem.landscape(), problem.point(), classify_options(context), context.runner), problem,
      stores_vectors(context.settings, context.problem()));
}

Outcome refine_and_classify(const Context& context) {
  const Problem& start = context.problem();
  Refinement refinement = refine(start.landscape(), start.manifold(), start.point(),
                                 refine_options(context.settings), context.runner);
  Classification result = classify_refined(start.landscape(), start.manifold(), refinement,
                                           classify_options(context), context.runner);
  result.products += refinement.products;

  const Problem end = start.at(refinement.point);
  const double distance = norm(moved(refinement.point, -1, start.point()));
  Outcome outcome =
      classification_outcome(std::move(result), FreeProblem(end), stores_vectors(context.settings, end));

  Report path;
  path.set("stop", stop_name(refinement.stop)).set("steps", refinement.steps()).set("distance", distance);
  path.set("loss", refinement.losses, Shown::file_only)
      .set("gradient_norm", refinement.gradient_norms, Shown::file_only);
  outcome.report.set("refinement", path)
      .set("point", refinement.point, shown_if_short(start.layout().size()));
  outcome.converged = outcome.converged && refinement.stop == RefineStop::critical;
  outcome.report.set("converged", outcome.converged);
  // Rounding to float32 would move the point off the one that was classified.
  if (start.is_network()) outcome.model = end.weights().as_model(Precision::float64);
  return outcome;
}

struct Box {
  double low, high;
};

Box parse_box(const std::string& text) {
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 2) refuse("--box takes LOW:HIGH, such as -5:5, not '{}'", text);
  const Box box{parse_number(parts[0], "box"), parse_number(parts[1], "box")};
  if (box.low >= box.high) refuse("--box {} is empty: LOW must be below HIGH", text);
  return box;
}

Vector survey_start(const Context& context, Index number) {
  const Problem& problem = context.problem();
  Random random(problem.origin().seed, "survey", number);
  // Random numbers in a box are drawn on the host, which is also where a curved manifold computes.
  Doubles start;
  if (problem.is_network() && !context.settings.given("box")) {
    const Vector fresh = problem.reinitialized(random.bits()).point();
    if (!is_curved(problem.manifold())) return fresh;
    start = fresh.to_doubles();
  } else {
    const Box box = parse_box(context.settings.text("box"));
    start.resize(problem.layout().size());
    for (double& entry : start) entry = std::lerp(box.low, box.high, random.uniform());
  }
  return problem.point()
      .space()
      .in(Precision::float64)
      .upload(problem.manifold() ? problem.manifold()->nearest(start) : start);
}

Report::List list_of(const std::vector<SurveyPoint>& points) {
  Report::List list;
  for (const SurveyPoint& point : points) {
    Report& entry = list.emplace_back();
    entry.set("verdict", verdict_name(point.verdict))
        .set("loss", point.loss)
        .set("gradient_norm", point.gradient_norm);
    set_counts(entry, point.inertia);
    entry.set("negative_share", point.negative_share).set("top", point.top).set("bottom", point.bottom);
    entry.set("stop", stop_name(point.stop)).set("found", point.found);
    entry.set("point", point.point, shown_if_short(point.point.size()));
  }
  return list;
}

SurveyOptions survey_options(const Context& context) {
  return {.starts = context.settings.integer("survey"),
          .start = [&](Index number) { return survey_start(context, number); },
          .refine = refine_options(context.settings),
          .classify = classify_options(context)};
}

Outcome survey(const Context& context) {
  const Problem& problem = context.problem();
  const SurveyOptions options = survey_options(context);
  const Survey found =
      survey_critical_points(problem.landscape(), problem.manifold(), options, context.runner);
  // Some starts always go astray; the survey has failed only if none arrived, and more work might have
  // helped.
  const bool cut_short =
      found.critical.empty() && std::any_of(found.others.begin(), found.others.end(), [](const auto& point) {
        return point.stop == RefineStop::out_of_budget;
      });
  Outcome outcome{.converged = !cut_short};
  outcome.report.set("starts", options.starts)
      .set("points", list_of(found.critical))
      .set("others", list_of(found.others));
  outcome.report.set("not_finite", found.not_finite)
      .set("products", found.products)
      .set("converged", !cut_short);
  return outcome;
}

Outcome run(const Context& context) {
  if (context.settings.has("survey")) return survey(context);
  return context.settings.flag("refine") ? refine_and_classify(context) : classify_here(context);
}

Needs needs_of(const Context& context) {
  const FreeProblem free(context.problem());
  if (!context.settings.has("survey")) {
    return context.settings.flag("refine") ? refine_needs(free.landscape(), classify_options(context))
                                           : classify_needs(free.landscape(), classify_options(context));
  }
  // Fresh weights take as much to draw as a checkpoint does to read.
  Needs needs;
  needs.calls(survey_needs(free.landscape(), survey_options(context)), checkpoint_bytes(context.problem()));
  return needs;
}

void prepare(Settings& settings) {
  parse_box(settings.text("box"));
  if (settings.given("box") && !settings.has("survey"))
    refuse("--box says where a survey starts. Add --survey N");
  for (const char* name : {"refine-steps", "refine-products"}) {
    if (settings.given(name) && !settings.flag("refine") && !settings.has("survey")) {
      refuse("--{} needs --refine or --survey N", name);
    }
  }
}

}  // namespace

Outcome classification_outcome(Classification result, const FreeProblem& problem, bool with_vectors) {
  Outcome outcome{.converged = result.converged};
  const Shown shown = shown_if_short(problem.parameters().size());
  Report& report = outcome.report;
  report.set("verdict", verdict_name(result.verdict))
      .set("loss", result.loss)
      .set("gradient_norm", result.gradient_norm);
  set_counts(report, result.inertia);
  report.merge(take_eigenpairs(result.eigenpairs, problem, with_vectors))
      .set("eigenvalue_error", result.eigenvalue_error);
  if (result.inertia) report.set("eigenvectors", eigenvector_rows(result.eigenvectors, problem), shown);
  report.set("miss_chance", result.miss_chance).set("kink", result.kink);
  report.set("gradient_curvature", result.gradient_curvature);
  if (const auto& descent = result.descent) {
    Report move;
    move.set("distance", descent->distance).set("decrease", descent->decrease);
    if (with_vectors) move.set("direction", problem.in_parameters(descent->direction), shown);
    report.set("descent", move);
  }
  report.set("products", result.products).set("converged", result.converged);
  report.set("explanation", join(figures::tell_classify(report, {}).findings, "\n") + "\n");
  return outcome;
}

Command classify_command() {
  return {
      .name = "classify",
      .purpose = "minimum, maximum, saddle or not critical; refine to critical points and survey them",
      .description =
          "Decides whether the point is critical and, if so, of which kind, saying only what the numbers\n"
          "support. With --refine, the output file is also a model at the refined point.\n\n"
          "  lossland classify model.onnx --data data.h5\n"
          "  lossland classify --function 'x1^2 - x2^2' --at 0,0\n"
          "  lossland classify --function himmelblau --survey 200",
      .writes = Writes::model,
      .on_manifolds = true,
      .options =
          {count_option("top", ClassifyOptions{}.top, "largest eigenvalues to report", 1, kMaxPairs),
           count_option("bottom", ClassifyOptions{}.bottom, "smallest eigenvalues to report", 1, kMaxPairs),
           tolerance_option(),
           solver_option(),
           vectors_option(),
           count_option("max-products", ClassifyOptions{}.max_products, "most Hessian products for a verdict",
                        32),
           {.name = "refine",
            .type = OptionType::flag,
            .help = "first move to a nearby critical point of any kind"},
           count_option("refine-steps", RefineOptions{}.max_steps, "most Newton-MR steps of a refinement", 1),
           count_option("refine-products", RefineOptions{}.max_products,
                        "most Hessian products of a refinement", 2),
           count_option("survey", {}, "refine from this many seeded starts, and list the critical points", 1,
                        100'000),
           {.name = "box",
            .fallback = "-5:5",
            .help = "where a survey starts; without it, a network starts from fresh weights",
            .placeholder = "LOW:HIGH"}},
      .run = run,
      .needs = needs_of,
      .prepare = prepare,
      .splits_samples = [](const Settings& settings) { return !settings.has("survey"); }};
}

}  // namespace lossland
