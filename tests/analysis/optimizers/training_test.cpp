#include <catch2/catch.hpp>
#include <cmath>
#include <map>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/optimizers/race.hpp"
#include "analysis/training/training_run.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "landscapes/wrappers/subspace.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;

struct Fit {
  LandscapePtr landscape;
  Vector start;
};

// Regression from 3 inputs to 2 outputs, on noise.
Fit regression(const char* architecture, Index samples, const char* normalization = "none") {
  Doubles inputs(3 * samples), targets(2 * samples);
  Random(0, "inputs").fill_normal(inputs);
  Random(0, "targets").fill_normal(targets);
  const Dataset data{.inputs = {{"", column_in_memory({{samples, 3}, inputs})}},
                     .targets = column_in_memory({{samples, 2}, targets})};
  const Model model =
      make_architecture(architecture, &data, {.normalization = normalization, .activation = "tanh"});
  return {make_network_landscape(model, data,
                                 {.batch_norm = BatchNormMode::batch, .precision = Precision::float64}),
          parameters_of(model, Precision::float64)};
}

// Keeps results as a journal does, and is interrupted after some calls of step().
struct Remembering : Runner {
  std::vector<Record> run(const Round& round) override {
    if (!kept.contains(round.name)) kept.emplace(round.name, Runner::run(round));
    return kept[round.name];
  }
  void step(std::string_view /*name*/, double /*done*/, double /*total*/) override {
    if (--calls_left == 0) throw Interrupted();
  }

  std::map<std::string, std::vector<Record>> kept;
  Index calls_left = 0;
};

bool same(const Vector& a, const Vector& b) { return a.to_doubles() == b.to_doubles(); }

bool same_records(const Record& a, const Record& b) {
  return a.numbers == b.numbers && std::ranges::equal(a.vectors, b.vectors, same);
}

double entry(const TrackRow& row, std::string_view column) {
  return row[std::find(kTrackColumns.begin(), kTrackColumns.end(), column) - kTrackColumns.begin()];
}

TEST_CASE("on linear least squares, one undamped natural step is Newton's") {
  const auto [f, start] = regression("mlp:3-2", 20);
  Runner runner;
  const auto runs = race(
      f, start, {.optimizers = parse_optimizers("natural-gradient:damping=0,newton"), .steps = 1}, runner);
  CHECK(norm(moved(runs[0].path.back(), -1, runs[1].path.back())) < 1e-12);
  CHECK(runs[0].gradient_norms.back() < 1e-12);
  CHECK(runs[0].verdict == Verdict::minimum);
}

TEST_CASE("on a linear classifier, the Fisher matrix is the Hessian") {
  Doubles inputs(40);
  Random(0, "inputs").fill_normal(inputs);
  Indices labels(20);
  for (Index i = 0; i < 20; ++i) labels[i] = i % 3;
  const Dataset data{.inputs = {{"", column_in_memory({{20, 2}, inputs})}},
                     .targets = column_in_memory({{20}, labels})};
  const Model model = make_architecture("mlp:2-3", &data);
  Runner runner;
  const auto runs =
      race(make_network_landscape(model, data, {.precision = Precision::float64}),
           parameters_of(model, Precision::float64),
           {.optimizers = parse_optimizers("natural-gradient,newton", {.lr = 1, .damping = 0.1}), .steps = 2},
           runner);
  CHECK(runs[0].losses.back() < runs[0].losses.front());
  CHECK(norm(moved(runs[0].path.back(), -1, runs[1].path.back())) < 1e-10);
}

TEST_CASE("an epoch visits every sample once") {
  for (const auto& [samples, batch, steps] :
       {std::array<Index, 3>{20, 5, 4}, {22, 5, 5}, {21, 5, 4}, {7, 1, 7}, {7, 0, 1}, {7, 9, 1}}) {
    const auto [f, start] = regression("mlp:3-2", samples);
    Trainer trainer(f, start, {.optimizer = parse_optimizer("gd:lr=1e-300"), .batch_size = batch});
    for (int epoch = 1; epoch <= 2; ++epoch) {
      CHECK(trainer.epoch().loss == Approx(f->value(start).loss).epsilon(1e-13));
      CHECK(trainer.steps() == epoch * steps);
    }
  }
}

TEST_CASE("every method trains, and continues from a snapshot bit for bit") {
  const auto [f, start] = regression("mlp:3-4-2", 24, "batch");
  for (const std::string name :
       {"gd", "momentum", "adagrad", "rmsprop", "adamw:schedule=cosine", "natural-gradient",
        "saddle-free-newton", "newton:damping=5", "lbfgs", "perturbed-gd"}) {
    CAPTURE(name);
    const TrainingOptions options{parse_optimizer(name), 10,
                                  name == "lbfgs" || name == "perturbed-gd" ? 0 : 12};
    Trainer whole(f, start, options), resumed(f, start, options);
    while (whole.steps() < 5) whole.step();
    resumed.restore(whole.snapshot());
    for (int epoch = 0; epoch < 3; ++epoch) {
      with_threads(1, [&] { whole.epoch(); });
      with_threads(3, [&] { resumed.epoch(); });
    }
    CHECK(same(resumed.point(), whole.point()));
    CHECK(resumed.state() == whole.state());
    CHECK(whole.state() != f->state());
    CHECK(f->value(whole.point()).loss < f->value(start).loss);
  }
  CHECK_THROWS_WITH(Trainer(f, start, {parse_optimizer("lbfgs"), 1, 8}), Catch::Contains("--batch-size 0"));
}

