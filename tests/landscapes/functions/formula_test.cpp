#include "landscapes/functions/formula.hpp"

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;
using Catch::Contains;

double value_of(const std::string& formula, const Doubles& at) {
  const Function function = make_function(formula);
  return loss_at(*make_function_landscape(function), function_point(function, at));
}

Doubles product_with(const Function& function, const Doubles& at, Matrix matrix, const Doubles& vector) {
  return product_of(*make_function_landscape(function), at, matrix, vector);
}

std::string repeated(const std::string& text, Index count) {
  std::string all;
  for (Index i = 0; i < count; ++i) all += text;
  return all;
}

TEST_CASE("operators bind as in mathematics") {
  const std::pair<const char*, double> at_three[] = {
      {"-x1^2", -9},           {"(-x1)^2", 9},      {"2^x1^2", 512},    {"2^-x1", 0.125},
      {"x1**2*2", 18},         {"1-x1-2", -4},      {"18/x1/2", 3},     {"1+2*x1^2", 19},
      {"2*-x1", -6},           {"--x1", 3},         {"+x1 - +1", 2},    {"x1^-1*6", 2},
      {"(-x1)^(1+2)", -27},    {"(x1+1)^(1/2)", 2}, {"x1^0", 1},        {" .5e1 +\n\t2.*x1 ", 11},
      {"1E+2*x1-1e-1", 299.9}, {"max(x1, 2*2)", 4}, {"min(x1, 4)", 3},  {"pow(-x1, 2)", 9},
      {"x1^x1", 27},           {"log(e^x1)", 3},    {"cos(pi*x1)", -1}, {"-2^2*x1", -12}};
  for (const auto& [formula, expected] : at_three) {
    CAPTURE(formula);
    CHECK(value_of(formula, {3}) == Approx(expected).epsilon(1e-14));
  }
}

TEST_CASE("functions agree with libm, and their derivatives with differences") {
  using Real = double (*)(double);
  const std::pair<const char*, Real> functions[] = {
      {"abs", std::fabs},
      {"floor", std::floor},
      {"sqrt", std::sqrt},
      {"exp", std::exp},
      {"expm1", std::expm1},
      {"log", std::log},
      {"ln", std::log},
      {"log1p", std::log1p},
      {"log2", std::log2},
      {"log10", std::log10},
      {"sin", std::sin},
      {"cos", std::cos},
      {"tan", std::tan},
      {"asin", std::asin},
      {"acos", std::acos},
      {"atan", std::atan},
      {"sinh", std::sinh},
      {"cosh", std::cosh},
      {"tanh", std::tanh},
      {"erf", std::erf},
      {"sign", [](double) { return 1.0; }},
      {"relu", [](double x) { return x; }},
      {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"softplus", [](double x) { return std::log1p(std::exp(x)); }}};
  const double x = 0.37, h = 1e-4;
  for (const auto& [name, f] : functions) {
    CAPTURE(name);
    const Function function = make_function(fmt::format("{}(x1)", name));
    Vector slope;
    CHECK(make_function_landscape(function)->gradient(host_vector(Doubles{x}), slope).loss ==
          Approx(f(x)).epsilon(1e-14));
    CHECK(slope.download()[0] == Approx((f(x + h) - f(x - h)) / (2 * h)).margin(1e-6));
    CHECK(product_with(function, {x}, Matrix::hessian, {1})[0] ==
          Approx((f(x + h) - 2 * f(x) + f(x - h)) / (h * h)).margin(1e-5));
  }
}

TEST_CASE("whole powers have exact derivatives at zero") {
  CHECK(product_with(make_function("x1^2 + x2^3 + x3^1 + x4^0"), {0, 0, 0, 0}, Matrix::hessian,
                     {1, 1, 1, 1}) == Doubles{2, 0, 0, 0});
}

TEST_CASE("named functions equal their formulas") {
  std::string group_sums = "0";
  for (int i = 0; i < 1000; ++i)
    group_sums += fmt::format("{}+x{}{}", i % 100 == 0 ? fmt::format("+(-{}", i / 100 + 1) : "", i + 1,
                              i % 100 == 99 ? ")^2" : "");
  const std::pair<std::string, std::string> equals[] = {
      {"rosenbrock", "100*(x2-x1^2)^2 + (1-x1)^2"},
      {"rosenbrock:3", "100*(x2-x1^2)^2 + (1-x1)^2 + 100*(x3-x2^2)^2 + (1-x2)^2"},
      {"himmelblau", "(x1^2+x2-11)^2 + (x1+x2^2-7)^2"},
      {"beale", "(1.5-x1+x1*x2)^2 + (2.25-x1+x1*x2^2)^2 + (2.625-x1+x1*x2^3)^2"},
      {"monkey-saddle", "x1^3 - 3*x1*x2^2"},
      {"pairs:3", "x1*x2 + x3*x4 + x5*x6"},
      {"group-sums", group_sums}};
  for (const auto& [name, formula] : equals) {
    CAPTURE(name);
    Doubles at(variable_count(make_function(name)));
    Random(1, name).fill_normal(at);
    CHECK(value_of(name, at) == Approx(value_of(formula, at)).epsilon(1e-12));
  }
  CHECK(value_of("himmelblau", {3, 2}) == 0);
  CHECK(value_of("beale", {3, 0.5}) == 0);
  CHECK(value_of("rosenbrock:50", {1}) == 0);
  CHECK(make_function("pairs:5000").graph->size() < 20);
}

