#include <bit>
#include <catch2/catch.hpp>
#include <map>
#include <set>

#include "analysis/critical_points/survey.hpp"
#include "analysis/solvers/minres.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Runner runner;

LandscapePtr formula(const std::string& text) { return make_function_landscape(make_function(text)); }

Classification classify_formula(const std::string& text, const Doubles& at,
                                const ClassifyOptions& options = {}) {
  const Function function = make_function(text);
  return classify(*make_function_landscape(function), host_vector(function_point(function, at)), options,
                  runner);
}

// The sum of curvature_i / 2 x_i^2.
std::string quadratic(const Doubles& curvatures) {
  std::string text = "0";
  for (std::size_t i = 0; i < curvatures.size(); ++i)
    text += fmt::format(" + ({})*x{}^2", curvatures[i] / 2, i + 1);
  return text;
}

std::array<Index, 3> counts(const Inertia& inertia) {
  return {inertia.positive, inertia.negative, inertia.zero};
}

Vector uniform_start(Index size, double reach, Index number) {
  Random random(0, "start", number);
  Doubles start(size);
  for (double& entry : start) entry = reach * (2 * random.uniform() - 1);
  return host_vector(start);
}

}  // namespace

TEST_CASE("MINRES solves indefinite systems, and survives singular ones") {
  const double unit = GENERATE(1e-200, 1.0, 1e200);
  Doubles spectrum = spread(30, -2, -1, spread(30, 0.5, 3));
  scale(spectrum, unit);
  const WithSpectrum matrix(spectrum);
  const Vector truth = random_unit_vector(matrix.space(), {1, "test"}), gradient = matrix * scaled(-1, truth);
  CHECK(largest_difference(newton_step(matrix, gradient, {}).step.to_doubles(), truth.to_doubles()) < 1e-8);

  const NewtonStep bounded = newton_step(matrix, gradient, {.radius = 0.5});
  CHECK((bounded.at_radius && bounded.residual < norm(gradient)));
  CHECK(norm(bounded.step) == Approx(0.5));
  CHECK(newton_step(matrix, gradient, {.max_products = 3}).out_of_products);

  const NewtonStep singular =
      newton_step(Dense({2, 2, Doubles{unit, 0, 0, 0}}), host_vector(Doubles{unit, unit}), {.radius = 10});
  CHECK(singular.residual / unit == Approx(1));
  CHECK(norm(newton_step(Dense({2, 2}), host_vector(Doubles{unit, unit}), {}).step) == 0);
}

TEST_CASE("verdicts, at any scale of the loss") {
  struct Case {
    std::string text;
    Doubles at;
    std::string verdict;
    bool descends;
  };
  const std::vector<Case> cases{{"x1^2+x2^2", {0, 0}, "minimum", false},
                                {"-x1^2-x2^2", {0, 0}, "maximum", false},
                                {"x1^2-x2^2", {0, 0}, "saddle", true},
                                {"x1^2+1e-8*x2^2", {0, 0}, "minimum", false},
                                {"1e12+x1^2", {0}, "minimum", false},
                                {"(x1-1000.1)^2+x2^2", {1000.1000001, 0}, "minimum", false},
                                {"(x1-1000.1)^2+x2^2", {1000.1001, 0}, "not-critical", true},
                                {"x1^2+x2^4", {0, 0}, "inconclusive", false},
                                {"x1^2-x2^4", {0, 0}, "inconclusive", true},
                                {"x1^3-3*x1*x2^2", {0, 0}, "inconclusive", true},
                                {"x1*x2*x3", {0, 0, 0}, "inconclusive", true},
                                {"0*x1", {1}, "inconclusive", false},
                                {"x1^2+x2^3", {0, 1e-7}, "inconclusive", true},
                                {"x1^2+x2^3", {0, 1e-9}, "inconclusive", true},
                                {"x1^2+x2^3", {1e-7, 1e-8}, "inconclusive", true},
                                {"x1^2+x2^5", {0, 2e-4}, "inconclusive", true},
                                {"x1^2-abs(x1)", {0}, "inconclusive", true},
                                {"x1*abs(x1)", {1e-7}, "inconclusive", true},
                                {"x1*abs(x1)", {-1e-7}, "inconclusive", true},
                                {"x1^2+x2^2", {1, 0}, "not-critical", true},
                                {"x1^2+1e-8*x2^2", {0, 1}, "not-critical", true},
                                {"x1^2+1e-8*x2", {0, 0}, "not-critical", true},
                                {"x1", {0}, "not-critical", true},
                                {"exp(x1)", {-30}, "not-critical", true}};
  for (const Case& c : cases) {
    for (const char* factor : {"1", "1e-12", "1e12"}) {
      CAPTURE(c.text, c.at, factor);
      const std::string text = fmt::format("{}*({})", factor, c.text);
      const Classification found = classify_formula(text, c.at);
      CHECK(verdict_name(found.verdict) == c.verdict);
      CHECK(found.converged);
      REQUIRE(found.descent.has_value() == c.descends);
      if (!c.descends) continue;
      const double there = loss_at(
          *formula(text), moved(c.at, found.descent->distance, found.descent->direction.to_doubles()));
      CHECK(found.loss - there == Approx(found.descent->decrease));
    }
  }
  CHECK_THROWS_AS(classify_formula("log(x1)", {0}), NotFinite);
}

