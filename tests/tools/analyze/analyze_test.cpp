#include <catch2/catch.hpp>
#include <cstdlib>

#include "analysis/overview/budget.hpp"
#include "io/names.hpp"
#include "tests/tools/run.hpp"
#include "tools/commands/analyze/steps.hpp"

namespace lossland::testing {
namespace {

using Catch::Contains;
using Words = std::vector<std::string>;

const Words kNetwork{"mlp:2-8-8-2", "--data", "spirals", "--samples", "64"};

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

Problem spirals() {
  return Problem::load(Settings(problem_options()).set("model", "mlp:2-8-8-2").set("data", "spirals"));
}

TEST_CASE("the budget holds however wrong the estimates are") {
  const double slowdown = GENERATE(0.2, 1.0, 3.0, 10.0, 100.0, 1e4);
  const std::vector<Part> parts = parts_of_analysis(spirals(), false);
  const Speeds speeds{{1e-5, 1e-6}, {1e-5, 3e-6}, {1e-4, 1e-5}};
  constexpr double kBudget = 60;
  double now = 0;
  Runner runner;
  Budget budget(
      kBudget, true, speeds, 50'000, [&] { return now; }, runner);
  std::size_t finished = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto attempt = [&](const Step& step, Runner& watched) {
      const Index samples = step.size("samples").value();
      Index effort = 0;
      while (step_of(parts[i], {effort, samples}).sizes != step.sizes) ++effort;
      // Only the first part, which shows how slow the machine is, runs at its predicted speed.
      const double seconds = parts[i].efforts[effort].seconds(speeds, samples) * (i == 0 ? 1 : slowdown);
      for (int tick = 0; tick < 1000; ++tick) {
        watched.step("work", tick, 1000);
        now += seconds / 1000;
      }
    };
    finished += budget.spend(std::span(parts).subspan(i), i == 0, attempt).has_value() ? 1 : 0;
  }
  CAPTURE(slowdown);
  CHECK(now <= (slowdown < 1e3 ? 1.02 : 4) * kBudget);
  CHECK(now >= 0.15 * kBudget);
  if (slowdown <= 10) CHECK(finished == parts.size());
}

TEST_CASE("sizes fit the time, and grow with it") {
  const Speeds speeds{{1e-4, 1e-5}, {1e-4, 3e-5}, {1e-3, 1e-4}};
  for (const Part& part : parts_of_analysis(spirals(), true)) {
    CHECK(!fit(part, speeds, 5000, 1e-4));
    Index effort = std::ssize(part.efforts);
    for (double seconds = 1e-3; seconds < 1e5; seconds *= 3) {
      const std::optional<Choice> choice = fit(part, speeds, 5000, seconds);
      if (!choice) continue;
      REQUIRE(part.efforts[choice->effort].seconds(speeds, choice->samples) <= seconds);
      REQUIRE(choice->effort <= effort);
      effort = choice->effort;
    }
    CHECK(effort == 0);
  }
}

TEST_CASE("analyze composes the commands, and its plan repeats it exactly") {
  const Scratch scratch;
  const Ran ran =
      run(Words{"analyze"} + kNetwork + Words{"--budget", "1h", "--json", "-o", scratch / "a.html"});
  REQUIRE(ran.status == kDone);
  const Report first = read_report(scratch / "a.h5").content;
  CHECK(first.group("analyze").texts("left_out").empty());
  CHECK(first.has("xdirection"));
  CHECK(first.group("slice").vector("loss") == result_of(Words{"slice"} + kNetwork).vector("loss"));
  CHECK(first.group("spectrum").vector("top") == result_of(Words{"spectrum"} + kNetwork).vector("top"));

  Words plan;
  for (const std::string& step : first.group("analyze").texts("plan")) plan = plan + Words{"--plan", step};
  CHECK(run_in_scratch(Words{"analyze"} + kNetwork + plan + Words{"--budget", "0.001", "--json"}).out ==
        ran.out);
  const std::string page = read_file(scratch / "a.html");
  for (const std::string& text : {join(plan, " "), std::string("id=\"layers\""), std::string("Verdict")}) {
    CHECK(page.find(text) != std::string::npos);
  }
}

TEST_CASE("analyze searches for the eigenpairs once for each set of samples") {
  const Words network{"mlp:2-24-24-2", "--data", "spirals", "--samples", "64"};
  const auto analyzed = [&](const std::string& spectrum) {
    const Scratch scratch;
    run(Words{"analyze"} + network +
        Words{"--plan", spectrum, "--plan", "classify", "--plan", "eigen_slice:x=3,y=3", "-o",
              scratch / "a.h5"});
    return read_report(scratch / "a.h5").content;
  };
  const Report alone = result_of(Words{"classify"} + network);
  const Report shared = analyzed("spectrum");
  const Doubles ends{shared.group("spectrum").vector("top")[0], shared.group("spectrum").vector("bottom")[0]};
  CHECK(shared.group("classify").integer("products") == 1);
  CHECK(shared.group("classify").vector("top")[0] == ends[0]);
  CHECK(shared.group("eigen_slice").vector("eigenvalues") == ends);
  // Pairs from other samples are no answer, and neither are unfinished ones.
  CHECK(analyzed("spectrum:samples=32").group("classify").vector("bottom") == alone.vector("bottom"));
  const Report continued = analyzed("spectrum:top=1,bottom=1,max-products=8").group("classify");
  CHECK(continued.integer("products") > 1);
  CHECK(continued.vector("bottom")[0] ==
        Approx(alone.vector("bottom")[0]).margin(1e-4 * alone.number("norm")));
}

TEST_CASE("analyze says what it left out, and keeps other files") {
  const Scratch scratch;
  const Words command = Words{"analyze"} + kNetwork + Words{"--budget", "1e-9", "-o", scratch / "a.h5"};
  write_file(scratch / "a.html", "mine");
  CHECK_THAT(run(command).err, Contains("a.html exists"));
  CHECK_THAT(run(command + Words{"--force"}).out, Contains("Left out: the random slice, for lack of time"));
  CHECK(read_start(scratch / "a.html", 9) == "<!DOCTYPE");

  CHECK_THAT(refusal_of(Words{"analyze"} + kNetwork + Words{"--plan", "slise"}), Contains("the parts are"));
  CHECK_THAT(refusal_of(Words{"analyze"} + kNetwork + Words{"--plan", "slice:to=b.h5"}),
             Contains("samples, x, y"));
  CHECK_THAT(run_in_scratch({"analyze", "--function", "x1^2", "--at", "0", "--budget", "1h"}).out,
             Contains("local minimum") && !Contains("Left out"));
}

TEST_CASE("plot draws every kind of report") {
  const Scratch scratch;
  const std::string model = scratch / "0.h5";
  const Words data{"--data", "spirals", "--samples", "32"};
  const Words run_of{"--trajectory", scratch / "steps"};
  const Words small{"--x", "5", "--y", "3"};
  const Words sphere{"--function", "x1^2 - x2^2 + 4*x3^2", "--at", "1,0,0", "--manifold", "sphere"};
  const std::pair<Words, std::string> cases[] = {
      {Words{"train", "mlp:2-4-2", "--epochs", "3", "--track", "1", "--checkpoints", scratch / "steps"} +
           data,
       "training, track"},
      {Words{"slice", model, "--x", "5", "--repeats", "2", "--only", "fc1*"} + data, "slice, accuracy"},
      {Words{"slice", model, "--directions", "eigen", "--curvature"} + data + small,
       "slice, surface, quadratic, curvature, accuracy"},
      {Words{"slice", "--directions", "pca"} + run_of + data + small,
       "slice, surface, checkpoints, accuracy"},
      {Words{"spectrum", model, "--density", "--per-layer"} + data,
       "density, eigenvalues, layers, layer-densities, layer-distances"},
      {Words{"spectrum"} + run_of + data, "series"},
      {Words{"sharpness", model} + data, "sharpness"},
      {{"classify", "--function", "himmelblau", "--survey", "5"}, "survey"},
      {{"classify", "--function", "himmelblau", "--at", "0", "--refine"}, "eigenvalues, refinement"},
      {{"optimize", "--function", "beale", "--at", "1", "--steps", "9", "--grid", "5"},
       "paths, surface, progress"},
      {{"optimize", "--function", "x1^4", "--at", "1", "--steps", "9", "--grid", "5"}, "paths, progress"},
      {Words{"optimize", "--steps", "9", "--grid", "5"} + sphere, "sphere, progress"},
      {{"dimension", "--function", "rosenbrock:4", "--at", "0", "--dims", "1,4", "--seeds", "2"},
       "dimension"}};
  Words reports;
  for (const auto& [command, figures] : cases) {
    reports.push_back(scratch / (std::to_string(reports.size()) + ".h5"));
    const Ran made = run(command + Words{"-o", reports.back()});
    INFO(join(command, " ") + "\n" + made.err);
    CHECK_THAT(run({"plot", reports.back(), "-o", reports.back() + ".csv"}).out,
               Catch::EndsWith(".csv: " + figures + "\n"));
  }
  const Ran all = run(Words{"plot"} + reports + Words{"-o", scratch / "all.svg"});
  CHECK(all.err.empty());
  for (const char* note : {"Not alike in directions", "Not alike in tensors varied"})
    CHECK(read_file(scratch / "all.svg").find(note) != std::string::npos);
}

TEST_CASE("plot writes each format, and refuses what it cannot") {
  const Scratch scratch;
  const std::string report = scratch / "slice.h5";
  REQUIRE(run({"slice", "--function", "beale", "--at", "1", "--x", "7", "--y", "5", "-o", report}).status ==
          kDone);
  const auto plot = [&](const std::string& name, const Words& more = {}) {
    return run(Words{"plot", report, "-o", scratch / name} + more).err;
  };
  for (const auto& [name, start] : {std::pair{"a.PNG", "\x89PNG"}, {"a.pdf", "%PDF"}, {"a.vtp", "<?xm"}}) {
    CHECK(plot(name, {"--figure", "surface"}).empty());
    CHECK(read_start(scratch / name, 4) == start);
  }
  CHECK(plot("theirs.h5", {"--layout", "loss-landscape"}).empty());
  CHECK(hdf5::open(scratch / "theirs.h5").dataset("train_loss").shape() == Shape{5, 7});

  CHECK_THAT(plot("a.pdf"), Contains("--force"));
  CHECK_THAT(plot("a.jpg"), Contains(".html, .png"));
  CHECK_THAT(plot("b.png", {"--figure", "surfac"}), Contains("Did you mean surface?"));
  const std::string path = std::getenv("PATH");
  setenv("PATH", scratch.folder().c_str(), 1);
  CHECK_THAT(plot("b.png"), Contains("apt-get install gnuplot-nox"));
  CHECK(plot("b.html").empty());
  setenv("PATH", path.c_str(), 1);
  CHECK(!std::filesystem::exists(scratch / "b.png"));
}

}  // namespace
}  // namespace lossland::testing
