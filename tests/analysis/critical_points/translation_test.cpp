#include <catch2/catch.hpp>
#include <cmath>

#include "analysis/critical_points/refine.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;

namespace {

Runner runner;

// `text` is a formula in {0} and {1}, whose origin moves to (a, b).
LandscapePtr translated(const std::string& text, double a, double b) {
  return make_function_landscape(make_function(
      fmt::format(fmt::runtime(text), fmt::format("(x1-({}))", a), fmt::format("(x2-({}))", b))));
}

}  // namespace

TEST_CASE("a verdict does not change when the function is translated") {
  const auto [text, x, y, verdict] = GENERATE(
      table<std::string, double, double, std::string>({{"{0}^2+{1}^2", 0, 0, "minimum"},
                                                       {"{0}^2+{1}^2", 0x1p-22, 0, "minimum"},
                                                       {"{0}^2+{1}^2", 0x1p-16, 0, "not-critical"},
                                                       {"{0}^2+{1}^2", 0, 0.5, "not-critical"},
                                                       {"{0}^2+1e-8*{1}", 0, 0, "not-critical"},
                                                       {"{0}^2+1e-8*{1}^2", 0, 0, "minimum"},
                                                       {"{0}^2-{1}^2", 0, 0, "saddle"},
                                                       {"-{0}^2-{1}^2", 0, 0, "maximum"},
                                                       {"{0}^2+{1}^3", 0, 0x1p-22, "inconclusive"},
                                                       {"{0}^2+{1}^2-abs({0})", 0, 0, "inconclusive"}}));
  for (const double a : {0.0, -37.0, 1e3, 1e6, 1e9}) {
    for (const double b : {0.0, 1e6}) {
      CAPTURE(text, x, y, a, b);
      CHECK(verdict_name(
                classify(*translated(text, a, b), host_vector(Doubles{a + x, b + y}), {}, runner).verdict) ==
            verdict);
    }
  }
}

TEST_CASE("the rounding of a huge coordinate excuses only that coordinate") {
  const LandscapePtr bowl = translated("({0}-0.01)^2+{1}^2", 1e15, 0);
  CHECK(classify(*bowl, host_vector(Doubles{1e15, 0}), {}, runner).verdict == Verdict::minimum);
  CHECK(classify(*bowl, host_vector(Doubles{1e15, 0.001}), {}, runner).verdict == Verdict::not_critical);
}

TEST_CASE("the float32 weights nearest to a far minimum are a minimum") {
  const Dataset data{.inputs = {{"", column_in_memory(Array({2, 1}, std::vector<float>{-3, 3}))}},
                     .targets = column_in_memory(Array({2, 1}, std::vector<float>{0, 2000}))};
  const auto line = make_network_landscape(make_architecture("mlp:1-1", nullptr), data);
  CHECK(classify(*line, host_vector(Doubles{1000.0F / 3, 1000}), {}, runner).verdict == Verdict::minimum);
  CHECK(classify(*line, host_vector(Doubles{1000.0F / 3, 1000.0005F}), {}, runner).verdict ==
        Verdict::not_critical);
}

TEST_CASE("refinement ends at the same point of a translated function") {
  const auto end_of = [](double shift) {
    const LandscapePtr waves = translated("cos({0})+{1}^2", shift, shift);
    const Vector start = host_vector(Doubles{shift + 1.5, shift + 1});
    return refine(waves, nullptr, start, {}, runner).point.download()[0] - shift;
  };
  CHECK(std::sin(end_of(0)) == Approx(0).margin(1e-12));
  CHECK(end_of(1e6) == Approx(end_of(0)).margin(1e-8));
}
