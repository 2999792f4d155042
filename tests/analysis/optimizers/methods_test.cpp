#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <fstream>

#include "analysis/optimizers/minimize.hpp"
#include "analysis/optimizers/optimizer.hpp"
#include "analysis/optimizers/race_surface.hpp"
#include "analysis/training/training.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;
using Catch::Contains;

constexpr const char* kThreeKinds = "x1^2 - x2^2 + 4*x3^2";

LandscapePtr formula(const std::string& text, const char* coordinates = "") {
  return make_function_landscape(make_function(text, coordinates));
}

std::vector<RaceRun> race_on(const LandscapePtr& f, const Doubles& start, const char* list,
                             RaceOptions options = {}) {
  options.optimizers = parse_optimizers(list);
  Runner runner;
  return race(f, host_vector(start), options, runner);
}

double gap(ConstSpan a, const Doubles& b) { return norm(moved(a, -1, b)); }
double gap(const Vector& a, const Doubles& b) { return gap(a.to_doubles(), b); }

// The points of a path, end to end.
Doubles flat_path(const RaceRun& run) {
  Doubles all;
  for (const Vector& point : run.path) std::ranges::copy(point.to_doubles(), std::back_inserter(all));
  return all;
}

Trainer trainer_of(const LandscapePtr& f, const Doubles& start, const std::string& optimizer, Index steps) {
  return {f, host_vector(start), {.optimizer = parse_optimizer(optimizer), .epochs = steps}};
}

TEST_CASE("first-order methods give PyTorch's iterates") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const LandscapePtr f = make_function_landscape(make_function("rosenbrock:3"), Precision::float64, backend);
  std::ifstream file("tests/fixtures/optimizers/pytorch_iterates.txt");
  int cases = 0;
  for (std::string name; file >> name; ++cases) {
    Trainer trainer = trainer_of(f, {-0.5, 0.3, 1.1}, name, 100);
    for (const Index step : {1, 2, 25, 50, 75, 100}) {
      CAPTURE(name, step);
      while (trainer.steps() < step) trainer.step();
      Doubles expected(3);
      file >> expected[0] >> expected[1] >> expected[2];
      CHECK(gap(trainer.point(), expected) < 1e-12);
    }
  }
  CHECK(cases == 16);
}

