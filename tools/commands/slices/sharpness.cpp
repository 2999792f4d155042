#include "analysis/slices/sharpness.hpp"

#include "landscapes/core/error.hpp"
#include "landscapes/wrappers/chart.hpp"
#include "tools/commands/command.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

void prepare_sharpness(Settings& settings) {
  // The radii of Foret et al. and of Kwon et al.
  if (!settings.has("rho")) settings.set("rho", settings.flag("adaptive") ? "0.5" : "0.05");
  if (!settings.has("steps")) settings.set("steps", settings.has("function") ? "2000" : "50");
}

void check_problem(const Problem& problem, const SharpnessOptions& options) {
  if (options.adaptive && problem.manifold() && !problem.manifold()->is_euclidean()) {
    refuse("--adaptive scales each parameter, which has no meaning on a manifold. Leave out one of the two");
  }
  if (options.batch_size > problem.landscape()->samples()) {
    refuse("--batch-size {} is more than the {} samples of {}. Lower it, or leave it out", options.batch_size,
           problem.landscape()->samples(), problem.origin().name);
  }
}

std::string summary_of(const Sharpness& result, const SharpnessOptions& options) {
  std::string text =
      fmt::format("Moved by e, with {} <= {}:\n", options.adaptive ? "|e / w|" : "|e|", options.rho);
  text += fmt::format("  worst rise in loss    {:.6g}", result.worst);
  if (result.worst_error) text += fmt::format(" +- {:.2g}", *result.worst_error);
  if (options.batch_size > 0) {
    text += fmt::format(", mean of {} batches of {}", format_count(result.batches), options.batch_size);
  }
  text += fmt::format(" (a lower bound; best of {} ascents)\n", options.restarts);
  text += fmt::format("  average rise in loss  {:.6g} +- {:.2g} ({} opposite pairs of {})\n",
                      result.average.value, result.average.error, options.draws,
                      options.noise ? fmt::format("Gaussian noise with deviation {}", *options.noise)
                                    : "random points on the ball's surface");
  if (!result.settled) {
    text += fmt::format("An ascent was still gaining after {} steps; more --steps may find a worse point.\n",
                        options.steps);
  }
  if (result.undefined > 0) {
    text += fmt::format("The loss was NaN at {} of the points tried; they do not count.\n", result.undefined);
  }
  return text;
}

Outcome run_sharpness(const Context& context) {
  const Settings& settings = context.settings;
  const Problem& problem = context.problem();
  const SharpnessOptions options{.rho = settings.number("rho"),
                                 .adaptive = settings.flag("adaptive"),
                                 .restarts = settings.integer("restarts"),
                                 .steps = settings.integer("steps"),
                                 .batch_size = settings.optional_integer("batch-size").value_or(0),
                                 .draws = settings.integer("draws"),
                                 .noise = settings.optional_number("noise"),
                                 .seed = problem.origin().seed};
  check_problem(problem, options);
  const Chart chart = problem.chart(problem.landscape());
  const Sharpness result = sharpness(chart.landscape(), chart.origin(), options, context.runner);

  Outcome outcome{.summary = summary_of(result, options)};
  outcome.report.set("worst", result.worst)
      .set("worst_error", result.worst_error)
      .set("average", result.average.value)
      .set("average_error", result.average.error)
      .set("rho", options.rho)
      .set("adaptive", options.adaptive)
      .set("batches", result.batches)
      .set("restarts", result.restarts)
      .set("settled", result.settled)
      .set("gradients", result.gradients)
      .set("undefined", result.undefined);
  return outcome;
}

}  // namespace

Command sharpness_command() {
  using enum OptionType;
  return {
      .name = "sharpness",
      .purpose = "the worst and the average rise in loss near the model",
      .description =
          "The worst rise is found by projected gradient ascent within a ball, so it is a lower bound. The "
          "average\n"
          "is over random points on the ball's surface. With --adaptive, rescaling layers changes "
          "neither.\n\n"
          "  lossland sharpness model.h5 --data fashion-mnist --samples 2000 --adaptive --rho 0.5\n"
          "  lossland sharpness --trajectory checkpoints --data fashion-mnist --samples 1024 --batch-size "
          "128\n",
      .on_manifolds = true,
      .options =
          {{.name = "rho",
            .type = number,
            .help = "the ball's radius (default 0.05, or 0.5 with --adaptive)",
            .placeholder = "R",
            .positive = true},
           {.name = "adaptive", .type = flag, .help = "scale the ball by each parameter's size |w|"},
           {.name = "batch-size",
            .type = integer,
            .help = "m-sharpness: the mean of the worst rises of batches of this size",
            .least = 1},
           {.name = "restarts", .type = integer, .fallback = "3", .help = "ascents", .least = 1, .most = 1e4},
           {.name = "steps",
            .type = integer,
            .help = "the most gradients per ascent (default 50, or 2000 for a formula)",
            .least = 1,
            .most = 1e9},
           {.name = "draws",
            .type = integer,
            .fallback = "32",
            .help = "opposite pairs of noise for the average",
            .least = 2,
            .most = 1e6},
           {.name = "noise",
            .type = number,
            .help = "average under Gaussian noise of this deviation per parameter (relative if --adaptive)",
            .placeholder = "SIGMA",
            .positive = true}},
      .run = run_sharpness,
      .prepare = prepare_sharpness};
}

}  // namespace lossland
