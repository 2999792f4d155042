#include <catch2/catch.hpp>

#include "tests/tools/run.hpp"

using namespace lossland;
using namespace lossland::testing;
using Catch::Contains;

TEST_CASE("dimension solves the toy problem, and keeps every run") {
  const Report found = result_of({"dimension", "--function", "group-sums"});
  CHECK(found.integer("d90") == 10);
  CHECK(found.vector("d90_interval") == Doubles{10, 10});
  CHECK(found.number("d90_fraction") == 0.01);
  CHECK(found.number("baseline") == 1);
  CHECK(found.vector("dims").front() == 0);
  CHECK(found.vector("scores").size() == found.vector("dims").size());
  const Report& run = found.list("runs").back();
  CHECK(std::ssize(run.vector("z")) == run.integer("dimension"));
  CHECK(run.vector("training_loss").front() == Approx(385));
  CHECK(run.vector("training_loss").back() < 1e-9);
}

TEST_CASE("dimension gives the bound when nothing passes, and says what diverged") {
  const std::vector<std::string> too_few{"dimension", "--function", "group-sums", "--dims", "5,2,5"};
  const Report found = result_of(too_few);
  CHECK(found.vector("dims") == Doubles{0, 2, 5});
  CHECK_FALSE((found.has("d90") || found.has("d90_interval")));
  CHECK_THAT(run_in_scratch(too_few).out, Contains("d90 is above 5"));
  const Ran unbounded = run_in_scratch({"dimension", "--function", "1 + x1"});
  CHECK(unbounded.status == 3);
  CHECK_THAT(unbounded.out, Contains("Diverged") && Contains("d90 is unknown"));
}

TEST_CASE("dimension saves a model that scores as its run did") {
  const Scratch scratch;
  const std::string only = GENERATE("*", "fc2.*");
  const Report found = result_of({"dimension",
                                  "mlp:2-16-2",
                                  "--normalization",
                                  "batch",
                                  "--data",
                                  "spirals",
                                  "--only",
                                  only,
                                  "--dims",
                                  "20",
                                  "--seeds",
                                  "1",
                                  "--epochs",
                                  "20",
                                  "--lr",
                                  "0.1",
                                  "--baseline",
                                  "0.62",
                                  "--save-model",
                                  scratch / "solution.h5"});
  REQUIRE(found.integer("d90") == 20);
  const Report saved =
      result_of({"evaluate", scratch / "solution.h5", "--data", "spirals", "--split", "test"});
  CHECK(saved.number("loss") == Approx(found.vector("losses").back()).epsilon(1e-5));
  CHECK(saved.number("accuracy") == found.vector("scores").back());
}

TEST_CASE("dimension refuses options that would be ignored") {
  CHECK_THAT(refusal_of({"dimension", "--function", "group-sums", "--lr", "1"}), Contains("L-BFGS"));
  CHECK_THAT(refusal_of({"dimension", "--function", "group-sums", "--dims", "1", "--max-dim", "9"}),
             Contains("--max-dim"));
  CHECK_THAT(refusal_of({"dimension", "lenet", "--data", "spirals", "--baseline", "1", "--baseline-lr", "1"}),
             Contains("--baseline-lr"));
}
