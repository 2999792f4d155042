#include <catch2/catch.hpp>

#include "tests/support/matrices.hpp"
#include "tests/tools/run.hpp"

using namespace lossland;
using namespace lossland::testing;
using Catch::Contains;

TEST_CASE("spectrum returns repeated eigenvalues, and its eigenvectors") {
  const Report found =
      result_of({"spectrum", "--function", "pairs:5000", "--at", "0", "--top", "4", "--bottom", "4"});
  CHECK(largest_difference(found.vector("top"), Doubles(4, 1)) < 1e-12);
  CHECK(largest_difference(found.vector("bottom"), Doubles(4, -1)) < 1e-12);
  CHECK(found.array("bottom_vectors").shape() == Shape{4, 10'000});
  CHECK(found.array("bottom_vectors")[0] == Approx(-found.array("bottom_vectors")[1]));
}

TEST_CASE("spectrum is exact on a small formula") {
  const Report found =
      result_of({"spectrum", "--function", "x1^2+4*x2^2", "--at", "1,0", "--trace", "--density"});
  CHECK(found.vector("top") == Doubles{8, 2});
  CHECK((found.number("trace") == 10 && found.number("trace_error") == 0));
  CHECK((found.number("stable_step") == 0.25 && found.number("condition_number") == 4));
  CHECK(found.number("gradient_curvature") == 2);
  CHECK(found.group("density").number("negative_share") == 0);
}

TEST_CASE("spectrum out of products reports what it has, with status 3") {
  const Report found =
      result_of({"spectrum", "--function", "rosenbrock:300", "--at", "1", "--max-products", "20"}, 3);
  CHECK((!found.flag("converged") && found.integer("products") <= 20 && found.vector("top").size() == 5));
}

TEST_CASE("spectrum gives every part for a network") {
  const Report found = result_of({"spectrum", "mlp:2-16-8-2", "--data", "spirals", "--samples", "50", "--top",
                                  "2", "--bottom", "1", "--density", "--trace", "--per-layer"});
  CHECK((found.vector("top_error").size() == 2 && found.vector("bottom_half").size() == 1));
  const Doubles shares = found.group("layers").vector("share");
  CHECK(dot(shares, Doubles(3, 1)) == Approx(1));
  const Report& density = found.group("density");
  const double mean_eigenvalue = dot(density.vector("nodes"), density.vector("weights"));
  CHECK(mean_eigenvalue * 202 == Approx(found.number("trace")).epsilon(0.5));
}

TEST_CASE("classify and spectrum stay on a manifold") {
  const auto on_sphere = [](const char* command, const char* at) {
    return result_of({command, "--function", "x1^2 - x2^2 + 4*x3^2", "--at", at, "--manifold", "sphere"});
  };
  const Report saddle = on_sphere("classify", "1,0,0");
  CHECK(saddle.text("verdict") == "saddle");
  CHECK(largest_difference(saddle.vector("eigenvalues"), Doubles{-4, 6}) < 1e-12);
  CHECK(std::abs(saddle.group("descent").vector("direction").at(1)) == Approx(1));
  CHECK(on_sphere("classify", "0,1,0").text("verdict") == "minimum");
  CHECK(on_sphere("classify", "0,0,1").text("verdict") == "maximum");
  CHECK(largest_difference(on_sphere("spectrum", "0,0,1").vector("top"), Doubles{-6, -10}) < 1e-12);

  // On the sphere each axis gives two critical points; as lines, they are one.
  for (const auto& [manifold, count] : {std::pair{"sphere", 6U}, {"grassmann:3x1", 3U}}) {
    const Report survey = result_of(
        {"classify", "--function", "x1^2 - x2^2 + 4*x3^2", "--manifold", manifold, "--survey", "60"});
    CHECK(survey.list("points").size() == count);
  }
}

TEST_CASE("a refined network is saved as a model that is still critical") {
  const Scratch scratch;
  const std::vector<std::string> common{"--data", "spirals", "--samples", "60", "--weight-decay", "0.01"};
  const auto with_common = [&](std::vector<std::string> words) {
    words.insert(words.end(), common.begin(), common.end());
    return words;
  };
  REQUIRE(run(with_common({"classify", "mlp:2-3-2", "--activation", "tanh", "--refine", "-o",
                           scratch / "refined.h5"}))
              .status == 0);
  const Report refined = read_report(scratch / "refined.h5").content.group("classify");
  const Report again = result_of(with_common({"classify", scratch / "refined.h5"}));
  CHECK(refined.text("verdict") != "not-critical");
  CHECK(again.text("verdict") == refined.text("verdict"));
  CHECK(again.number("gradient_norm") < 1e-12);
}

TEST_CASE("classify explains itself, and exits with 3 where refinement fails") {
  CHECK_THAT(run_in_scratch({"classify", "--function", "monkey-saddle", "--at", "0"}).out,
             Contains("inconclusive") && Contains("not a minimum"));
  const Ran flat = run_in_scratch({"classify", "--function", "x1^3+x1", "--at", "1", "--refine"});
  CHECK(flat.status == 3);
  CHECK_THAT(flat.out, Contains("flat spot"));
}

TEST_CASE("spectrum and classify refuse what makes no sense") {
  const auto refusal = [](const char* command, std::vector<std::string> more) {
    more.insert(more.begin(), {command, "--function", "sqrt(x1)+x2^2", "--at", "0,1"});
    return refusal_of(more);
  };
  CHECK_THAT(refusal("spectrum", {"--top", "0", "--bottom", "0"}), Contains("asks for nothing"));
  CHECK_THAT(refusal("spectrum", {"--top", "0", "--matrix", "gauss-newton"}), Contains("asks for nothing"));
  CHECK_THAT(refusal("spectrum", {"--matrix", "empirical-fisher"}), Contains("needs a model"));
  CHECK_THAT(refusal("spectrum", {"--per-layer", "--manifold", "sphere"}), Contains("--per-layer"));
  CHECK_THAT(refusal("spectrum", {}), Contains("infinite or NaN"));
  CHECK_THAT(refusal("classify", {"--survey", "5", "--box", "2:1"}), Contains("empty"));
  CHECK_THAT(refusal("classify", {"--box", "1:2"}), Contains("--survey"));
}
