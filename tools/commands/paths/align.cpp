#include "landscapes/core/error.hpp"
#include "tools/commands/paths/partners.hpp"
#include "tools/commands/slices/slice.hpp"

namespace lossland {
namespace {

Outcome run_align(const Context& context) {
  const Problem& problem = context.problem();
  const std::string name = context.settings.texts("to").front();
  const Problem other = partner_of(context, name);
  const Alignment alignment = align_to_model(context, other, probe_of(problem));
  Outcome outcome{.report = report_of(alignment), .model = alignment.model};
  outcome.report.set("method", context.settings.text("method"));
  if (!problem.landscape()) return outcome;

  const SliceTask task = slice_task(problem, context.settings.has("test-data"));
  Report::List paths;
  const auto add_line = [&](const Problem& end, const char* path_name, const std::string& when) {
    const Report& path = paths.emplace_back(
        report_of(score_line(task, {end.landscape(), end.point()}, kPathPoints, path_name, context.runner)));
    for (const std::string key : {"barrier", "test_barrier"})
      if (const Report::Entry* entry = path.find(key)) outcome.report.set(key + when, entry->value);
  };
  add_line(other, "straight", "_before");
  add_line(other.at_model(alignment.model), "aligned", "_after");
  outcome.report.set("samples", problem.landscape()->samples()).set("paths", paths);
  return outcome;
}

Needs needs_of(const Context& context) {
  Needs needs = partners_needs(context, true);
  if (const LandscapePtr& landscape = context.problem().landscape()) needs.then(path_needs(*landscape));
  return needs;
}

void prepare_align(Settings& settings) {
  if (settings.has("function"))
    refuse("align reorders the units of a network. Give a MODEL instead of --function");
  require_one_partner(settings, "align");
  settle_alignment_options(settings);
  if (settings.has("data")) recompute_by_default(settings);
}

}  // namespace

Command align_command() {
  return {
      .name = "align",
      .purpose = "reorder another model's units to match this one's",
      .description =
          "Writes the --to model with its units reordered, so that it computes the same function but lies\n"
          "as close to MODEL as it can. With --data, it also measures the barrier before and after.\n\n"
          "  lossland align a.onnx --to b.onnx -o b-aligned.h5\n"
          "  lossland align a.h5 --to b.h5 --data fashion-mnist --method activations",
      .takes = Takes::model,
      .writes = Writes::model,
      .options =
          {{.name = "to", .type = OptionType::inputs, .help = "the model to reorder", .placeholder = "MODEL"},
           method_option()},
      .run = run_align,
      .needs = needs_of,
      .prepare = prepare_align};
}

}  // namespace lossland