TEST_CASE("long vectors are updated as short ones are, on any number of threads") {
  for (const char* name : {"gd", "nesterov", "adagrad", "rmsprop:momentum=0.5", "adamw"}) {
    const auto trained = [&](Index pairs, int threads) {
      Doubles start, end;
      for (Index i = 0; i < pairs; ++i) start.insert(start.end(), {0.3, -0.7});
      with_threads(threads, [&] {
        Trainer trainer = trainer_of(formula(fmt::format("pairs:{}", pairs)), start, name, 3);
        for (int step = 0; step < 3; ++step) trainer.step();
        end = trainer.point().to_doubles();
      });
      return end;
    };
    const Doubles one = trained(1, 1);
    Doubles expected;
    for (Index i = 0; i < 20'003; ++i) expected.insert(expected.end(), one.begin(), one.end());
    CAPTURE(name);
    CHECK(gap(trained(20'003, 3), expected) == 0);
  }
}

TEST_CASE("each stability limit divides decay from growth") {
  // A huge eps makes the preconditioner a constant.
  for (const char* name : {"gd", "momentum", "momentum:dampening=0.4", "nesterov", "adagrad:eps=1e30",
                           "rmsprop:eps=1e30:momentum=0.6", "adam:eps=1e30", "adamw:eps=1e30:decay=0"}) {
    const std::string optimizer = std::string(name) + ":lr=0.1";
    Trainer probe = trainer_of(formula("x1^2"), {1e-9}, optimizer, 1);
    while (probe.steps() < 400) probe.step();
    const Stability stability = probe.optimizer().stability(0.1).value();
    const double edge =
        stability.limit * (stability.preconditioner.empty() ? 1 : stability.preconditioner.download()[0]);
    for (const double share : {0.99, 1.01}) {
      CAPTURE(name, share);
      Trainer trainer = trainer_of(formula(fmt::format("{}*x1^2/2", share * edge)), {1e-150}, optimizer, 1);
      while (trainer.steps() < 200) trainer.step();
      const double before = std::abs(trainer.point().download()[0]);
      while (trainer.steps() < 400) trainer.step();
      CHECK((std::abs(trainer.point().download()[0]) > before) == (share > 1));
    }
  }
}

TEST_CASE("perturbed descent leaves a saddle of the sphere, and stays at its minimum") {
  const LandscapePtr f = formula(kThreeKinds);
  const ManifoldPtr sphere = make_manifold("sphere", 3);
  const RaceRun plain = race_on(f, {1, 0, 0}, "gd", {.manifold = sphere, .steps = 50}).front();
  CHECK(gap(plain.path.back(), {1, 0, 0}) == 0);
  CHECK(plain.verdict == Verdict::saddle);
  CHECK(plain.saddle_steps == 50);

  int escaped = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const RaceRun run = race_on(f, {1, 0, 0}, "perturbed-gd", {.manifold = sphere, .seed = seed}).front();
    escaped += std::abs(run.losses.back() + 1) < 1e-12 && run.verdict == Verdict::minimum &&
               run.ending == Ending::finished;
  }
  CHECK(escaped >= 99);

  // Also when the steps run out while it waits.
  for (const Index steps : {1, 5, 1000}) {
    const RaceRun run = race_on(f, {0, 1, 0}, "perturbed-gd", {.manifold = sphere, .steps = steps}).front();
    CHECK(gap(run.path.back(), {0, 1, 0}) == 0);
    CHECK(run.losses.back() == -1);
    CHECK(run.perturbations == Doubles{1});
    CHECK((run.ending == Ending::finished) == (steps == 1000));
  }
}

TEST_CASE("perturbed descent needs no tuning") {
  for (const char* factor : {"1e-12", "1", "1e12"}) {
    for (const char* text :
         {"x1^2 - x2^2 + x2^4", "x1^3 - 3*x1*x2^2 + (x1^2 + x2^2)^2", "(x1^2+x2-11)^2 + (x1+x2^2-7)^2"}) {
      CAPTURE(factor, text);
      const RaceRun run =
          race_on(formula(fmt::format("{}*({})", factor, text)), {0, 0}, "perturbed-gd").front();
      CHECK(run.verdict == Verdict::minimum);
      CHECK(run.ending == Ending::finished);
    }
  }
}

TEST_CASE("perturbed descent leaves a saddle however weak its negative curvature is") {
  const double weak = GENERATE(0.06, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7);
  CAPTURE(weak);
  const RaceRun run =
      race_on(formula(fmt::format("x1^2 + {}*(x2^4 - x2^2)", weak)), {0, 0}, "perturbed-gd").front();
  CHECK(run.verdict != Verdict::saddle);
  // The minimum is -weak / 4.
  CHECK(run.losses.back() < -weak / 20);
}

TEST_CASE("every method finds the leading subspace") {
  std::string text = "0";
  for (int i = 0; i < 15; ++i) text += fmt::format(" - {}*x{}^2/2", i / 3, i + 1);
  const Doubles saddle{0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0};
  for (const auto& [name, verdict] :
       {std::pair{"grassmann:5x3", Verdict::minimum}, {"stiefel:5x3", Verdict::inconclusive}}) {
    const ManifoldPtr manifold = make_manifold(name, 15);
    const RaceRun escape = race_on(formula(text), saddle, "perturbed-gd", {.manifold = manifold}).front();
    CAPTURE(name);
    CHECK(escape.losses.front() == -3);
    CHECK(escape.losses.back() == Approx(-4.5).epsilon(1e-13));
    CHECK(escape.verdict == verdict);

    Doubles start(15);
    Random(1, "start").fill_normal(start);
    for (const RaceRun& run :
         race_on(formula(text), manifold->nearest(start), "gd,nesterov,adam:lr=0.05,saddle-free-newton,lbfgs",
                 {.manifold = manifold, .steps = 200})) {
      CAPTURE(run.optimizer.label);
      CHECK(run.losses.back() == Approx(-4.5).epsilon(1e-5));
      CHECK(manifold->distance(run.path.back().to_doubles()) < 1e-14);
    }
  }
}

TEST_CASE("the natural gradient goes straight in the coordinates of its metric") {
  const LandscapePtr f = formula("(x1*cos(x2) + 1)^2 + (x1*sin(x2) - 2)^2", "x1*cos(x2), x1*sin(x2)");
  // From (2, 0) to (-1, 2), on the line 2x + 3y = 4.
  const auto detour = [](const RaceRun& run) {
    double most = 0;
    for (const Vector& point : run.path) {
      const Doubles p = point.to_doubles();
      most = std::max(most, std::abs(p[0] * (2 * std::cos(p[1]) + 3 * std::sin(p[1])) - 4) / std::sqrt(13));
    }
    return most;
  };
  const auto runs = race_on(f, {2, 0}, "natural-gradient:lr=0.002,gd:lr=0.002", {.steps = 2000});
  CHECK(runs[0].losses.back() < 1e-5);
  CHECK(detour(runs[0]) < 0.005);
  CHECK(detour(runs[1]) > 0.2);
}

TEST_CASE("Newton's method goes to the saddle that the saddle-free one leaves") {
  const auto runs = race_on(formula("x1^2 - x2^2"), {0.1, 0.001}, "newton,saddle-free-newton", {.steps = 12});
  CHECK(gap(runs[0].path.back(), {0, 0}) < 1e-14);
  CHECK(runs[0].verdict == Verdict::saddle);
  CHECK(runs[0].ending == Ending::finished);
  CHECK(gap(runs[1].path.back(), {0, 0.001 * 4096}) < 1e-9);
  // Those from x2 = 0.002 to 0.064.
  CHECK(runs[1].saddle_steps == 6);
}

TEST_CASE("second-order methods cope with singular matrices and one variable") {
  for (const char* text : {"(x1 + x2 - 1)^2", "(x1 - 1)^2"}) {
    const LandscapePtr f = formula(text, text[4] == '+' ? "x1 + x2" : "x1");
    for (const RaceRun& run :
         race_on(f, Doubles(f->size(), 3), "newton,saddle-free-newton,natural-gradient,lbfgs")) {
      CAPTURE(text, run.optimizer.label);
      CHECK(run.losses.back() < 1e-20);
      CHECK(run.ending == Ending::finished);
    }
  }
}

TEST_CASE("L-BFGS solves badly conditioned problems") {
  const Minimized valley = minimize(formula("rosenbrock:20"), host_vector(Doubles(20, 0)));
  CHECK(valley.converged);
  CHECK(gap(valley.point, Doubles(20, 1)) < 1e-9);
  CHECK(valley.losses.size() < 200);
  CHECK(gap(minimize(formula("1e8*(x1 - x2)^2 + (x1 + x2 - 2)^2 + 5"), host_vector(Doubles{4, -7})).point,
            {1, 1}) < 1e-6);
  CHECK(minimize(formula("x1 - log(x1)"), host_vector(Doubles{30})).point.download()[0] == Approx(1));
  CHECK_FALSE(minimize(formula("rosenbrock"), host_vector(Doubles{0, 0}), {.max_steps = 3}).converged);
}

TEST_CASE("a diverging run is reported, and neither stops the others nor widens the surface") {
  const LandscapePtr f = formula("x1^2 + 3*x2^2");
  const auto runs = race_on(f, {1, 1}, "gd:lr=1,gd:lr=0.1", {.steps = 200});
  CHECK(runs[0].ending == Ending::diverged);
  CHECK(std::isfinite(runs[0].losses.back()));
  CHECK_FALSE(runs[0].verdict);
  CHECK(runs[1].verdict == Verdict::minimum);

  Runner runner;
  const RaceSurface surface = surface_under(runs, f, nullptr, 7, runner);
  CHECK(surface.grid.y.back() < 5);
  CHECK(surface.losses[2 * 7 + 5] ==
        Approx(std::pow(surface.grid.x[5], 2) + 3 * std::pow(surface.grid.y[2], 2)));
  CHECK(surface.positions[1] == flat_path(runs[1]));
}

TEST_CASE("paths that lie in a plane get that plane") {
  const LandscapePtr f = formula("(x1 + x2)^2 + 3*(x3 - x4)^2");
  for (const Doubles& start : {Doubles{1, 2, 3, 5}, Doubles{1, 2, 0, 0}, Doubles{0, 0, 0, 0}}) {
    const auto runs = race_on(f, start, "gd,momentum", {.steps = 30});
    Runner runner;
    const RaceSurface surface = surface_under(runs, f, nullptr, 5, runner);
    const auto at = [&](double x, double y) {
      return moved(moved(surface.origin, x, surface.directions[0]), y, surface.directions[1]);
    };
    CHECK(norm(surface.distances[1]) < 1e-7);
    CHECK(norm(surface.directions[1]) == Approx(1));
    CHECK(gap(at(surface.positions[0][0], surface.positions[0][1]), start) < 1e-7);
    CHECK(surface.losses[3] == Approx(f->value(at(surface.grid.x[3], surface.grid.y[0])).loss));
  }
}

TEST_CASE("a long path is thinned evenly") {
  const LandscapePtr f = formula("pairs:150000");
  const RaceRun run =
      race_on(f, Doubles(f->size(), 1), "gd:lr=0.5", {.steps = 19, .max_products = 32}).front();
  CHECK(run.path_steps == Doubles{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 19});
  for (Index i = 0; i < std::ssize(run.path); ++i)
    CHECK(run.path[i].to_doubles().back() == std::pow(0.5, run.path_steps[i]));
}

TEST_CASE("gradient noise has the size asked for, and is the same for each racer") {
  const auto runs =
      race_on(formula("0*x2000"), Doubles(2000), "gd:lr=1,sgd:lr=1", {.steps = 4, .gradient_noise = 3});
  CHECK(norm(runs[0].path.back()) == Approx(3 * std::sqrt(4 * 2000)).epsilon(0.05));
  CHECK(gap(flat_path(runs[0]), flat_path(runs[1])) == 0);
}

TEST_CASE("coefficients reach the optimisers that have them") {
  const auto all = parse_optimizers("gd, momentum,adam:lr=0.5,beta2=0.9", {.lr = 0.1, .momentum = 0.7});
  REQUIRE(all.size() == 3);
  CHECK((all[0].lr == 0.1 && !all[0].momentum && all[1].momentum == 0.7));
  CHECK((all[2].lr == 0.5 && all[2].beta2 == 0.9 && all[2].label == "adam:lr=0.5:beta2=0.9"));
  CHECK(parse_optimizer("sgd", {.momentum = 0.7}).momentum == 0.7);

  const std::pair<const char*, const char*> mistakes[] = {
      {"adma", "unknown optimizer"},  {"gd,", "unknown optimizer"},   {"adam:0.1", "NAME=VALUE"},
      {"adam:rate=1", "beta1"},       {"gd:beta1=0.5", "no 'beta1'"}, {"gd:lr=fast", "takes a number"},
      {"gd:lr=0", "above 0"},         {"gd:lr=inf", "above 0"},       {"adam:beta2=1", "below 1"},
      {"gd:gamma=0.5", "no 'gamma'"}, {"lbfgs:history=2.5", "whole"}, {"gd:schedule=linear", "cosine"}};
  for (const auto& [text, words] : mistakes) CHECK_THROWS_WITH(parse_optimizers(text), Contains(words));
  CHECK_THROWS_WITH(parse_optimizers("gd", {.beta1 = 0.5}), Contains("--beta1 has no effect"));
}

}  // namespace
}  // namespace lossland
