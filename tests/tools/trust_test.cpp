#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <fstream>

#include "io/figures/describe/describe.hpp"
#include "io/models/model_file.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "tests/tools/run.hpp"

using namespace lossland;
using namespace lossland::testing;
using Catch::Contains;

namespace {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Writes 1,024 rows of four normal numbers and a class. `class_of` gets the row's number, and its class
// shifts the row.
template <class Class>
std::string write_table(const std::string& file, const Class& class_of) {
  std::ofstream out(file);
  Random random(0, "table");
  for (int row = 0; row < 1024; ++row) {
    for (int column = 0; column < 4; ++column)
      out << random.normal() + (column < 2 ? 3 * class_of(row) : 0) << ',';
    out << class_of(row) << '\n';
  }
  return file;
}

}  // namespace

TEST_CASE("BatchNorm's fixed batches are mixed, by the seed, where the data is sorted by class") {
  const Scratch scratch;
  const std::string mixed = write_table(scratch / "mixed.csv", [](int row) { return row % 2; });
  const std::string sorted = write_table(scratch / "sorted.csv", [](int row) { return row / 512; });
  const std::string model = scratch / "m.h5", mode = GENERATE("batch", "recompute");
  REQUIRE(run({"train", "mlp:4-8-2", "--normalization", "batch", "--data", mixed, "--target", "5", "--lr",
               "0.02", "-o", model})
              .status == 0);
  const auto loss = [&](const std::string& data, const std::string& how, const char* seed) {
    return result_of(
               {"evaluate", model, "--data", data, "--target", "5", "--batch-norm", how, "--seed", seed})
        .number("loss");
  };
  CHECK(loss(sorted, mode, "0") == Approx(loss(sorted, "stored", "0")).epsilon(0.2));
  CHECK(loss(sorted, mode, "0") == loss(sorted, mode, "0"));
  CHECK(loss(sorted, mode, "0") != loss(sorted, mode, "1"));
}

TEST_CASE("a stable step is given only for the loss that training sees") {
  const Words spectrum{"spectrum", "mlp:2-4-2", "--data", "spirals", "--top", "1", "--bottom", "0"};
  const Words normalised{"--normalization", "batch"};
  for (const Words& options : {Words{}, Words{"--only", "*"}, normalised + Words{"--batch-norm", "batch"}}) {
    const Report found = result_of(spectrum + options);
    CHECK(found.number("stable_step") == 2 / found.vector("top")[0]);
  }
  for (const auto& [options, cause] : std::vector<std::pair<Words, std::string>>{
           {normalised, "--batch-norm batch"},
           {normalised + Words{"--batch-norm", "recompute"}, "--batch-norm batch"},
           {{"--only", "fc2.*"}, "--only"}}) {
    CHECK_FALSE(result_of(spectrum + options).has("stable_step"));
    CHECK_THAT(run_in_scratch(spectrum + options).out, Contains("No stable step") && Contains(cause));
  }
  for (const char* matrix : {"gauss-newton", "empirical-fisher"})
    CHECK_FALSE(result_of(spectrum + Words{"--matrix", matrix}).has("stable_step"));
}

TEST_CASE("a model with dropout gets no stable step") {
  const Scratch scratch;
  Model model = make_architecture("mlp:2-4-2", nullptr);
  const auto graph = std::make_shared<graph::Graph>(*model.graph);
  model.output = layers::dropout(graph->tensor(model.output), 0.5).id;
  model.graph = graph;
  save_model(scratch / "m.h5", model);
  const Report found = result_of({"spectrum", scratch / "m.h5", "--data", "spirals"});
  CHECK((!found.has("stable_step") && found.text("unlike_training") == "dropout"));
}

TEST_CASE("a dominant negative eigenvalue is mentioned even with --bottom 0") {
  std::string formula = "187*x1^2/2-206*x2^2/2";
  for (int i = 3; i <= 100; ++i) formula += fmt::format("+{}*x{}^2", 0.1 * i, i);
  CHECK_THAT(
      run_in_scratch({"spectrum", "--function", formula, "--at", "0", "--top", "1", "--bottom", "0"}).out,
      Contains("A negative eigenvalue of -206 or below"));
}

TEST_CASE("the standard error of one sample is unknown") {
  const Words evaluate{"evaluate", "mlp:2-4-2", "--data", "spirals", "--samples", "1"};
  CHECK_THAT(run(evaluate + Words{"--json"}).out, Catch::Matches(R"([^]*"standard_error": ?null[^]*)"));
  CHECK_THAT(run(evaluate).out, Contains("subset: unknown"));
}

TEST_CASE("dimension scores unbalanced classes against the commonest one") {
  const Scratch scratch;
  const auto class_of = [](int row) { return row % 16 == 0 ? 1 : 0; };
  const std::string table = write_table(scratch / "rare.csv", class_of);
  const Words dimension{"dimension", "mlp:4-2", "--data", table,     "--target", "5",        "--test-data",
                        table,       "--dims",  "10",     "--seeds", "2",        "--epochs", "100"};
  const Report found = result_of(dimension);
  CHECK((found.text("score") == "gain" && found.number("constant") == 15.0 / 16));
  CHECK_THAT(run_in_scratch(dimension).out, Contains("best constant prediction's accuracy of 0.9375"));
}

TEST_CASE("the terminal prints every finding of the page") {
  const Scratch scratch;
  const Words command = GENERATE(Words{"spectrum", "--trace", "--density"}, Words{"classify", "--refine"},
                                 Words{"classify", "--survey", "9"}, Words{"optimize", "--grid", "0"},
                                 Words{"dimension"}, Words{"slice", "--x", "9"}, Words{"sharpness"});
  const Ran ran =
      run(command + Words{"--function", "(x1-1)^2+3*x2^2", "--at", "0,1", "-o", scratch / "r.h5"});
  ReportFile report = read_report(scratch / "r.h5");
  // The value at the point is in the terminal's introduction.
  report.content.set("model", Report());
  const std::vector<std::string> findings = figures::describe({{"r.h5", report}}).findings;
  REQUIRE_FALSE(findings.empty());
  for (const std::string& finding : findings) CHECK_THAT(ran.out, Contains(finding));
}
