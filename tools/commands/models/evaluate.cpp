#include "tools/commands/models/evaluate.hpp"

#include "landscapes/wrappers/manifold.hpp"
#include "tools/problem/introduction.hpp"

namespace lossland {
namespace {

Needs needs_of(const Context& context) {
  const Problem& problem = context.problem();
  const double gradient = problem.landscape()->space().bytes();
  Needs needs{.vectors = gradient};
  needs.runs(*problem.landscape(), {Work::Kind::gradient});
  if (context.settings.has("test-data"))
    needs.runs(*problem.on_test_data()->landscape(), {Work::Kind::value});
  return needs;
}

}  // namespace

Outcome evaluation_outcome(const Problem& problem, bool with_test_data) {
  if (!problem.is_network()) require_finite_loss(problem);
  Vector gradient;
  const Value value = problem.landscape()->gradient(problem.point(), gradient);
  project(problem.manifold(), problem.point(), gradient);

  Outcome outcome;
  outcome.report.set("parameters", problem.layout().size()).merge(report_of(value));
  outcome.report.set("gradient_norm", norm(gradient)).set("parameter_norm", norm(problem.point()));
  if (with_test_data) add_test_score(outcome.report, problem);
  return outcome;
}

void add_test_score(Report& report, const Problem& problem) {
  // Held-out samples must not shape the statistics that they are scored with.
  const State state = problem.objective().options.batch_norm == BatchNormMode::stored
                          ? State{}
                          : problem.estimate_state(problem.point());
  const Value test =
      problem.with_batch_norm(BatchNormMode::stored).at(problem.point(), state).on_test_data()->value();
  report.set("test_samples", test.samples).set("test_loss", test.loss).set("test_accuracy", test.accuracy);
}

Command evaluate_command() {
  return {.name = "evaluate",
          .purpose = "loss, accuracy and gradient norm",
          .description =
              "Evaluates the loss at the model. Use it to check that a model and its data fit together.\n\n"
              "  lossland evaluate model.onnx --data data.h5 --mean 0.5 --std 0.5",
          .writes = Writes::report_if_asked,
          .on_manifolds = true,
          .run =
              [](const Context& context) {
                return evaluation_outcome(context.problem(), context.settings.has("test-data"));
              },
          .needs = needs_of,
          .splits_samples = [](const Settings&) { return true; }};
}

}  // namespace lossland
