#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/optimizers/training_run.hpp"
#include "io/models/model_file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "tools/commands/optimizers/optimizer_options.hpp"
#include "tools/options/text.hpp"
#include "tools/problem/introduction.hpp"

namespace lossland {
namespace {

constexpr Index kDefaultCheckpoints = 20;

constexpr Index kEpochLines = 20;
constexpr Index kTrackLines = 10;

// Saves the model at the start, at regular steps and at the end, as FOLDER/step-000120.h5.
class CheckpointWriter {
 public:
  CheckpointWriter(const Context& context, Index total)
      : problem_(context.problem()),
        folder_(context.settings.text("checkpoints")),
        total_(total),
        every_(context.settings.optional_integer("checkpoint-every")
                   .value_or(std::max<Index>(1, ceil_div(total, kDefaultCheckpoints)))) {
    if (!context.output.empty() && is_within(context.output, folder_))
      refuse("{} would be taken for a checkpoint; put -o outside {}", context.output.string(),
             folder_.string());
    context.claim(folder_);
  }

  void operator()(const Trainer& trainer) const {
    if (trainer.steps() == 0) start_afresh();
    if (trainer.steps() % every_ != 0 && trainer.steps() != total_) return;
    save_model(folder_ / fmt::format("step-{:06}.h5", trainer.steps()),
               problem_.at(trainer.point(), trainer.state()).model());
  }

 private:
  // The folder exists only after --force, and the checkpoints of two runs must not mix.
  void start_afresh() const {
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) refuse("cannot create the folder {}: {}", folder_.string(), error.message());
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      const std::string name = entry.path().stem().string();
      const bool is_checkpoint = entry.path().extension() == ".h5" && name.starts_with("step-") &&
                                 name.size() >= 11 &&
                                 name.find_first_not_of("0123456789", 5) == std::string::npos;
      if (is_checkpoint) std::filesystem::remove(entry.path());
    }
  }

  const Problem& problem_;
  Path folder_;
  Index total_;
  Index every_;
};

void note_epoch(const Context& context, const Trainer& trainer, Index epochs) {
  const Index stride = trainer.steps_per_epoch() * ceil_div(std::max<Index>(epochs, 1), kEpochLines);
  if (trainer.steps() == 0 || trainer.steps() % stride != 0) return;
  const EpochSummary summary = trainer.summary();
  context.note(fmt::format("Epoch {} of {}: {}", trainer.steps() / trainer.steps_per_epoch(), epochs,
                           format_value({.loss = summary.loss, .accuracy = summary.accuracy})));
}

Report track_report(const std::vector<TrackRow>& rows) {
  Report report;
  for (std::size_t column = 0; column < kTrackColumns.size(); ++column) {
    Vector values;
    for (const TrackRow& row : rows) values.push_back(row[column]);
    report.set(std::string(kTrackColumns[column]), values);
  }
  return report.set("step", report.array("step").as(Dtype::int64));
}

std::string track_summary(const Report& track) {
  const Index count = track.array("step").size();
  std::vector<std::vector<std::string>> rows(1, {"step"});
  Indices shown;
  for (Index line = 0; line < std::min(count, kTrackLines); ++line) {
    shown.push_back(count > kTrackLines ? line * (count - 1) / (kTrackLines - 1) : line);
    rows.push_back({format_count(static_cast<Index>(track.array("step")[shown.back()]))});
  }
  for (const auto& [key, heading] : {std::pair{"loss", "loss"},
                                     {"gradient_squared", "g'g"},
                                     {"gradient_curvature", "g'Hg"},
                                     {"gradient_variance", "variance"},
                                     {"top", "lambda_max"},
                                     {"preconditioned_top", "preconditioned"},
                                     {"stability_limit", "stable below"}}) {
    const Vector values = track.vector(key);
    if (std::ranges::all_of(values, [](double value) { return std::isnan(value); })) continue;
    rows.front().emplace_back(heading);
    for (Index line = 0; line < std::ssize(shown); ++line) {
      const double value = values[shown[line]];
      rows[line + 1].push_back(std::isnan(value) ? "-" : fmt::format("{:.4g}", value));
    }
  }
  return fmt::format("Track, on {} samples:\n", format_count(track.integer("samples"))) + format_table(rows);
}

Outcome outcome_of(const TrainingRun& run, const TrainingOptions& options, const Problem& problem,
                   const std::optional<Problem>& test) {
  const OptimizerSettings& optimizer = options.optimizer;
  const Problem trained = problem.at(run.point, run.state);
  Outcome outcome{.report = report_of(trained.value())};
  outcome.converged = !run.diverged_at && std::isfinite(trained.value().loss);
  if (problem.is_network()) outcome.model = trained.model();

  if (run.diverged_at) {
    outcome.summary +=
        fmt::format("Training diverged at step {}; try a lower --lr. The result is that of step {}.\n",
                    format_count(*run.diverged_at), format_count(run.steps));
  }
  outcome.summary += fmt::format("After {} steps of {}: {}\n", format_count(run.steps), optimizer.label,
                                 format_value(trained.value()));
  if (test) {
    // Held-out samples must not shape the statistics that they are scored with.
    const bool stored = problem.objective().options.batch_norm == BatchNormMode::stored;
    const Value value = test->at(run.point, stored ? run.state : trained.estimate_state(run.point)).value();
    outcome.report.set("test_samples", value.samples)
        .set("test_loss", value.loss)
        .set("test_accuracy", value.accuracy);
    outcome.summary +=
        fmt::format("On {} test samples: {}\n", format_count(value.samples), format_value(value));
  }
  outcome.report.set("optimizer", optimizer.label)
      .set("lr", optimizer.lr.value_or(default_rate(optimizer.method)))
      .set("epochs", std::ssize(run.epoch_losses))
      .set("steps", run.steps)
      .set("diverged_at", run.diverged_at)
      .set("epoch_loss", run.epoch_losses)
      .set("epoch_accuracy", run.epoch_accuracies);
  if (!problem.is_network()) outcome.report.set("point", run.point);
  return outcome;
}

