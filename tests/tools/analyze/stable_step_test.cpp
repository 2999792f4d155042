#include <catch2/catch.hpp>

#include "tests/tools/run.hpp"

namespace lossland::testing {
namespace {

using Words = std::vector<std::string>;

Words on_batch_norm_model(const std::string& command, const Words& more) {
  Words words{command, "tests/fixtures/format1/model.h5", "--data", "tests/fixtures/format1/data.h5"};
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

Report analyzed_spectrum(Words more) {
  const Scratch scratch;
  more.insert(more.end(), {"--plan", "spectrum:top=1,bottom=1", "-o", scratch / "a.h5"});
  REQUIRE(run(on_batch_norm_model("analyze", more)).status == kDone);
  return read_report(scratch / "a.h5").content.group("spectrum");
}

TEST_CASE("analyze takes the stable step from the loss with batch statistics") {
  const double top = result_of(on_batch_norm_model("spectrum", {"--batch-norm", "batch"})).vector("top")[0];
  const Report stored = analyzed_spectrum({});
  CHECK(stored.number("stable_step") == Approx(2 / top).epsilon(1e-3));
  CHECK(stored.vector("top")[0] != Approx(top).epsilon(0.02));
  CHECK((stored.text("batch_norm") == "stored" && stored.text("stable_step_batch_norm") == "batch"));
  CHECK(analyzed_spectrum({"--batch-norm", "batch"}).number("stable_step") == Approx(2 / top).epsilon(1e-3));
  CHECK_FALSE(analyzed_spectrum({"--only", "5.*"}).has("stable_step"));
}

}  // namespace
}  // namespace lossland::testing
