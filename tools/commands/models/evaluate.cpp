#include "tools/commands/models/evaluate.hpp"

#include <fmt/core.h>

#include "landscapes/wrappers/manifold.hpp"
#include "tools/options/text.hpp"
#include "tools/problem/introduction.hpp"

namespace lossland {

Outcome evaluation_outcome(const Problem& problem, bool with_test_data) {
  if (!problem.is_network()) require_finite_loss(problem);
  Vector gradient(problem.point().size());
  const Value value = problem.landscape()->gradient(problem.point(), gradient);
  if (problem.manifold()) problem.manifold()->project(problem.point(), gradient);
  const double gradient_norm = norm(gradient);
  const double parameter_norm = norm(problem.point());

  Outcome outcome;
  outcome.report.set("parameters", problem.layout().size()).merge(report_of(value));
  outcome.report.set("gradient_norm", gradient_norm).set("parameter_norm", parameter_norm);
  if (value.regularisers != 0 || value.weight_decay != 0) {
    outcome.summary +=
        fmt::format("Terms of the loss: data {:.6g}, regularisers {:.6g}, weight decay {:.6g}\n",
                    value.data_loss, value.regularisers, value.weight_decay);
  }
  if (value.samples < problem.data().available())
    outcome.summary +=
        fmt::format("Standard error of the loss on this subset: {:.2g}\n", value.standard_error);
  outcome.summary +=
      fmt::format("Gradient norm {:.6g}, parameter norm {:.6g}\n", gradient_norm, parameter_norm);

  if (with_test_data) {
    // Held-out samples must not shape the statistics that they are scored with.
    const State state = problem.objective().options.batch_norm == BatchNormMode::stored
                            ? State{}
                            : problem.estimate_state(problem.point());
    const Value test =
        problem.with_batch_norm(BatchNormMode::stored).at(problem.point(), state).on_test_data()->value();
    outcome.report.set("test_samples", test.samples)
        .set("test_loss", test.loss)
        .set("test_accuracy", test.accuracy);
    outcome.summary +=
        fmt::format("On {} test samples: {}\n", format_count(test.samples), format_value(test));
  }
  return outcome;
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
          .splits_samples = [](const Settings&) { return true; }};
}

}  // namespace lossland
