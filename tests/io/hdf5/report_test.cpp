#include <catch2/catch.hpp>
#include <cmath>

#include "io/reports/report_file.hpp"
#include "tests/support/scratch.hpp"

namespace lossland {
namespace {

Report every_kind() {
  Report point;
  point.set("verdict", "saddle").set("loss", 0.1).set("vector", Doubles{1, 2}, Shown::file_only);
  Report report;
  report.set("count", (Index{1} << 60) + 1).set("yes", true).set("none", std::optional<double>{});
  report.set("grid", Array({2, 2}, Doubles{1, NAN, 3, INFINITY})).set("rank0", Array({}, Doubles{5}));
  report.set("names", Report::Texts{"a\"\n"}).set("nothing", Indices{}).set("no_points", Report::List{});
  return report.set("points", Report::List{point, Report{}});
}

TEST_CASE("a report becomes JSON without what is only for the file") {
  CHECK(to_json(every_kind()) ==
        R"({"count":1152921504606846977,"yes":true,"none":null,"grid":[[1.0,null],[3.0,null]],"rank0":5.0,)"
        R"("names":["a\"\n"],"nothing":[],"no_points":[],"points":[{"verdict":"saddle","loss":0.1},{}]})");
}

TEST_CASE("a report comes back from its file") {
  Report tensors;
  for (const char* name : {"z/w", "a", "a/b", "/lead", "x//y", "x/y", ".", "", "%a", "z/b"})
    tensors.set(name, Doubles{static_cast<double>(tensors.entries().size())});
  ReportFile written{.run = {.command = "slice", .id = "abc", .seed = 7, .finished = false}};
  written.run.settings.set("x", "-1:1:3").set("only", Report::Texts{"a", "b"});
  written.run.inputs.set("data/a.h5", "123");
  written.content.set("slice", every_kind()).set("xdirection", tensors);

  const testing::Scratch scratch;
  write_report(scratch / "r.h5", written);
  const ReportFile read = read_report(scratch / "r.h5");
  CHECK(to_json(read.content) == to_json(written.content));
  CHECK(read.content.group("slice").list("points")[0].vector("vector") == Doubles{1, 2});
  CHECK(std::isinf(read.content.group("slice").array("grid")[3]));
  CHECK(read.content.group("slice").array("rank0").shape().empty());
  CHECK(hdf5::open(scratch / "r.h5").dataset("xdirection/z/b").read()[0] == 9);
  CHECK(to_json(read.run.settings) == R"({"only":["a","b"],"x":"-1:1:3"})");
  CHECK(read.run.inputs.text("data/a.h5") == "123");
  CHECK((read.run.id == "abc" && read.run.seed == 7 && !read.run.finished && read.run.converged));

  CHECK_THROWS_WITH(read.content.group("slice").text("count"), Catch::Contains("'count' is not text"));
  CHECK_THROWS_WITH(read_report("tests/fixtures/hdf5/types.h5"), Catch::Contains("not a lossland report"));
}

}  // namespace
}  // namespace lossland
