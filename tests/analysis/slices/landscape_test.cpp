#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <map>

#include "analysis/slices/curvature.hpp"
#include "analysis/slices/directions.hpp"
#include "analysis/slices/sharpness.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/vectors.hpp"

namespace lossland {
namespace {

using namespace testing;

LandscapePtr formula(const std::string& text) { return make_function_landscape(make_function(text)); }

struct Network {
  LandscapePtr landscape;
  Vector point;
};

Network network(const std::string& activation) {
  Random random(1, "data");
  Doubles inputs(Index{48} * 4);
  random.fill_normal(inputs);
  Indices labels(48);
  for (Index& label : labels) label = random.below(3);
  const Dataset data{
      "random", {{"", column_in_memory(Array({48, 4}, inputs))}}, column_in_memory(Array({48}, labels))};
  const Model model = make_architecture("mlp:4-10-7-3", &data, {.activation = activation});
  return {make_network_landscape(model, data, {.precision = Precision::float64}),
          parameters_of(model, Precision::float64)};
}

// Recalls finished units, and stops after some new ones.
class StoppingRunner : public Runner {
 public:
  std::vector<Record> run(const Round& round) override {
    std::vector<Record> results;
    for (Index unit = 0; unit < round.units; ++unit) {
      const std::pair key(round.name, unit);
      if (!kept_.contains(key)) {
        if (allowed-- == 0) throw Interrupted();
        kept_[key] = round.compute(unit);
      }
      results.push_back(kept_[key]);
    }
    return results;
  }

  Index allowed = 0;

