#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "io/models/load_model.hpp"
#include "io/models/model_file.hpp"
#include "io/reports/rows.hpp"
#include "io/reports/surface_file.hpp"
#include "landscapes/core/random.hpp"
#include "tests/tools/run.hpp"
#include "tools/commands/forecast.hpp"
#include "tools/problem/checkpoints.hpp"

namespace lossland::testing {
namespace {

using Words = std::vector<std::string>;
using Catch::Contains;

const std::string kFolder = "tests/fixtures/slices/";
const std::string kImages = kFolder + "images.h5";
const std::string kNormed = kFolder + "normed.onnx";

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Report on_images(const Words& words) { return result_of(words + Words{"--data", kImages}); }
Report of_formula(const std::string& formula, const Words& words) {
  return result_of(Words{"slice", "--function", formula} + words);
}

// Checkpoints 1, 2, 10 and 30 of a random walk in the parameters and statistics of normed.onnx.
struct Walk {
  Scratch scratch;
  Words files;

  Walk() {
    Model model = load_model(kNormed);
    Random random(0, "walk");
    for (const char* step : {"1", "2", "10", "30"}) {
      Doubles point = parameters_of(model).to_doubles();
      State state = state_of(model);
      for (double& entry : point) entry += 0.1 * random.normal();
      for (double& entry : state) entry += 0.1 * random.uniform();
      model = with_parameters(model, host_vector(point).in(Precision::float32), state);
      save_model(files.emplace_back(scratch / (std::string("run7-step") + step + ".h5")), model);
    }
  }
};

TEST_CASE("the centre of a slice is what evaluate gives") {
  const std::string mode = GENERATE("stored", "recompute", "batch");
  const Words common{kNormed, "--batch-norm",   mode, "--test-data", kImages, "--samples",
                     "14",    "--weight-decay", "0.1"};
  const Report expected = on_images(Words{"evaluate"} + common);
  const Report slice = on_images(Words{"slice", "--x", "-1:1:3", "--y=-1:2:4"} + common);
  CHECK(slice.array("loss").shape() == Shape{4, 3});
  for (const char* key : {"loss", "accuracy", "standard_error", "data_loss", "test_loss", "test_accuracy"}) {
    CHECK(slice.array(key)[4] == Approx(expected.number(key)).epsilon(1e-6));
  }
}

TEST_CASE("Keras and ONNX give one network the same filters") {
  std::vector<std::vector<Doubles>> squares;
  for (const char* file : {"twin.keras", "twin.onnx"}) {
    const Scratch scratch;
    REQUIRE(run({"slice", kFolder + file, "--data", kImages, "--x=0:0:1", "-o", scratch / "r.h5"}).status ==
            0);
    const Report direction = read_report(scratch / "r.h5").content.group("xdirection");
    const Layout layout = parameter_layout(load_model(kFolder + file));
    squares.emplace_back();
    for (const Parameter& tensor : layout.tensors()) {
      Doubles& sums = squares.back().emplace_back(tensor.filter_count());
      for (Index i = 0; i < tensor.size(); ++i)
        sums[tensor.filter_of(i)] += std::pow(direction.array(tensor.name)[i], 2);
    }
  }
  const std::vector<std::size_t> units{4, 8, 3, 5, 3};
  for (std::size_t layer = 0; layer < units.size(); ++layer) {
    REQUIRE(squares[0][2 * layer].size() == units[layer]);
    CHECK(std::ranges::min(squares[0][2 * layer]) > 0);
    CHECK_THAT(squares[0][2 * layer], Catch::Approx(squares[1][2 * layer]));
    for (const auto& model : squares) CHECK(norm(model[2 * layer + 1]) == 0);
  }
}

TEST_CASE("numbered direction files give PyTorch's losses, and a report gives its own again") {
  const std::string file = kFolder + GENERATE("weights.h5", "states.h5");
  const Scratch scratch;
  const Words slice{"slice", kNormed, "--data", kImages, "--x=-1:2:3", "--y=0:1:2", "--directions"};
  REQUIRE(run(slice + Words{file, "-o", scratch / "r.h5"}).status == 0);
  const Doubles loss = read_report(scratch / "r.h5").content.group("slice").vector("loss");
  CHECK_THAT(loss,
             Catch::Approx(hdf5::open(file).dataset("expected_loss").read().to_doubles()).epsilon(1e-5));
  CHECK(result_of(slice + Words{scratch / "r.h5"}).vector("loss") == loss);
  CHECK(result_of(slice + Words{file, "--only", "7.*"}).vector("loss") ==
        result_of(slice + Words{scratch / "r.h5", "--only", "7.*", "--batch-norm", "stored"}).vector("loss"));
}

TEST_CASE("a direction file that does not fit is refused") {
  const auto refusal = [](const std::vector<std::pair<std::string, Doubles>>& tensors) {
    const Scratch scratch;
    hdf5::write_file(scratch / "d.h5", [&](const hdf5::Group& root) {
      for (const auto& [name, values] : tensors) root.write(name, Array({std::ssize(values)}, values));
    });
    return refusal_of({"slice", "--function", "x1*x2", "--y", "3", "--directions", scratch / "d.h5"});
  };
  CHECK_THAT(refusal({{"other", {1, 2}}}), Contains("no group /xdirection"));
  CHECK_THAT(refusal({{"xdirection/w", {1, 2}}}), Contains("no tensor x"));
  CHECK_THAT(refusal({{"xdirection/x", {1, 2}}, {"xdirection/w", {1}}}), Contains("holds w"));
  CHECK_THAT(refusal({{"xdirection/0", {1, 2, 3}}}), Contains("has shape 3"));
  CHECK_THAT(refusal({{"xdirection/0", {1, 2}}, {"xdirection/1", {1}}}), Contains("2 numbered tensors"));
  CHECK_THAT(refusal({{"xdirection/x", {1, std::nan("")}}}), Contains("NaN"));
  CHECK_THAT(refusal({{"xdirection/x", {1, 2}}}), Contains("d.h5 has only one"));
}

TEST_CASE("a line or plane through models meets them in every BatchNorm mode") {
  const Walk walk;
  const std::string mode = GENERATE("stored", "recompute", "batch");
  const Words given = mode == "recompute" ? Words{} : Words{"--batch-norm", mode};
  std::vector<Report> own;
  for (int i = 0; i < 3; ++i)
    own.push_back(on_images({"evaluate", walk.files[i], "--batch-norm", mode, "--test-data", kImages}));

  const Report line = on_images(
      Words{"slice", walk.files[0], "--to", walk.files[1], "--x=0:1:3", "--test-data", kImages} + given);
  CHECK(line.text("batch_norm") == mode);
  for (const char* key : {"loss", "test_loss"}) {
    CHECK(line.array(key)[0] == Approx(own[0].number(key)).epsilon(1e-6));
    CHECK(line.array(key)[2] == Approx(own[1].number(key)).epsilon(1e-6));
  }
  const Doubles loss = line.vector("loss");
  CHECK(line.number("chord_violation") ==
        Approx(std::max(0.0, loss[1] - (loss[0] + loss[2]) / 2)).margin(1e-6));

  const Report plane = on_images(
      Words{"slice", walk.files[0], "--to", walk.files[1], "--to", walk.files[2], "--x", "3", "--y", "3"} +
      given);
  for (int i = 0; i < 3; ++i)
    CHECK(plane.group("models").array("loss")[i] == Approx(own[i].number("loss")).epsilon(1e-5));
  CHECK(plane.number("cosine") == Approx(0).margin(1e-12));
}

TEST_CASE("the PCA plane of a run") {
  const Walk walk;
  const Words pca{"slice", "--directions", "pca", "--x", "4", "--y", "4", "--trajectory"};
  // Three points span a plane exactly, which keeps their distances.
  const Report flat = on_images(pca + Words{walk.files[2], walk.files[0], walk.files[1]});
  CHECK(flat.array("explained")[0] + flat.array("explained")[1] == Approx(1));
  const Report& path = flat.group("trajectory");
  CHECK(norm(path.vector("distance")) < 1e-10);
  const Vector apart =
      moved(parameters_of(load_model(walk.files[0])), -1, parameters_of(load_model(walk.files[2])));
  CHECK(std::hypot(path.array("x")[0], path.array("y")[0]) == Approx(norm(apart)));
  CHECK(flat.array("x")[0] < path.array("x")[0]);

  const Report all = on_images(pca + Words{walk.scratch.folder()}).group("trajectory");
  CHECK(all.vector("step") == Doubles{1, 2, 10, 30});
  CHECK(all.array("distance")[1] > 0.01);
  CHECK(all.array("loss")[1] ==
        Approx(on_images({"evaluate", walk.files[1], "--batch-norm", "recompute"}).number("loss")));
  CHECK(on_images({"slice", "--x", "3", "--trajectory", walk.scratch.folder()})
            .group("trajectory")
            .array("x")[3] == 0);
  CHECK_THAT(refusal_of(pca + Words{walk.files[0], walk.files[1], "--data", kImages}), Contains("one line"));
}

TEST_CASE("a series holds what each checkpoint gives alone") {
  const Walk walk;
  const auto [command, key] =
      GENERATE(table<Words, std::string>({{{"evaluate"}, "gradient_norm"},
                                          {{"sharpness", "--steps", "3", "--draws", "2"}, "worst"},
                                          {{"spectrum", "--top", "2", "--bottom", "0"}, "top"}}));
  const Report series = on_images(command + Words{"--samples", "9", "--trajectory", walk.scratch.folder()});
  CHECK(series.texts("files") == walk.files);
  const Report alone = on_images(command + Words{walk.files[2], "--samples", "9"});
  CHECK(series.array(key).rows(Indices{2}).to_doubles() ==
        (key == "top" ? alone.vector(key) : Doubles{alone.number(key)}));
}

TEST_CASE("checkpoints' order and steps") {
  const Scratch scratch;
  const auto listed = [&](Words names) {
    for (std::string& name : names) write_file(name = scratch / name, "");
    Checkpoints checkpoints = list_checkpoints(names);
    for (std::string& file : checkpoints.files) file = Path(file).filename();
    return std::pair(checkpoints.files, checkpoints.steps);
  };
  CHECK(listed({"m.10-0.31.h5", "m.11-0.52.h5", "m.12-0.20.h5"}).second == Indices{10, 11, 12});
  CHECK(listed({"e10", "e2", "e1"}) == std::pair(Words{"e1", "e2", "e10"}, Indices{1, 2, 10}));
  CHECK(listed({"e10", "e2", "last"}) == std::pair(Words{"e2", "e10", "last"}, Indices{0, 1, 2}));
  CHECK(listed({"start", "middle", "end"}).first == Words{"start", "middle", "end"});
  CHECK(listed({"v2-step40.h5"}).second == Indices{40});
}

TEST_CASE("rows that differ are stacked with gaps") {
  const Report first = Report().set("n", nullptr).set("top", Doubles{1}).set("mode", "a").set("flag", true);
  const Report second =
      Report().set("n", 2).set("top", Doubles{3, 4}).set("mode", "a").set("list", Report::List{first});
  CHECK(to_json(unpack_row(pack_row(second))) == to_json(second));
  const Report table = stack_rows({first, second});
  CHECK(std::isnan(table.array("n")[0]));
  CHECK(table.array("top").shape() == Shape{2, 2});
  CHECK(table.array("top")[2] == 3);
  CHECK(table.text("mode") == "a");
  CHECK(table.list("list")[0].array("top")[1] == 1);
}

TEST_CASE("a formula of one or two variables is sliced along its own axes") {
  const Report slice = of_formula("x1 + 10*x2", {"--at", "1,2", "--x=0:2:3", "--y=-1:0:2"});
  CHECK(slice.vector("loss") == Doubles{11, 12, 13, 21, 22, 23});
  CHECK(of_formula("x1^2", {}).array("loss").shape() == Shape{1, 51});

  const Scratch scratch;
  write_surface_file(scratch / "surface.h5", slice);
  const hdf5::Group surface = hdf5::open(scratch / "surface.h5");
  CHECK(surface.dataset("xcoordinates").shape() == Shape{3});
  CHECK(surface.dataset("train_loss").shape() == Shape{2, 3});
  CHECK(surface.dataset("train_loss").read()[2] == 13);
}

TEST_CASE("a surface file has percentages, and -1 for what is not done") {
  const Report line = Report()
                          .set("x", Doubles{0, 1})
                          .set("y", Doubles{0})
                          .set("loss", Doubles{2, 3})
                          .set("accuracy", Doubles{0.25, 0.5})
                          .set("computed", Doubles{1, 0});
  const Scratch scratch;
  write_surface_file(scratch / "surface.h5", line);
  const hdf5::Group surface = hdf5::open(scratch / "surface.h5");
  CHECK(surface.dataset("train_acc").read().to_doubles() == Doubles{25, -1});
  CHECK(!surface.has("ycoordinates"));
}

TEST_CASE("overflow is stored and counted") {
  const Report slice = of_formula("exp(x1) + sqrt(x1)", {"--at", "1", "--x=-1000:1000:3"});
  CHECK(std::isnan(slice.array("loss")[0]));
  CHECK(std::isinf(slice.array("loss")[2]));
  CHECK(slice.integer("not_finite") == 2);
}

TEST_CASE("an eigenvector slice of a quadratic is its quadratic model") {
  const Report slice =
      of_formula("4*x1^2 + x1*x2 - x2^2 + x3^2 + x2", {"--directions", "eigen", "--x", "5", "--y", "7"});
  CHECK_THAT(slice.vector("eigenvalues"), Catch::Approx(Doubles{3 + std::sqrt(26), 3 - std::sqrt(26)}));
  CHECK_THAT(slice.vector("loss"), Catch::Approx(slice.vector("quadratic")).margin(1e-12));
  // Curvature alone lowers the loss by twice --rise along y. The walls along x rise as far as y falls in all.
  const double x = slice.array("x")[4], y = slice.array("y")[6];
  CHECK((std::sqrt(26) - 3) * y * y / 2 == Approx(0.2));
  CHECK((3 + std::sqrt(26)) * x * x / 2 == Approx(0.2 + std::abs(slice.vector("slopes")[1]) * y));
}

TEST_CASE("slices on a sphere follow great circles, with the Riemannian Hessian") {
  const Report slice = of_formula("x1^2 - x2^2 + 4*x3^2",
                                  {"--at", "1,0,0", "--manifold", "sphere", "--directions", "eigen",
                                   "--eigenvectors", "-1", "--x=0:1.5707963267948966:5", "--curvature"});
  for (Index i = 0; i < 5; ++i)
    CHECK(slice.array("loss")[i] == Approx(std::cos(2 * slice.array("x")[i])).margin(1e-12));
  CHECK(slice.group("curvature").array("lambda_min")[0] == Approx(-4));
  CHECK(slice.group("curvature").array("lambda_min")[4] == Approx(4));
  CHECK(slice.group("curvature").array("lambda_max")[4] == Approx(10));
  const Report random =
      of_formula("x1 + 0*x3", {"--at", "1,0,0", "--manifold", "sphere", "--x=0:0.3:2", "--y=0:0.4:2"});
  CHECK(random.array("loss")[3] == Approx(std::cos(0.5)));
}

TEST_CASE("repeats draw other directions") {
  const Report slice = on_images({"slice", kNormed, "--x=0:1:2", "--repeats", "2"});
  const Doubles loss = slice.group("repeats").vector("loss");
  CHECK(Doubles{loss[0], loss[1]} == on_images({"slice", kNormed, "--x=0:1:2"}).vector("loss"));
  CHECK(loss[1] != loss[3]);
  CHECK(slice.group("repeats").array("std")[1] == Approx(std::abs(loss[1] - loss[3]) / std::sqrt(2)));
}

TEST_CASE("the summary says when a grid cannot tell the width") {
  const auto summary = [](const std::string& count) {
    return run_in_scratch({"slice", "--function", "x1^2+x2^2", "--x", count, "--y", count}).out;
  };
  CHECK_THAT(summary("21"), Contains("0.6325 along x"));
  CHECK_THAT(summary("3"), Contains("a guess"));
  CHECK_THAT(summary("20"), Contains("no grid line passes through the model"));
}

TEST_CASE("a result is reused under another --memory only if that cannot have changed it") {
  const auto [words, reused] = GENERATE(table<Words, bool>({
      {{"slice", "--function", "rosenbrock:3000", "--x", "3"}, true},
      {{"slice", "--function", "rosenbrock:3000", "--x", "3", "--curvature"}, false},
      {{"slice", "--function", "rosenbrock:100", "--x", "3", "--curvature"}, true},
      {{"spectrum", "--function", "pairs:3000"}, false},
      {{"spectrum", "--function", "pairs:50"}, true},
  }));
  const Scratch scratch;
  const Words command = words + Words{"--at", "0", "--max-products", "40", "-o", scratch / "r.h5"};
  REQUIRE(run(command + Words{"--memory", "35M"}).status != kBadInput);
  CHECK_THAT(run(command + Words{"--memory", "1G"}).err,
             Contains(reused ? "holds this result already" : "is not the result of this command"));
}

TEST_CASE("a long run is told how to be short") {
  CHECK_THAT(forecast_line(2601, "points", 7200, 60000), Contains("2 h") && Contains("--samples 1000 "));
  CHECK_THAT(forecast_line(2601, "points", 20, 60000), !Contains("--samples"));
}

TEST_CASE("options that do not go together are refused") {
  const auto [words, message] = GENERATE(table<Words, std::string>({
      {{"slice", "--x=-1:1"}, "LOW:HIGH:COUNT"},
      {{"slice", "--x=1:-1:5"}, "rising"},
      {{"slice", "--x=0:1:0"}, "count"},
      {{"slice", "--x=0:1:3000", "--y=0:1:3000"}, "limit"},
      {{"slice", "--directions", "pca"}, "--trajectory"},
      {{"slice", "--directions", "eigen", "--norm", "filter"}, "--norm"},
      {{"slice", "--directions", "eigen", "--eigenvectors", "0"}, "Count 1, 2"},
      {{"slice", "--directions", "eigen", "--repeats", "2"}, "--repeats"},
      {{"slice", "--to", kNormed}, "same parameters"},
      {{"slice", "--only", "*.bias"}, "--ignore none"},
      {{"sharpness", "--batch-size", "25"}, "24 samples"},
      {{"sharpness", "--rho", "0"}, "--rho"},
  }));
  CHECK_THAT(refusal_of(Words{words[0], kNormed, "--data", kImages} + Words(words.begin() + 1, words.end())),
             Contains(message));
}

}  // namespace
}  // namespace lossland::testing