LandscapePtr watched_landscape(const Problem& problem, const Settings& settings, bool on_minibatches) {
  const Index samples = problem.landscape()->samples();
  const Index count = track_samples(settings, problem);
  if (count < samples) return problem.with_samples(count).landscape();
  if (samples < problem.data().available() || !on_minibatches) return problem.landscape();
  // A subset is mixed already. BatchNorm's fixed batches must be so too where the file is sorted.
  return problem.landscape()->on_samples(Random(problem.origin().seed, "track").permutation(samples));
}

Outcome run_train(const Context& context) {
  const Settings& settings = context.settings;
  const Problem& problem = context.problem();
  const Problem batched = problem.with_batch_norm(BatchNormMode::batch);
  TrainingRunOptions options{.training = {optimizers_of(settings).front(), settings.integer("epochs"),
                                          settings.integer("batch-size"), problem.origin().seed},
                             .track_every = settings.optional_integer("track").value_or(0),
                             .track_memory = context.plan.solver};
  note_weight_decay(context, {options.training.optimizer});
  // Loaded first, so that a fault in it costs no training.
  const std::optional<Problem> test = problem.with_batch_norm(BatchNormMode::stored).on_test_data();

  const Index per_epoch = steps_per_epoch(problem.landscape()->samples(), options.training.batch_size);
  if (options.track_every > 0) options.watched = watched_landscape(batched, settings, per_epoch > 1);
  std::optional<CheckpointWriter> checkpoints;
  if (settings.has("checkpoints")) checkpoints.emplace(context, options.training.epochs * per_epoch);
  options.at_step = [&](const Trainer& trainer) {
    if (checkpoints) (*checkpoints)(trainer);
    note_epoch(context, trainer, options.training.epochs);
  };

  const TrainingRun run = train(batched.landscape(), problem.point(), options, context.runner);
  Outcome outcome = outcome_of(run, options.training, problem, test);
  if (options.track_every > 0) {
    Report track = track_report(run.track);
    track.set("samples", options.watched->samples()).set("batch_norm", batched.batch_norm_name());
    outcome.report.set("track", track);
    outcome.summary += track_summary(track);
  }
  if (checkpoints) outcome.summary += fmt::format("Checkpoints: {}\n", settings.text("checkpoints"));
  return outcome;
}

void prepare_train(Settings& settings) {
  if (!settings.given("optimizer") && !settings.given("lr")) {
    settings.set("lr", "0.003");
    if (!settings.given("schedule")) settings.set("schedule", "cosine");
  }
  // What is measured in BatchNorm mode `batch` is then the loss that training sees.
  if (!settings.given("batch-norm-size") && !settings.given("batch-norm") && !settings.has("function")) {
    const Index size = settings.integer("batch-size");
    settings.set("batch-norm-size", std::to_string(size == 0 ? kMaxElements : std::max<Index>(size, 2)));
  }
  if (optimizers_of(settings).size() > 1) refuse("train takes one optimizer; `optimize` races several");
  for (const auto& [option, needed] :
       {std::pair{"track-samples", "track"}, {"checkpoint-every", "checkpoints"}})
    if (settings.given(option) && !settings.given(needed)) refuse("--{} needs --{}", option, needed);
  if (settings.has("checkpoints") && settings.has("function"))
    refuse("a formula has no model to save in --checkpoints; `optimize` records its path");
}

}  // namespace

Command train_command() {
  using enum OptionType;
  return {
      .name = "train",
      .purpose = "train a network, and follow its curvature on the way",
      .description =
          "Trains on minibatches and writes a model file. Without --optimizer and --lr it uses adam at 0.003 "
          "with a cosine schedule. Repeat the command to continue an interrupted run.\n\n"
          "  lossland train lenet --data fashion-mnist -o lenet.h5\n"
          "  lossland train mlp:2-32-32-2 --data spirals --optimizer gd --lr 0.5 --batch-size 0 --epochs "
          "2000 --track 100",
      .writes = Writes::model,
      .options = with_optimizer_options({
          {.name = "optimizer", .fallback = "adam", .help = method_names(), .placeholder = "NAME"},
          {.name = "epochs",
           .type = integer,
           .fallback = "5",
           .help = "passes over the data",
           .least = 0,
           .most = 1e8},
          {.name = "batch-size",
           .type = integer,
           .fallback = "128",
           .help = "samples in a step; 0 for all",
           .least = 0},
          {.name = "track",
           .type = integer,
           .help = "every N steps, measure gradient, noise and lambda_max",
           .least = 1},
          {.name = "track-samples",
           .type = integer,
           .help = "samples to measure them on; by default 2048, or all if every step uses all",
           .least = 1},
          {.name = "checkpoints",
           .help = "save the model during training, for --trajectory",
           .placeholder = "FOLDER"},
          {.name = "checkpoint-every",
           .type = integer,
           .help = "steps between checkpoints; by default a twentieth of all",
           .least = 1},
      }),
      .run = run_train,
      .prepare = prepare_train};
}

}  // namespace lossland