TEST_CASE("small problems get exact counts") {
  const Classification pairs = classify_formula("pairs:16", {0});
  CHECK(pairs.verdict == Verdict::saddle);
  CHECK(largest_difference(pairs.eigenpairs.all, spread(16, -1, -1, Doubles(16, 1))) < 1e-14);
  CHECK(counts(*pairs.inertia) == counts({16, 16, 0}));

  // Triangular mixing keeps the signs, by Sylvester's law of inertia.
  std::string text = "0";
  for (int i = 1; i <= 32; ++i)
    text += fmt::format("{}{}*(x{}+0.5*x{})^2", i <= 20 ? '+' : '-', i, i, std::min(i + 3, 32));
  const Classification mixed = classify_formula(text, {0});
  CHECK(mixed.verdict == Verdict::saddle);
  CHECK(counts(*mixed.inertia) == counts({20, 12, 0}));
}

TEST_CASE("large problems get a verdict from their ends") {
  const auto with = [](double more, Index products = 4000) {
    return classify_formula(quadratic(spread(600, 0.1, 2, {3, more})), {0}, {.max_products = products});
  };
  const Classification minimum = with(0.05);
  CHECK((minimum.verdict == Verdict::minimum && !minimum.inertia && minimum.converged));
  CHECK(*minimum.miss_chance <= 1e-6);
  CHECK(with(1e-8).verdict == Verdict::minimum);
  CHECK(with(-1e-8).verdict == Verdict::saddle);
  CHECK(with(0).verdict == Verdict::inconclusive);
  CHECK(classify_formula(quadratic(spread(600, -2, -1)), {0}).verdict == Verdict::maximum);

  // Too few products see only positive curvature, which must not pass for a minimum.
  const Classification hurried =
      classify_formula(quadratic(spread(600, 0.001, 2, {-1e-4})), {0}, {.max_products = 40});
  CHECK((hurried.verdict == Verdict::inconclusive && !hurried.converged && hurried.products <= 40));
}

TEST_CASE("refinement reaches critical points of any kind, and knows a flat spot") {
  const auto end_of = [](const std::string& text, const Doubles& start) {
    const LandscapePtr landscape = formula(text);
    Refinement refinement = refine(landscape, nullptr, host_vector(start), {}, runner);
    const Verdict verdict = classify_refined(landscape, nullptr, refinement, {}, runner).verdict;
    return std::pair(fmt::format("{} {}", stop_name(refinement.stop), verdict_name(verdict)),
                     refinement.point);
  };
  const auto [kind, point] = end_of("cos(x1)+x2^2", {0.5, 1});
  CHECK(kind == "critical saddle");
  CHECK(norm(point) < 1e-12);
  CHECK(end_of("rosenbrock", {0.5, 0.5}).first == "critical minimum");
  CHECK(end_of("x1^2+x2^3", {1, 1}).first == "critical inconclusive");
  CHECK(end_of("x1^3+x1+x2^2", {0.7, 1}).first == "flat-spot not-critical");
  CHECK(end_of("x1^3+x1", {0.7}).first == "flat-spot not-critical");
  CHECK(end_of("abs(x1-0.3)+x1^2/10", {1}).first == "stalled not-critical");
}