TEST_CASE("training in floats follows training in doubles, and continues bit for bit") {
  const auto [exact, start] = regression("mlp:3-100-100-2", 24, "batch");
  const LandscapePtr f = exact->in_precision(Precision::float32);
  for (const std::string name :
       {"gd:decay=0.1", "nesterov", "adagrad:eps=1e-3", "rmsprop:momentum=0.5:eps=0.1", "adamw:eps=1e-3"}) {
    CAPTURE(name);
    const TrainingOptions options{parse_optimizer(name), 10, 12};
    Trainer reference(exact, start, options), whole(f, start, options), resumed(f, start, options);
    for (Trainer* trainer : {&reference, &whole}) trainer->epoch();
    resumed.step();
    resumed.restore(whole.snapshot());
    reference.epoch();
    with_threads(1, [&] { whole.epoch(); });
    with_threads(3, [&] { resumed.epoch(); });
    CHECK((same(resumed.point(), whole.point()) &&
           same_records(resumed.optimizer().snapshot(), whole.optimizer().snapshot())));
    const auto gap = [](const Vector& a, const Vector& b) {
      return norm(moved(a.to_doubles(), -1, b.to_doubles()));
    };
    CHECK(gap(whole.point(), reference.point()) < 1e-3 * gap(start, reference.point()));
    const Vector moment = reference.optimizer().second_moment();
    CHECK(gap(whole.optimizer().second_moment(), moment) <= 1e-3 * norm(moment));
  }
}

TEST_CASE("in a subspace, a minibatch's gradient in floats is that in doubles") {
  const auto [exact, start] = regression("mlp:3-100-100-2", 24);
  const Indices samples{3, 1, 4, 15, 9};
  const Vector z = start.space().resized(40).random({0, "z"});
  for (const ProjectionKind kind : {ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse,
                                    ProjectionKind::structure_aware}) {
    const auto f =
        make_subspace_landscape(exact, std::make_shared<Subspace>(exact->layout(), start, kind, 40, 0));
    Vector expected, found;
    const double loss = f->on_samples(samples)->gradient(z, expected).loss;
    CHECK(f->in_precision(Precision::float32)->minibatch_gradient(z, {samples}, found).loss ==
          Approx(loss).epsilon(1e-5));
    CHECK(norm(moved(found, -1, expected)) < 1e-4 * norm(expected));
  }
}

TEST_CASE("an interrupted run ends as an uninterrupted one") {
  const auto [f, start] = regression("mlp:3-4-2", 24, "batch");
  const TrainingRunOptions options{
      .training = {parse_optimizer("adam"), 60, 7}, .track_every = 100, .watched = f};
  Runner plain;
  const TrainingRun expected = train(f, start, options, plain);
  Remembering runner;
  std::optional<TrainingRun> run;
  int attempts = 0;
  for (; !run && attempts < 20; ++attempts) {
    runner.calls_left = 130;
    try {
      run = train(f, start, options, runner);
    } catch (const Interrupted&) {
      continue;
    }
  }
  REQUIRE(run);
  CHECK(attempts > 2);
  CHECK(same(run->point, expected.point));
  CHECK(run->state == expected.state);
  CHECK(run->epoch_losses == expected.epoch_losses);
  REQUIRE(run->track.size() == 4);
  CHECK(run->track.back()[0] == 240);
  CHECK(entry(run->track[2], "preconditioned_top") == entry(expected.track[2], "preconditioned_top"));
}

TEST_CASE("the track of a quadratic has its closed form") {
  const LandscapePtr f = make_function_landscape(make_function("x1^2 + 5*x2^2"));
  Runner runner;
  const auto track = [&](const char* optimizer) {
    return train(f, host_vector(Doubles{3, 0.1}),
                 {.training = {parse_optimizer(optimizer), 1}, .track_every = 1, .watched = f}, runner)
        .track;
  };
  const TrackRow first = track("gd:lr=0.05").front();
  CHECK(entry(first, "gradient_squared") == Approx(37));
  CHECK(entry(first, "gradient_curvature") == Approx(2 * 36 + 10));
  CHECK(entry(first, "gradient_variance") == 0);
  CHECK(entry(first, "top") == Approx(10));
  CHECK(entry(first, "stability_limit") == Approx(40));
  // After one step of Adam, P is (1 - beta1) |g|.
  const TrackRow adaptive = track("adam:lr=0.01").back();
  CHECK(entry(adaptive, "preconditioned_top") == Approx(10 / (0.1 * 1)));
  CHECK(entry(adaptive, "stability_limit") == Approx(3800));
}

TEST_CASE("the tracked variance is that of minibatch gradients") {
  const Index samples = 30, batch = 10;
  const auto [f, start] = regression("mlp:3-2", samples);
  Vector mean, one;
  f->gradient(start, mean);
  double spread = 0;
  for (Index i = 0; i < samples; ++i) {
    f->on_samples(Indices{i})->gradient(start, one);
    spread += std::pow(norm(moved(one, -1, mean)), 2) / (samples - 1);
  }
  Runner runner;
  const TrainingRun run = train(
      f, start, {.training = {parse_optimizer("gd:lr=1e-300"), 60, batch}, .track_every = 1, .watched = f},
      runner);
  double estimate = 0;
  for (const TrackRow& row : run.track) estimate += entry(row, "gradient_variance") / run.track.size();
  // Drawn without replacement.
  CHECK(estimate == Approx(spread / batch * (samples - batch) / samples).epsilon(0.08));
}

TEST_CASE("a run that diverges keeps a finite point") {
  const auto [f, start] = regression("mlp:3-2", 20);
  Runner runner;
  const TrainingRun run = train(f, start, {.training = {parse_optimizer("gd:lr=20"), 1000, 0}}, runner);
  REQUIRE(run.diverged_at);
  CHECK(run.steps < *run.diverged_at);
  CHECK(all_finite(run.point));
}

}  // namespace
}  // namespace lossland
