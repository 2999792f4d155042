#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <map>

#include "analysis/alignment/orders.hpp"
#include "io/figures/describe/describe.hpp"
#include "io/models/load_model.hpp"
#include "io/models/model_file.hpp"
#include "tests/tools/run.hpp"

namespace lossland {
namespace {

using Catch::Contains;
using testing::refusal_of;
using testing::result_of;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

constexpr const char* kMuellerBrown =
    "(-200)*exp(-(x1-1)^2-10*x2^2) - 100*exp(-x1^2-10*(x2-0.5)^2)"
    " - 170*exp(-6.5*(x1+0.5)^2+11*(x1+0.5)*(x2-1.5)-6.5*(x2-1.5)^2)"
    " + 15*exp(0.7*(x1+1)^2+0.6*(x1+1)*(x2-1)+0.7*(x2-1)^2)";

const Words kData{"--data", "spirals"};

// Three seeds of a small network, trained once for all tests.
const std::string& model(const std::string& normalization, int seed) {
  static const testing::Scratch scratch;
  static std::map<std::pair<std::string, int>, std::string> files;
  std::string& file = files[{normalization, seed}];
  if (!file.empty()) return file;
  file = scratch / (normalization + std::to_string(seed) + ".h5");
  const Words words{"train", "mlp:2-48-48-2", "--normalization", normalization,        "--epochs", "60",
                    "--lr",  "0.01",          "--seed",          std::to_string(seed), "-o",       file};
  REQUIRE(testing::run(words + kData).status == kDone);
  return file;
}

Words figures_of(const std::string& file) {
  Words names;
  for (const figures::Figure& figure : figures::describe({{file, read_report(file)}}).figures)
    names.push_back(figure.name);
  return names;
}

TEST_CASE("align writes the same function, and measures the barriers that slice does") {
  const std::string normalization = GENERATE("none", "batch"), method = GENERATE("weights", "activations");
  const testing::Scratch scratch;
  const std::string a = model(normalization, 1), b = model(normalization, 2), out = scratch / "aligned.h5";
  REQUIRE(testing::run(Words{"align", a, "--to", b, "--method", method, "-o", out} + kData).status == kDone);
  const Report found = read_report(out).content.group("align");
  CHECK(found.integer("groups") == 2);
  CHECK(found.number("distance_after") < found.number("distance_before"));
  CHECK(found.number("distance_after") ==
        Approx(norm(moved(parameters_of(load_model(out)), -1, parameters_of(load_model(a))))));
  CHECK(result_of(Words{"evaluate", out} + kData).number("loss") ==
        Approx(result_of(Words{"evaluate", b} + kData).number("loss")).epsilon(1e-4));

  const auto barrier = [&](const Words& more) {
    return result_of(Words{"slice", a} + more + kData).number("barrier");
  };
  CHECK(found.number("barrier_after") < found.number("barrier_before"));
  CHECK(found.number("barrier_before") == Approx(barrier({"--to", b})).epsilon(1e-3));
  CHECK(found.number("barrier_after") == Approx(barrier({"--to", out})).epsilon(1e-3));
  CHECK(barrier({"--to", b, "--align", "--method", method}) == barrier({"--to", out}));
  CHECK(figures_of(out) == Words{"barrier", "barrier-accuracy"});
}

TEST_CASE("a model and a reordering of it have no barrier, in every command") {
  const testing::Scratch scratch;
  const std::string a = model("none", 1), twin = scratch / "twin.h5";
  REQUIRE(testing::run({"align", model("none", 2), "--to", a, "-o", twin}).status == kDone);
  CHECK(result_of({"align", a, "--to", twin}).number("distance_after") == 0);
  CHECK(result_of(Words{"slice", a, "--to", twin} + kData).number("barrier") > 0.1);
  for (const char* command : {"slice", "connect"})
    CHECK(result_of(Words{command, a, "--to", twin, "--align"} + kData).number("barrier") < 1e-6);
  CHECK(result_of(Words{"merge", a, "--to", twin} + kData).number("loss") ==
        result_of(Words{"evaluate", a} + kData).number("loss"));
}

TEST_CASE("merge writes the model that it scores, which is the middle of the slice") {
  const std::string normalization = GENERATE("none", "batch");
  const Words repair = GENERATE(Words{}, Words{"--repair"});
  const testing::Scratch scratch;
  const Words pair = Words{model(normalization, 1), "--to", model(normalization, 2)} + repair + kData;
  REQUIRE(testing::run(Words{"merge", "-o", scratch / "merged.h5"} + pair).status == kDone);
  const Report merged = read_report(scratch / "merged.h5").content.group("merge");
  const Report scored = result_of(Words{"evaluate", scratch / "merged.h5"} + kData);
  CHECK(merged.number("loss") == Approx(scored.number("loss")).epsilon(1e-6));
  CHECK(merged.number("accuracy") == scored.number("accuracy"));
  CHECK(merged.number("loss") < merged.list("stages").front().number("loss"));
  CHECK(merged.number("loss") ==
        Approx(result_of(Words{"slice", "--align", "--x=0:1:3"} + pair).vector("loss")[1]).epsilon(1e-4));
  CHECK(figures_of(scratch / "merged.h5") == Words{"merge"});
}

TEST_CASE("merge without aligning is the plain mean, and needs no data") {
  const testing::Scratch scratch;
  const std::string a = model("none", 1), b = model("none", 2), c = model("none", 3),
                    out = scratch / "mean.h5";
  REQUIRE(testing::run({"merge", a, "--to", b, "--to", c, "--no-align", "-o", out}).status == kDone);
  std::vector<Vector> points;
  for (const std::string& file : {a, b, c, out}) points.push_back(parameters_of(load_model(file)));
  CHECK(norm(combination(Doubles{1, 1, 1, -3}, points)) < 1e-6 * norm(points[0]));
}

TEST_CASE("a model may be merged in twice, to give it more weight") {
  const std::string a = model("none", 1), b = model("none", 2);
  CHECK(result_of({"merge", a, "--to", b, "--to", b}).list("models").size() == 3);
}

TEST_CASE("a repaired plane passes through each of its three models") {
  const Report slice = result_of(Words{"slice", model("none", 1), "--to", model("none", 2), "--to",
                                       model("none", 3), "--align", "--repair", "--x=3", "--y=3"} +
                                 kData);
  const Report& models = slice.group("models");
  for (int i = 0; i < 3; ++i)
    CHECK(models.vector("loss")[i] == Approx(models.vector("own_loss")[i]).epsilon(1e-3));
}

TEST_CASE("connect finds a low curve between two networks") {
  const std::string normalization = GENERATE("none", "batch"), curve = GENERATE("bezier", "chain");
  const Words pair = Words{model(normalization, 1), "--to", model(normalization, 2)} + kData;
  const Report found = result_of(Words{"connect", "--curve", curve} + pair);
  CHECK(found.number("line_barrier") ==
        Approx(result_of(Words{"slice"} + pair).number("barrier")).epsilon(1e-3));
  CHECK(found.number("barrier") < 0.1 * found.number("line_barrier"));
  CHECK(found.vector("loss").front() == found.group("line").vector("loss").front());
  CHECK(found.vector("loss").back() == found.group("line").vector("loss").back());
  CHECK(found.group("plane").number("off_plane") < 1e-5);
}

TEST_CASE("connect leaves a line that is stationary by symmetry, whatever the scale of the loss") {
  const std::string scale = GENERATE("1", "1e-9", "1e9");
  const Report found =
      result_of({"connect", "--function", scale + "*(x1^2+x2^2-1)^2", "--at=-1,0", "--to", "1,0"});
  CHECK(found.number("line_barrier") == Approx(std::stod(scale)));
  CHECK(found.number("barrier") < 1e-3 * std::stod(scale));
}

TEST_CASE("the mountain pass of the Mueller-Brown potential is its highest saddle") {
  const Words curve =
      GENERATE(Words{}, Words{"--curve", "chain", "--bends", "1"}, Words{"--bends", "2", "--seed", "5"});
  const Report found = result_of(
      Words{"connect", "--function", kMuellerBrown, "--at=-0.558,1.442", "--to", "0.623,0.028", "--saddle"} +
      curve);
  const Report& saddle = found.group("saddle");
  CHECK(saddle.vector("point")[0] == Approx(-0.822002).margin(1e-6).epsilon(0));
  CHECK(saddle.vector("point")[1] == Approx(0.624313).margin(1e-6).epsilon(0));
  CHECK(saddle.number("loss") == Approx(-40.6648).margin(1e-4).epsilon(0));
  CHECK(saddle.text("verdict") == "saddle");
  CHECK(saddle.integer("negative") == 1);
}

TEST_CASE("a pass is found off the straight line in several dimensions, and none where there is none") {
  // The valley floor is x2 = x3 = 1 - x1^2, and its highest point is (0, 1, 1).
  const Report found = result_of({"connect", "--function", "(x1^2-1)^2 + 5*(x2+x1^2-1)^2 + 3*(x3-x2)^2",
                                  "--at=-1,0,0", "--to", "1,0,0", "--saddle"});
  CHECK_THAT(found.group("saddle").vector("point"), Catch::Approx(Doubles{0, 1, 1}).margin(1e-7));
  CHECK(found.group("saddle").number("height") == Approx(1));
  CHECK_FALSE(result_of({"connect", "--function", "x1^2+x2^2", "--at", "0,0", "--to", "1,1", "--saddle"})
                  .has("saddle"));
}

TEST_CASE("a narrow ridge counts in the barrier, and has its pass") {
  // Every path crosses the ridge at x1 = 0.07. The second term is 0.1 or 0 at the ends.
  const auto [rest, height] =
      GENERATE(std::pair("0.1*x1^2", 0.90049), std::pair("0.3*(x1^2-1)^2*(1-x1)", 1.27629));
  const Words words{"connect",   "--function", std::string("exp(-2000*(x1-0.07)^2) + x2^2 + ") + rest,
                    "--at=-1,0", "--to",       "1,0"};
  const Report found = result_of(words + Words{"--saddle"});
  REQUIRE(found.has("saddle"));
  CHECK(found.group("saddle").number("height") == Approx(height).epsilon(1e-5));
  CHECK(found.group("saddle").integer("negative") == 1);
  CHECK(found.number("barrier") == Approx(height).epsilon(0.01));
  const Report coarse = result_of(words + Words{"--points", "5"});
  CHECK(coarse.number("line_barrier") == Approx(height).epsilon(0.01));
  CHECK(coarse.vector("t").size() == 5);
}

TEST_CASE("a path across a gap in the formula's domain is not said to have no pass") {
  const testing::Scratch scratch;
  CHECK(testing::run({"connect", "--function", "sqrt(x1^2-0.25)+x2^2", "--at=-1,0", "--to", "1,0", "--saddle",
                      "-o", scratch / "gap.h5"})
            .status == kNotConverged);
}

TEST_CASE("a model with the same tensors and another activation is refused") {
  const testing::Scratch scratch;
  const std::string other = scratch / "tanh.h5";
  REQUIRE(testing::run({"convert", "mlp:2-48-48-2", "--activation", "tanh", "-o", other}).status == kDone);
  for (const Words& command :
       {Words{"align"}, {"merge"}, {"connect"}, {"analyze"}, Words{"slice", "--align"}})
    CHECK_THAT(refusal_of(command + Words{model("none", 1), "--to", other} + kData),
               Contains("computes other outputs"));
}

TEST_CASE("the pass between two minima of a smooth network is a critical point below the curve") {
  const testing::Scratch scratch;
  const Words problem = kData + Words{"--samples", "64", "--weight-decay", "0.001", "--precision", "float64"};
  const std::string a = scratch / "a.h5", b = scratch / "b.h5";
  REQUIRE(testing::run(Words{"train", "mlp:2-2-2", "--activation", "tanh", "--optimizer", "lbfgs",
                             "--batch-size", "0", "--epochs", "400", "-o", a} +
                       problem)
              .status == kDone);
  // Exchanging the two hidden units gives another minimum.
  const Model first = load_model(a);
  hdf5::write_file(b, [&](const hdf5::Group& root) {
    write_model(root, reordered(first, symmetry_of(first), {{1, 0}}));
  });
  const Report found = result_of(Words{"connect", a, "--to", b, "--saddle"} + problem);
  const Report& saddle = found.group("saddle");
  CHECK(saddle.text("verdict") == "saddle");
  CHECK(saddle.integer("negative") == 1);
  CHECK(saddle.number("height") > 0);
  CHECK(saddle.number("height") < 1.01 * found.number("barrier"));
}

TEST_CASE("analyze --to shows all four paths, and its plan repeats them") {
  const testing::Scratch scratch;
  const Words words = Words{"analyze", model("batch", 1), "--to", model("batch", 2)} + kData;
  REQUIRE(testing::run(words + Words{"--budget", "10s", "-o", scratch / "timed.h5"}).status == kDone);
  const Report timed = read_report(scratch / "timed.h5").content;
  Words names;
  for (const Report& path : timed.group("basins").list("paths")) names.push_back(path.text("name"));
  CHECK(names == Words{"straight", "aligned", "repaired", "curved"});
  CHECK(figures_of(scratch / "timed.h5") == Words{"barrier", "curve", "barrier-accuracy"});
  CHECK(std::filesystem::exists(scratch / "timed.html"));

  REQUIRE(testing::run(words + Words{"--plan", timed.group("analyze").texts("plan").at(0), "-o",
                                     scratch / "planned.h5"})
              .status == kDone);
  CHECK(to_json(read_report(scratch / "planned.h5").content.group("basins")) ==
        to_json(timed.group("basins")));
}

TEST_CASE("models and options that do not fit are refused") {
  const testing::Scratch scratch;
  const std::string a = model("none", 1), b = model("none", 2), narrow = scratch / "narrow.h5";
  REQUIRE(testing::run({"convert", "mlp:2-48-40-2", "-o", narrow}).status == kDone);
  for (const char* command : {"align", "merge", "connect", "analyze"})
    CHECK_THAT(refusal_of(Words{command, a, "--to", narrow} + kData),
               Contains("misshapen: fc2.weight (40x48, where the model has 48x48)"));
  CHECK_THAT(refusal_of({"align", a}), Contains("Give --to once"));
  CHECK_THAT(refusal_of({"align", a, "--to", b, "--method", "activations"}), Contains("Give --data"));
  CHECK_THAT(refusal_of({"merge", a, "--to", b, "--repair"}), Contains("Give --data"));
  CHECK_THAT(refusal_of({"merge", model("batch", 1), "--to", model("batch", 2)}),
             Contains("BatchNorm") && Contains("Give --data"));
  CHECK_THAT(refusal_of(Words{"slice", a, "--align"} + kData), Contains("--to"));
  CHECK_THAT(
      refusal_of(Words{"connect", model("batch", 1), "--to", model("batch", 2), "--batch-norm", "stored"} +
                 kData),
      Contains("Leave out --batch-norm"));
  CHECK_THAT(refusal_of({"connect", "--function", "x1+x2", "--to", "1,2,3"}), Contains("3 numbers"));
  CHECK_THAT(refusal_of({"connect", "--function", "x1+x2", "--to", "1,2", "--align"}), Contains("formula"));
}

}  // namespace
}  // namespace lossland
