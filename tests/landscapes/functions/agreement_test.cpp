#include "landscapes/agreement.hpp"

#include <catch2/catch.hpp>

#include "landscapes/functions/formula.hpp"
#include "landscapes/functions/function_landscape.hpp"

using namespace lossland;

namespace {

std::string verdict(const std::string& tested, const std::string& reference, const Doubles& point,
                    Precision precision = Precision::float64) {
  const auto landscape = [&](const std::string& text) {
    return make_function_landscape(make_function(text), precision);
  };
  return disagreement(*landscape(tested), *landscape(reference), host_vector(point)).value_or("they agree");
}

}  // namespace

TEST_CASE("a disagreement names the first result that differs") {
  CHECK_THAT(verdict("x1^2 + 1.00001", "x1^2 + 1", {1}), Catch::StartsWith("the loss is off by 1e-05"));
  CHECK_THAT(verdict("x1^2 + 0.001*(x1 - 1)", "x1^2", {1}), Catch::StartsWith("the gradient"));
  CHECK_THAT(verdict("x1^2 + 0.001*(x1 - 1)^2", "x1^2", {1}), Catch::StartsWith("the Hessian product"));
  CHECK_THAT(verdict("log(-x1)", "x1^2", {1}, Precision::float32),
             Catch::StartsWith("the loss is off by nan"));
}

TEST_CASE("rounding is no disagreement, even where the true value is 0 or terms cancel") {
  CHECK(verdict("(x1 - 0.1)^2 * 3", "3*x1^2 - 0.6*x1 + 0.03", {0.1}) == "they agree");
  CHECK(verdict("x1", "(x1 + 1e6) - 1e6", {0.3}, Precision::float32) == "they agree");
  CHECK(verdict("log(x1)", "log(x1)", {-1}) == "they agree");
}
