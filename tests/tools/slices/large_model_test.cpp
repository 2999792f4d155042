#include <catch2/catch.hpp>

#include "io/directions/direction_file.hpp"
#include "io/directions/direction_seed.hpp"
#include "landscapes/core/random.hpp"
#include "tests/tools/run.hpp"

// What changes for models of many parameters.
namespace lossland::testing {
namespace {

TEST_CASE("a direction's seed gives the same entries back, without the weights") {
  const Layout layout(
      {{"a.weight", {3, 4, 5}, Role::weight, {{3, 20}, {5, 1}}}, {"a.bias", {3}, Role::bias, {{3, 1}}}});
  const Space space{&host_backend(), layout.size(), GENERATE(Precision::float32, Precision::float64)};
  Direction direction{random_direction(layout, space, 7, 0, 2)};
  hold_biases(direction.parameters, layout);
  const Norm norm = GENERATE(Norm::filter, Norm::layer, Norm::dfilter);
  direction.seed = {
      7, 0, 2, space.precision, layout, normalise(direction.parameters, layout, space.random({1}), norm)};

  const Scratch scratch;
  write_report(scratch / "r.h5", {.content = directions_report({direction}, layout, {})});
  Report stored = read_report(scratch / "r.h5").content;
  CHECK_FALSE(stored.has("xdirection"));
  CHECK(read_directions(scratch / "r.h5", layout, space, {}).directions.at(0).parameters.to_doubles() ==
        direction.parameters.to_doubles());

  Report::List tensors = stored.group("xdirection_seed").list("tensors");
  tensors[0].set("filter_strides", Indices{20, 7});
  CHECK_THROWS_WITH(read_seed(Report(stored.group("xdirection_seed")).set("tensors", tensors), "r.h5"),
                    Catch::Contains("do not fit"));
}

TEST_CASE("vectorised normal numbers are those of Random") {
  constexpr Index kSize = 40'001;
  Doubles expected(kSize);
  Random(3, "purpose", 5).fill_normal(expected);
  for (double& value : expected) value = static_cast<float>(value);
  CHECK(Space{&host_backend(), kSize, Precision::float32}.random({3, "purpose", 5}).to_doubles() == expected);
}

TEST_CASE("the report of a model with over 10M parameters stays small") {
  const Scratch scratch;
  const auto command = [&](const char* file, std::vector<std::string> words) {
    words.insert(words.end(),
                 {"mlp:2-3200-3200-2", "--data", "spirals", "--samples", "4", "-o", scratch / file});
    REQUIRE(run(words).status == kDone);
    return read_report_for_figures(scratch / file).content.group(words.front());
  };
  const auto megabytes = [&](const char* file) { return std::filesystem::file_size(scratch / file) >> 20; };
  const Doubles loss = command("seed.h5", {"slice", "--x=2"}).vector("loss");
  CHECK(command("whole.h5", {"slice", "--x=2", "--directions", scratch / "seed.h5", "--vectors"})
            .vector("loss") == loss);
  CHECK((megabytes("seed.h5") == 0 && megabytes("whole.h5") == 39));
  CHECK_FALSE(read_report_for_figures(scratch / "whole.h5").content.has("xdirection"));

  const Report values = command("values.h5", {"spectrum", "--no-sampling-error"});
  const Report pairs = command("pairs.h5", {"spectrum", "--no-sampling-error", "--vectors"});
  CHECK(values.vector("top")[0] == Approx(pairs.vector("top")[0]).epsilon(1e-4));
  CHECK((megabytes("values.h5") == 0 && megabytes("pairs.h5") == 39));
}

TEST_CASE("each group has the density of its own block") {
  const std::vector<std::string> problem{"spectrum",  "mlp:2-20-2", "--data", "spirals",  "--samples", "30",
                                         "--density", "--top",      "1",      "--bottom", "0"};
  const auto with = [&](std::vector<std::string> words) {
    words.insert(words.begin(), problem.begin(), problem.end());
    return result_of(words);
  };
  const Report layers =
      with({"--group-by", "*weight", "--group-by", "*bias", "--group-by", "*bia?"}).group("layers");
  const Doubles own = with({"--only", "*weight"}).group("density").vector("mean"),
                all = layers.vector("density");
  CHECK_THAT(Doubles(all.begin(), all.begin() + std::ssize(own)), Catch::Approx(own).margin(1e-6));
  const Doubles distances = layers.vector("distances");
  CHECK((distances[1] > 0.1 && distances[1] == distances[3] && distances[5] == 0));
}

}  // namespace
}  // namespace lossland::testing