 private:
  std::map<std::pair<std::string, Index>, Record> kept_;
};

TEST_CASE("rescaling ReLU layers changes neither the filter-normalised slice nor adaptive sharpness") {
  const Network relu = network("relu");
  const Layout& layout = relu.landscape->layout();
  Vector plain = relu.point;
  hold_biases(plain, layout);
  Doubles entries = plain.to_doubles();
  for (const auto& [place, factor] : {std::pair(0, 10.0), std::pair(2, 0.1)}) {
    const Parameter& tensor = layout.tensors()[place];
    REQUIRE(tensor.role == Role::weight);
    scale(Span(entries).subspan(tensor.offset, tensor.size()), factor);
  }
  const Vector rescaled = host_vector(entries);

  Runner runner;
  const auto slice = [&](const Vector& point, Norm norm) {
    std::vector directions{random_direction(layout, point.space(), 5, 0),
                           random_direction(layout, point.space(), 5, 1)};
    for (Vector& direction : directions) {
      hold_biases(direction, layout);
      normalise(direction, layout, point, norm);
    }
    const Grid grid{Axis{-1, 1, 5}.coordinates(), Axis{-1, 1, 3}.coordinates()};
    return losses(evaluate_grid(*relu.landscape->plane(point, directions), grid, {}, runner).train);
  };
  CHECK_THAT(slice(rescaled, Norm::filter), Catch::Approx(slice(plain, Norm::filter)).epsilon(1e-12));
  CHECK_THAT(slice(rescaled, Norm::dfilter), !Catch::Approx(slice(plain, Norm::dfilter)).epsilon(1e-2));

  const auto sharp = [&](const Vector& point, bool adaptive) {
    return sharpness(relu.landscape, point, {.rho = 0.5, .adaptive = adaptive, .draws = 4}, runner);
  };
  CHECK(sharp(rescaled, true).worst == Approx(sharp(plain, true).worst).epsilon(1e-8));
  CHECK(sharp(rescaled, true).average.value == Approx(sharp(plain, true).average.value).epsilon(1e-8));
  CHECK(sharp(rescaled, false).worst > 2 * sharp(plain, false).worst);
}

TEST_CASE("the second difference along an eigenvector of a tanh network is its eigenvalue") {
  const auto [landscape, point] = network("tanh");
  Runner runner;
  const EigenAxes axes = eigen_axes(*landscape, point, {2, -1}, {.tolerance = 1e-8}, runner);
  REQUIRE(axes.converged);
  CHECK(axes.eigenvalues[1] < 0);
  constexpr double kStep = 1e-3;
  for (int k = 0; k < 2; ++k) {
    const Doubles loss =
        losses(landscape->plane(point, {&axes.directions[k], 1})->values(Doubles{-kStep, 0, kStep}));
    CHECK((loss[0] - 2 * loss[1] + loss[2]) / kStep / kStep == Approx(axes.eigenvalues[k]).epsilon(1e-5));
    CHECK((loss[2] - loss[0]) / 2 / kStep == Approx(axes.slopes[k]).margin(1e-6));
  }
}

TEST_CASE("eigenvector axes shrink until a saddle shows") {
  Runner runner;
  const auto fitted = [&](const std::string& text) {
    const LandscapePtr landscape = formula(text);
    const Vector origin = landscape->space().zeros();
    return fit_reaches(*landscape, origin, eigen_axes(*landscape, origin, {1, -1}, {}, runner), 0.64);
  };
  CHECK_THAT(fitted("4*x1^2 - x2^2").lengths, Catch::Approx(Doubles{0.4, 0.8}));
  CHECK_THAT(fitted("4*x1^2 - x2^2 + 16*x2^4").lengths, Catch::Approx(Doubles{0.1, 0.2}));
  CHECK_THAT(fitted("4*x1^2 + 0*x2").lengths, Catch::Approx(Doubles{0.4, 1}));
  CHECK(!fitted("4*x1^2 - x2^2 + 1e9*x2^4").shows_negative_curvature);
}

TEST_CASE("a curvature map has each point's extreme eigenvalues, and NaN where there are none") {
  const LandscapePtr landscape = formula("x1^3 + exp(x2) + 5*x3^2 + 1e-30*sqrt(x1 + 1.05)");
  const Grid grid{Axis{-1.1, 1, 22}.coordinates(), Axis{0, 3, 3}.coordinates()};
  Runner runner;
  const CurvatureMap map = curvature_map(
      [&](ConstSpan at) {
        return landscape->curvature(host_vector(Doubles{at[0], at[1], 0}), Matrix::hessian);
      },
      grid, {}, runner);
  for (Index i = 0; i < grid.size(); ++i) {
    const Doubles diagonal{6 * grid.x[i % 22], std::exp(grid.y[i / 22]), 10};
    if (i % 22 == 0) {
      CHECK(std::isnan(map.lambda_min[i]));
    } else {
      CHECK(map.lambda_min[i] == Approx(std::ranges::min(diagonal)).margin(1e-9));
      CHECK(map.lambda_max[i] == Approx(std::ranges::max(diagonal)));
    }
  }
  CHECK(map.convex_share() == 0.5);
}

TEST_CASE("the worst sharpness of a quadratic at its minimum is lambda_max R^2 / 2") {
  Runner runner;
  // The two largest eigenvalues are 1% apart, and the loss may have any scale.
  const double factor = GENERATE(1e-12, 1.0, 1e12);
  std::string text = "0";
  for (int i = 1; i <= 100; ++i) text += fmt::format(" + {}*(x{} - 2)^2", factor * i / 2, i);
  const LandscapePtr quadratic = formula(text);
  const Vector minimum = host_vector(Doubles(100, 2));
  const Sharpness found = sharpness(quadratic, minimum, {.rho = 0.3, .steps = 2000, .draws = 200}, runner);
  CHECK(found.worst / factor == Approx(100 * 0.09 / 2).epsilon(1e-7));
  CHECK(found.settled);
  // The mean eigenvalue is 50.5.
  CHECK(std::abs(found.average.value - factor * 50.5 * 0.09 / 2) < 3 * found.average.error);
  CHECK(found.average.error < 0.01 * found.average.value);

  const Sharpness relative =
      sharpness(quadratic, minimum, {.rho = 0.3, .adaptive = true, .draws = 200, .noise = 0.1}, runner);
  CHECK(relative.worst / factor == Approx(100 * 0.36 / 2).epsilon(5e-3));
  CHECK(std::abs(relative.average.value - factor * 5050 * 0.04 / 2) < 3 * relative.average.error);
}

TEST_CASE("the worst case away from a minimum") {
  Runner runner;
  const auto worst = [&](const std::string& text, const Doubles& point) {
    return sharpness(formula(text), host_vector(point), {.rho = 1, .steps = 500}, runner).worst;
  };
  CHECK(worst("3*x1 - 4*x2", {1, 1}) == Approx(5));
  CHECK(worst("-(x1 - 0.3)^2 - 5*(x2 - 0.1)^2", {0, 0}) == Approx(0.14));
  CHECK(worst("-x1^2 - x2^2", {0, 0}) == 0);
  CHECK(worst("0*x1 + 2", {0}) == 0);
  CHECK(worst("-sqrt(x1)", {0.25}) == Approx(0.5).epsilon(1e-2));
  CHECK(std::isinf(worst("exp(1000*x1)", {0})));
}

TEST_CASE("m-sharpness is the mean of the batches' own worst cases") {
  const auto [landscape, point] = network("tanh");
  Runner runner;
  // In a small ball the worst rise is rho |g|.
  const Sharpness found =
      sharpness(landscape, point, {.rho = 1e-6, .restarts = 1, .batch_size = 1, .draws = 2}, runner);
  Doubles rises;
  Vector gradient;
  for (Index i = 0; i < 48; ++i) {
    landscape->on_samples({&i, 1})->gradient(point, gradient);
    rises.push_back(1e-6 * norm(gradient));
  }
  CHECK(found.worst == Approx(estimate_mean(rises).value).epsilon(1e-4));
  CHECK(found.worst_error.value() == Approx(estimate_mean(rises).error).epsilon(1e-3));
}

TEST_CASE("stopping, resuming and the number of threads change no bit") {
  const Network tanh = network("tanh");
  const Vector direction = random_direction(tanh.landscape->layout(), tanh.point.space(), 1, 0);
  const Grid grid{Axis{-1, 1, 40}.coordinates()};
  const auto compute = [&](Runner& runner, Index per_unit) {
    Doubles all = losses(evaluate_grid(*tanh.landscape->plane(tanh.point, {&direction, 1}), grid,
                                       {.points_per_unit = per_unit}, runner)
                             .train);
    const Sharpness found =
        sharpness(tanh.landscape, tanh.point, {.steps = 5, .batch_size = 20, .draws = 3}, runner);
    all.insert(all.end(), {found.worst, found.average.value});
    return all;
  };
  Runner plain;
  Doubles expected;
  with_threads(1, [&] { expected = compute(plain, 64); });
  with_threads(3, [&] { CHECK(compute(plain, 5) == expected); });

  StoppingRunner stopping;
  Random random(0, "stops");
  Doubles resumed;
  Index stops = 0;
  while (resumed.empty()) {
    stopping.allowed = random.below(3);
    try {
      resumed = compute(stopping, 3);
    } catch (const Interrupted&) {
      ++stops;
    }
  }
  CHECK(stops >= 10);
  CHECK(resumed == expected);
}

}  // namespace
}  // namespace lossland
