#include <catch2/catch.hpp>
#include <cmath>

#include "io/arrays/npz.hpp"
#include "io/models/graph_table.hpp"
#include "io/models/model_file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "tests/tools/run.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/problem/checkpoints.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using namespace std::string_literals;
using namespace testing;

const std::string kModel = "tests/fixtures/format1/model.h5";
const std::string kData = "tests/fixtures/format1/data.h5";

std::vector<std::string> words(const std::string& line) { return split(line, ' '); }
std::vector<std::string> evaluate(const std::string& more) {
  return words("evaluate " + kModel + " --data " + kData + more);
}

Problem load(const std::string& more) {
  const std::vector<std::string> line = evaluate(more);
  return Problem::load(parse_arguments(command_named("evaluate"), {line.begin() + 1, line.end()}));
}

TEST_CASE("a model and a report of format 1 open, with PyTorch's values") {
  const Report result = result_of(evaluate(" --test-data " + kData));
  CHECK(result.number("loss") == Approx(0.1118762).epsilon(1e-5));
  CHECK(result.number("gradient_norm") == Approx(0.1981952).epsilon(1e-5));
  CHECK(result.number("test_loss") == Approx(0.1838605).epsilon(1e-5));
  CHECK((result.integer("parameters") == 120 && result.integer("samples") == 61));
  CHECK(result.text("batch_norm") == "stored");

  const ReportFile report = read_report("tests/fixtures/format1/report.h5");
  CHECK(report.content.group("slice").array("loss").shape() == Shape{3, 5});
  CHECK(report.content.group("slice").array("loss")[7] == Approx(result.number("loss")));
  CHECK(report.content.group("xdirection").array("0.weight").shape() == Shape{3, 1, 3, 3});
  CHECK(report.run.inputs.text("data.h5") == content_hash(kData));
  CHECK(report.run.settings.text("x") == "-1:1:5");
  const Scratch scratch;
  CHECK_THAT(run({"plot", "tests/fixtures/format1/report.h5", "-o", scratch / "page.html"}).out,
             Contains("slice, surface"));
}

TEST_CASE("every command says once that the exporter folded BatchNorm away") {
  const Scratch scratch;
  const std::string stem = "tests/fixtures/onnx/script_cnn_folded";
  const io::ZipArchive record(stem + ".npz");
  hdf5::write_file(scratch / "data.h5", [&](const hdf5::Group& root) {
    root.write("inputs", io::read_npz(record, "input_x"));
    root.write("targets", io::read_npz(record, "expected"));
  });
  for (const char* command : {"info", "evaluate", "slice --x 3"}) {
    const Ran ran =
        run_in_scratch(words(command + " "s + stem + ".onnx --freeze centre --data " + scratch / "data.h5"));
    CAPTURE(command, ran.err);
    CHECK_THAT(ran.out, Contains("BatchNorm multiplied in"));
    CHECK(ran.out.find("multiplied in") == ran.out.rfind("multiplied in"));
  }
}

TEST_CASE("a subset without a label is refused") {
  const Scratch scratch;
  hdf5::write_file(scratch / "data.h5", [&](const hdf5::Group& root) {
    Indices labels(2, -100);
    labels[Random(0, "samples").permutation(2).back()] = 1;
    root.write("inputs", {{2, 2}, Doubles(4)});
    root.write("targets", {{2}, labels});
  });
  CHECK_THAT(refusal_of(words("evaluate mlp:2-2 --samples 1 --data " + scratch / "data.h5")),
             Contains("-100") && Contains("--samples"));
}

TEST_CASE("a converted model gives the same bits, and remembers its preprocessing") {
  const Scratch scratch;
  const std::string architecture = GENERATE("mlp:36-5-3 --normalization layer --activation gelu", "resnet8");
  const std::string data = " --data " + kData + " --samples 6 --seed 2";
  REQUIRE(
      run(words("convert " + architecture + data + " --mean 0.3 --loss mse -o " + scratch / "m.h5")).status ==
      kDone);
  CHECK(to_json(result_of(words("evaluate " + scratch / "m.h5" + data))) ==
        to_json(result_of(words("evaluate " + architecture + data + " --mean 0.3 --loss mse"))));
  CHECK(result_of({"info", scratch / "m.h5"}).number("scale") == 1.0 / 255);
}

TEST_CASE("a model file whose graph was changed is refused or still sound") {
  const Scratch scratch;
  const hdf5::Group original = hdf5::open(kModel);
  Random random(0, "damage");
  Index refused = 0;
  for (int trial = 0; trial < 40; ++trial) {
    Indices nodes = read_indices(original, "graph/nodes");
    nodes[random.below(std::ssize(nodes))] += Indices{1, -1, 100, Index{1} << 62}[trial % 4];
    hdf5::write_file(scratch / "m.h5", [&](const hdf5::Group& root) {
      root.set_integer("lossland_model_format", 1);
      for (const std::string& name : original.all_datasets()) {
        const hdf5::Dataset stored = original.dataset(name);
        stored.is_text()
            ? root.write_texts(name, stored.read_texts())
            : root.write(name, name == "graph/nodes" ? Array(stored.shape(), nodes) : stored.read());
      }
    });
    const Ran ran = run({"evaluate", scratch / "m.h5", "--data", kData});
    CAPTURE(trial, ran.err);
    CHECK((ran.status == kDone || ran.status == kBadInput));
    refused += ran.status == kBadInput ? 1 : 0;
  }
  CHECK(refused > 20);
}

