#include <catch2/catch.hpp>
#include <fstream>

#include "landscapes/core/error.hpp"
#include "tests/tools/run.hpp"
#include "tools/cli/signals.hpp"
#include "tools/run/execute.hpp"
#include "tools/run/resumable_runner.hpp"

namespace lossland {
namespace {

using OptionValues = std::vector<std::pair<std::string, std::string>>;

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE("a journal cut or changed at any byte keeps exactly the records before it") {
  const testing::Scratch scratch;
  const Path file = scratch / "j";
  Indices ends;
  {
    Journal journal(file, "out");
    journal.begin("id");
    for (const double value : {0, 1, 2}) {
      journal.append(std::to_string(value), Doubles{value, 0.1});
      ends.push_back(fs::file_size(file));
    }
    CHECK_THROWS_WITH(Journal(file, "out"), Contains("another run is writing out"));
  }
  const std::string whole = read_file(file);
  for (Index byte = whole.find('\n') + 1; byte < std::ssize(whole); ++byte) {
    std::string changed = whole;
    changed[byte] ^= 0x40;
    for (const std::string& damaged : {whole.substr(0, byte), changed}) {
      std::ofstream(file, std::ios::binary) << damaged;
      Journal journal(file, "out");
      journal.begin("id");
      REQUIRE(journal.size() == std::upper_bound(ends.begin(), ends.end(), byte) - ends.begin());
      journal.append("next", Doubles{7});
      REQUIRE(journal.find("next").value().numbers == Doubles{7});
    }
  }
  write_file(file, whole);
  Journal journal(file, "out");
  CHECK((journal.holds_other_than("ie") && !journal.holds_other_than("id")));
  journal.begin("ie");
  CHECK(journal.size() == 0);
}

// A command of four rounds of one unit, which can be stopped during one of them.
struct Counting {
  testing::Scratch scratch;
  std::string report = scratch / "r.h5";
  Indices computed;
  Index stop_at = -1;
  std::string printed;

  Outcome count(const Context& context) {
    context.claim(scratch / "side");
    write_file(scratch / "side", "");
    Doubles values;
    Outcome outcome{.summary = "counted\n", .converged = context.settings.integer("seed") != 3};
    for (Index i = 0; i < 4; ++i) {
      const auto compute = [&](Index /*unit*/) {
        computed.push_back(i);
        if (i == stop_at) request_stop();
        return Doubles{static_cast<double>(i + context.settings.integer("seed"))};
      };
      values.push_back(context.runner.run({std::to_string(i), 1, compute})[0].numbers[0]);
      outcome.report.set("values", values);
      context.publish(outcome);
    }
    return outcome;
  }

  int run(const OptionValues& values = {}) {
    const Command command{.name = "count", .run = [this](const Context& context) { return count(context); }};
    Settings settings(all_options(command));
    settings.set("function", "x1").set("out", report);
    for (const auto& [name, value] : values) settings.set(name, value);
    computed.clear();
    std::ostringstream out;
    std::ostringstream err;
    const int status = execute(command, settings, out, err, nullptr);
    printed = out.str();
    return status;
  }

  Doubles stored() const { return read_report(report).content.group("count").vector("values"); }
};

TEST_CASE_METHOD(Counting, "an interrupted run leaves a report, continues, and is then only printed") {
  stop_at = 1;
  CHECK_THROWS_AS(run(), Interrupted);
  CHECK(stored() == Doubles{0, 1});
  CHECK_FALSE(read_report(report).run.finished);
  CHECK_THROWS_WITH(run({{"seed", "1"}}), Contains("unfinished run") && Contains("--force"));

  CHECK(run({{"threads", "3"}}) == kDone);
  CHECK(computed == Indices{2, 3});
  CHECK(stored() == Doubles{0, 1, 2, 3});
  CHECK_FALSE(fs::exists(report + ".journal"));

  const std::string first = printed;
  CHECK(run() == kDone);
  CHECK((computed.empty() && printed == first));
  run({{"json", "true"}});
  CHECK(printed == "{\"values\":[0.0,1.0,2.0,3.0],\"batch_norm\":\"none\"}\n");
}

TEST_CASE_METHOD(Counting, "only a finished, forced run replaces a finished result") {
  run();
  const OptionValues forced = {{"seed", "3"}, {"force", "true"}};
  CHECK_THROWS_WITH(run({{"seed", "3"}}), Contains("r.h5 exists") && Contains("--force"));
  stop_at = 0;
  CHECK_THROWS_AS(run(forced), Interrupted);
  CHECK(stored() == Doubles{0, 1, 2, 3});
  CHECK(run(forced) == kNotConverged);
  CHECK(computed == Indices{1, 2, 3});
  CHECK(stored() == Doubles{3, 4, 5, 6});
  CHECK(run({{"seed", "3"}}) == kNotConverged);
}

TEST_CASE_METHOD(Counting, "an output that cannot be had is refused before any work") {
  write_file(scratch / "side", "mine");
  CHECK_THROWS_WITH(run(), Contains("side exists"));
  CHECK_THROWS_WITH(run({{"out", scratch / "side"}}), Contains("side exists"));
  CHECK_THROWS_WITH(run({{"out", scratch / "no/r.h5"}}), Contains("there is no folder"));
  CHECK_THROWS_WITH(run({{"out", scratch.folder()}, {"force", "true"}}), Contains("is a folder"));
  CHECK(computed.empty());
  CHECK(read_file(scratch / "side") == "mine");
  CHECK(std::distance(fs::directory_iterator(scratch.folder()), {}) == 1);
}

TEST_CASE("two rounds of one name are a bug, not a reused result") {
  std::ostringstream err;
  Progress progress(err, 0);
  ResumableRunner runner(nullptr, progress);
  const Round round{"a", 2, [](Index /*unit*/) { return Doubles{}; }};
  runner.run(round);
  CHECK_THROWS_AS(runner.run(round), std::logic_error);
}

TEST_CASE("progress gives the time left, and few lines in a log") {
  double now = 0;
  std::ostringstream log;
  std::ostringstream terminal;
  Progress lines(log, 0, [&] { return now; });
  Progress bar(terminal, 60, [&] { return now; });
  for (; now <= 3600; ++now) {
    // Half was done by an earlier run.
    lines.update("slice", 3600 + now, 7200);
    if (now <= 1) bar.update("slice", 3600 + now, 7200);
  }
  const std::string text = log.str();
  CHECK_THAT(text, Catch::StartsWith("slice: 50%, 59 min 50 s left\n"));
  CHECK(std::count(text.begin(), text.end(), '\n') < 25);
  CHECK(terminal.str() == "\rslice [============            ] 50%, 59 min 59 s left\033[K");
}

}  // namespace
}  // namespace lossland