TEST_CASE("coordinates give their metric") {
  const Function polar = make_function("x1", "x1*cos(x2), x1*sin(x2)");
  CHECK(variable_count(polar) == 2);
  const Doubles product = product_with(polar, {3, 0.7}, Matrix::gauss_newton, {1, 1});
  CHECK(product[0] == Approx(1));
  CHECK(product[1] == Approx(9));
  CHECK_THROWS_WITH(make_function("beale", "x1, x3"), Contains("x3") && Contains("2 variables"));
}

TEST_CASE("a mistake gets a caret under it") {
  struct Mistake {
    std::string formula;
    std::size_t place;
    const char* words;
  };
  const Mistake mistakes[] = {{"x1^2 + 3x2", 8, "needs its *"},
                              {"x1 +", 4, "expected a number"},
                              {"x1 + * x2", 5, "expected a number"},
                              {"(x1 + x2", 8, "')'"},
                              {"x1)", 2, "closes nothing"},
                              {"", 0, "expected a number"},
                              {"sin()", 4, "expected a number"},
                              {"1 + foo(x1)", 4, "unknown function"},
                              {"x1(x2)", 0, "needs its *"},
                              {"x^2 + y", 0, "x1, x2"},
                              {"rosenbrok", 0, "rosenbrock"},
                              {"2*x0", 2, "numbered from x1"},
                              {"x1 + sin", 5, "parentheses"},
                              {"max(x1)", 0, "two arguments"},
                              {"x1*1e999", 3, "range"},
                              {"x1 \xE2\x88\x92 2", 3, "ASCII"},
                              {"x99999999999999999999", 0, "numbered"},
                              {"x1*nan", 3, "unknown name"}};
  for (const Mistake& mistake : mistakes) {
    CAPTURE(mistake.formula);
    const std::string picture =
        fmt::format("\n  {}\n  {}^", mistake.formula, std::string(mistake.place, ' '));
    CHECK_THROWS_WITH(make_function(mistake.formula), Contains(mistake.words) && Catch::EndsWith(picture));
  }
  CHECK_THROWS_WITH(
      make_function(repeated("x1+", 100) + "$" + repeated("+x1", 100)),
      Contains("character 301") && Contains("+$+") && Catch::EndsWith("...\n" + std::string(55, ' ') + "^"));
}

TEST_CASE("what is not one function is refused") {
  for (const char* text :
       {"3", "0,5*x1", "pairs", "pairs:0", "pairs:2.5", "pairs:99999999999", "rosenbrock:1", "beale:2"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(make_function(text), InputError);
  }
  CHECK_THROWS_WITH(value_of("x1*x3", {1, 2}), Contains("2 values") && Contains("3 variables"));
}

TEST_CASE("length and nesting have limits") {
  for (const char* opening : {"(", "-", "2^", "sin("})
    CHECK_THROWS_WITH(make_function(repeated(opening, 100'000) + "x1"), Contains("nested"));
  CHECK_THROWS_WITH(make_function(repeated("x1+", 400'000) + "1"), Contains("limit"));
  CHECK(value_of(repeated("(", 199) + "x1" + repeated(")", 199), {2}) == 2);
  CHECK(value_of(repeated("x1+", 5000) + "1", {2}) == 10'001);
}

TEST_CASE("any text is either a function or refused") {
  const char* words[] = {"x1", "x2", "2", "1e", ".", "(",   ")",   ",",    "+",
                         "-",  "*",  "^", "/",  " ", "max", "sin", "\xFF", ":"};
  int accepted = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    Random random(seed, "text");
    std::string text;
    for (Index left = 1 + random.below(6); left > 0; --left) text += words[random.below(std::size(words))];
    CAPTURE(text);
    try {
      accepted += variable_count(make_function(text)) > 0 ? 1 : 0;
    } catch (const InputError&) {
      continue;
    }
  }
  CHECK(accepted > 30);
}

}  // namespace
}  // namespace lossland