TEST_CASE("a file that is no model is refused with what it is") {
  const Scratch scratch;
  const auto [bytes, message] = GENERATE(table<std::string, std::string>({
      {"", "is empty"},
      {"\x80\x02\x8a", "pickle"},
      {"\x80\x02\0\0\0\0\0\0{"s, "--weights"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"\x1c\0\0\0TFL3"s, "TensorFlow Lite"},
      {"plain words", "not an ONNX, Keras or lossland model"},
      {read_start(kModel, 2000), "truncated"},
      {read_file(kData), "--data"},
      {read_file("tests/fixtures/hdf5/types.h5"), "only weights"},
      {read_file("tests/fixtures/format1/report.h5"), "lossland plot"},
  }));
  write_file(scratch / "saved_model.onnx", bytes);
  CHECK_THAT(refusal_of({"info", scratch / "saved_model.onnx"}),
             Contains("saved_model.onnx") && Contains(message));
  write_file(scratch / "saved_model.pb", "");
  CHECK_THAT(refusal_of({"info", scratch.folder()}), Contains("tf2onnx"));
}

TEST_CASE("options that do not fit the problem are refused") {
  CHECK_THAT(refusal_of({"evaluate", kModel}), Contains("needs --data"));
  CHECK_THAT(refusal_of(evaluate(" --at 1")), Contains("applies to --function"));
  CHECK_THAT(refusal_of(evaluate(" --only 5.wieght")), Contains("Did you mean 5.weight?"));
  CHECK_THAT(refusal_of(evaluate(" --activation tanh")), Contains("applies to an architecture"));
  CHECK_THAT(refusal_of(words("evaluate --function x1 --samples 3")), Contains("applies to networks"));
  CHECK_THAT(refusal_of(words("evaluate --function log(x1) --at -1")), Contains("NaN at (-1)"));
  CHECK_THAT(refusal_of(words("evaluate --function log(x1)")), Contains("infinite at (0)"));
  CHECK_THAT(refusal_of(words("evaluate --function x1+x2 --at 2,0 --manifold sphere")), Contains("sphere"));

  const Scratch scratch;
  Doubles broken = load("").point().to_doubles();
  broken.back() = NAN;
  save_model(scratch / "nan.h5", load("").at(host_vector(broken)).model());
  CHECK_THAT(refusal_of(evaluate(" --weights " + scratch / "nan.h5")), Contains("'5.bias' holds NaN"));
}

TEST_CASE("chance accuracy is pointed out, except for fresh weights") {
  CHECK_THAT(run(evaluate(" --scale 0")).err, Contains("chance") && Contains("--scale") && Contains("--std"));
  CHECK(run(evaluate("")).err.empty());
  CHECK(run({"evaluate", "mlp:36-3", "--data", kData, "--scale", "0"}).err.empty());
}

TEST_CASE("an input is never overwritten, and a changed one is never taken for the old") {
  const Scratch scratch;
  fs::copy_file(kModel, scratch / "m.h5");
  fs::create_symlink(scratch / "m.h5", scratch / "link.h5");
  const std::string line = "evaluate " + scratch / "m.h5" + " --data " + kData + " -o ";
  CHECK_THAT(run(words(line + scratch / "link.h5 --force")).err, Contains("is an input"));
  CHECK(read_file(scratch / "m.h5") == read_file(kModel));

  CHECK(run(words(line + scratch / "r.h5")).status == kDone);
  CHECK_THAT(run(words(line + scratch / "r.h5")).err, Contains("already"));
  save_model(scratch / "m.h5", load("").reinitialized(1).model());
  CHECK_THAT(run(words(line + scratch / "r.h5")).err, Contains("r.h5 exists"));
}

TEST_CASE("the variants of a problem equal the problem loaded that way") {
  const Problem problem = load(" --only 5.* --samples 40");
  CHECK(problem.layout().size() == 84);
  CHECK(problem.with_samples(9).value().loss == load(" --only 5.* --samples 9").value().loss);
  CHECK(problem.with_samples(9).value().loss != load(" --samples 9 --seed 1").value().loss);
  CHECK(problem.on_test_data()->value().loss == load(" --only 5.* --split test").value().loss);
  const double recomputed = load(" --only 5.* --samples 40 --batch-norm recompute").value().loss;
  CHECK(problem.with_batch_norm(BatchNormMode::recompute).value().loss == recomputed);
  CHECK(problem.at(problem.point(), problem.estimate_state(problem.point())).value().loss ==
        Approx(recomputed));

  const Scratch scratch;
  const Problem partly_fresh = problem.reinitialized(5);
  CHECK(partly_fresh.point().to_doubles() != problem.point().to_doubles());
  CHECK(parameters_of(partly_fresh.model()).to_doubles()[0] ==
        parameters_of(problem.model()).to_doubles()[0]);
  // Tensors outside --only, and the statistics, come from the file too.
  save_model(scratch / "other.h5", load("").reinitialized(5).model());
  CHECK(at_checkpoint(problem, scratch / "other.h5", {}).value().loss ==
        load(" --only 5.* --samples 40 --weights " + scratch / "other.h5").value().loss);
}

}  // namespace
}  // namespace lossland