TEST_CASE("a survey of Himmelblau's function finds its nine critical points") {
  const SurveyOptions options{.starts = 200,
                              .start = [](Index number) { return uniform_start(2, 5, number); }};
  std::map<Verdict, int> kinds;
  for (const SurveyPoint& point :
       survey_critical_points(formula("himmelblau"), nullptr, options, runner).critical)
    ++kinds[point.verdict];
  CHECK(kinds == std::map<Verdict, int>{{Verdict::minimum, 4}, {Verdict::maximum, 1}, {Verdict::saddle, 4}});
}

TEST_CASE("rounding gives a constant no minimum or maximum") {
  const SurveyOptions options{.starts = 500,
                              .start = [](Index number) { return uniform_start(1, 5, number); }};
  const Survey survey = survey_critical_points(formula("sin(x1)^2+cos(x1)^2"), nullptr, options, runner);
  REQUIRE(survey.critical.size() > 100);
  for (const SurveyPoint& point : survey.critical) CHECK(point.verdict == Verdict::inconclusive);
}

TEST_CASE("a large saddle's negative share is not zero, however slight its negative curvature") {
  const SurveyOptions options{.starts = 1, .start = [](Index) { return host_vector(Doubles(601)); }};
  const Survey survey =
      survey_critical_points(formula(quadratic(spread(600, 1, 2, {-1e-4}))), nullptr, options, runner);
  CHECK(survey.critical.at(0).negative_share == Approx(1.0 / 601));
}

// Baldi and Hornik 1989: a critical point projects onto some r <= p eigenvectors of the data's covariance. It
// can descend by exchanging a kept one for a larger one, or by giving an idle unit one that is not kept.
TEST_CASE("a linear autoencoder's critical points are the closed-form ones") {
  constexpr Index kInputs = 4, kHidden = 2, kSamples = 30;
  DenseMatrix x = gaussian_matrix(kSamples, kInputs, 3);
  for (Index i = 0; i < kSamples * kInputs; ++i)
    x.entries()[i] *= 0.6 + 0.3 * static_cast<double>(i % kInputs);
  const Doubles variances = symmetric_eigenvalues(transposed(x) * x);
  std::map<unsigned, std::pair<double, Index>> expected;
  for (unsigned kept = 0; kept < 1U << kInputs; ++kept) {
    const Index rank = std::popcount(kept);
    if (rank > kHidden) continue;
    auto& [loss, index] = expected[kept] = {0, (kHidden - rank) * (kInputs - rank)};
    for (Index j = 0; j < kInputs; ++j) {
      if ((kept >> j & 1U) != 0) continue;
      loss += variances[j] / (kSamples * kInputs);
      index += std::popcount(kept & ((1U << j) - 1));
    }
  }

  const ColumnPtr column =
      column_in_memory({{kSamples, kInputs}, Doubles(x.entries().begin(), x.entries().end())});
  const Dataset data{.source = "test", .inputs = {{"", column}}, .targets = column};
  const Model model = make_architecture("mlp:4-2-4", &data, {.activation = "linear"});
  const LandscapePtr weights_only =
      make_network_landscape(model, data)->restricted(Indices{0, 2}, parameters_of(model));
  const SurveyOptions options{.starts = 100, .start = [](Index number) {
                                return uniform_start(16, 0.3 * static_cast<double>(1 + number % 5), number);
                              }};
  const Survey survey = survey_critical_points(weights_only, nullptr, options, runner);

  std::set<int> ranks;
  Index arrived = 0;
  for (const SurveyPoint& point : survey.critical) {
    CAPTURE(point.loss, point.point.to_doubles());
    const auto match = std::find_if(expected.begin(), expected.end(), [&](const auto& entry) {
      return std::abs(entry.second.first - point.loss) < 1e-9;
    });
    REQUIRE(match != expected.end());
    CHECK(point.inertia->negative == match->second.second);
    CHECK(point.verdict == (match->second.second == 0 ? Verdict::inconclusive : Verdict::saddle));
    ranks.insert(std::popcount(match->first));
    arrived += point.found;
  }
  CHECK(ranks.size() == 3);
  CHECK(arrived >= 50);
  CHECK(counts(*survey.critical.front().inertia) == counts({12, 0, 4}));
}
