#include "analysis/alignment/merge.hpp"

#include "landscapes/core/error.hpp"
#include "tools/commands/models/evaluate.hpp"
#include "tools/commands/paths/partners.hpp"

namespace lossland {
namespace {

Report score_of(const Problem& problem, bool with_test_data) {
  Report report;
  if (!problem.landscape()) return report.set("loss", nullptr).set("accuracy", nullptr);
  report.set("loss", problem.value().loss).set("accuracy", problem.value().accuracy);
  if (with_test_data) add_test_score(report, problem);
  return report;
}

MergeOptions options_of(const Context& context) {
  const Settings& settings = context.settings;
  const Problem& problem = context.problem();
  MergeOptions options{!settings.flag("no-align"), settings.choice<AlignMethod>("method"),
                       settings.flag("repair")};
  if (problem.batch_norm_name() == "none") return options;
  if (!problem.landscape()) {
    refuse("{} has BatchNorm layers, whose statistics must be estimated anew for the average. Give --data",
           problem.origin().name);
  }
  options.reestimate = [&](const Model& model) {
    const Problem there = problem.at_model(model).with_batch_norm(BatchNormMode::recompute);
    return there.at(there.point(), there.estimate_state(there.point())).model();
  };
  return options;
}

Outcome run_merge(const Context& context) {
  const Problem& problem = context.problem();
  const MergeOptions options = options_of(context);
  const std::vector<std::string> names = context.settings.texts("to");
  Report::List inputs, stages;
  std::vector<Model> models;
  const auto add_score = [&](Report::List& list, const std::string& name, const Problem& scored) {
    context.runner.step("scoring", static_cast<double>(inputs.size() + stages.size()), 0);
    list.push_back(Report().set("name", name).merge(score_of(scored, context.settings.has("test-data"))));
  };
  for (std::size_t i = 0; i <= names.size(); ++i) {
    const Problem own = i == 0 ? problem : partner_of(context, names[i - 1]);
    models.push_back(own.model());
    add_score(inputs, own.origin().name, own);
  }
  const std::optional<Probe> probe =
      options.aligns || options.repairs ? std::optional(probe_of(problem)) : std::nullopt;
  Outcome outcome;
  for (const MergeStage& stage :
       merge(std::move(models), names, probe ? &*probe : nullptr, options, context.runner)) {
    add_score(stages, stage.name, problem.at_model(stage.model));
    outcome.model = stage.model;
  }
  for (const Report::Entry& entry : stages.back().entries())
    if (entry.key != "name") outcome.report.set(entry.key, entry.value);
  outcome.report.set("models", inputs).set("stages", stages);
  return outcome;
}

Needs needs_of(const Context& context) {
  const Problem& problem = context.problem();
  const LandscapePtr& landscape = problem.landscape();
  MergeOptions options = options_of(context);
  // Without a graph, the run refuses these two.
  if (!has_graph(problem)) options.aligns = options.repairs = false;
  Needs needs = partners_needs(context, false);
  needs.then(merge_needs(problem.model(), landscape ? landscape->samples() : 0, options));
  if (landscape) needs.then(path_needs(*problem.with_batch_norm(BatchNormMode::recompute).landscape()));
  return needs;
}

void prepare_merge(Settings& settings) {
  if (settings.has("function")) refuse("merge averages networks. Give a MODEL instead of --function");
  if (!settings.has("to")) refuse("merge needs the other models. Give each with --to");
  if (settings.has("only")) refuse("merge averages all tensors. Leave out --only");
  settle_alignment_options(settings);
}

}  // namespace

Command merge_command() {
  return {
      .name = "merge",
      .purpose = "average models, after aligning their units",
      .description =
          "Aligns each --to model to MODEL, averages them all and writes the result. BatchNorm's statistics\n"
          "are estimated anew on --data.\n\n"
          "  lossland merge a.h5 --to b.h5 --data fashion-mnist --repair -o merged.h5",
      .takes = Takes::model,
      .writes = Writes::model,
      .options = {{.name = "to",
                   .type = OptionType::inputs,
                   .help = "another model; repeatable",
                   .placeholder = "MODEL"},
                  {.name = "no-align",
                   .type = OptionType::flag,
                   .help = "average the units in the order that they have"},
                  method_option(),
                  repair_option()},
      .run = run_merge,
      .needs = needs_of,
      .prepare = prepare_merge};
}

}  // namespace lossland
