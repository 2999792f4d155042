#include "analysis/spectra/spectrum.hpp"

#include <catch2/catch.hpp>
#include <numeric>

#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

Runner runner;

struct Network {
  LandscapePtr landscape;
  Vector point;
};

// 12 width + 3 parameters, on three classes that lines separate. An `offset` in the inputs sets the top
// eigenvalue apart from the others.
Network small_network(Index samples, Precision precision, Index width = 30, double offset = 0) {
  DenseMatrix inputs = gaussian_matrix(samples, 8, 5);
  for (Index i = 0; i < samples; ++i) inputs(i, 7) += offset;
  std::vector<std::int64_t> labels;
  for (Index i = 0; i < samples; ++i) labels.push_back(inputs(i, 0) > 0.4 ? 0 : inputs(i, 1) > 0 ? 1 : 2);
  const Dataset data{
      .source = "test",
      .inputs = {{"", column_in_memory(
                          {{samples, 8}, Doubles(inputs.entries().begin(), inputs.entries().end())})}},
      .targets = column_in_memory({{samples}, labels})};
  const Model model =
      make_architecture(fmt::format("mlp:8-{}-3", width), &data, {.activation = "tanh", .seed = 2});
  Network network{make_network_landscape(model, data, {.precision = precision}),
                  parameters_of(model, Precision::float64)};
  Vector gradient;
  for (int step = 0; step < 50; ++step) {
    network.landscape->gradient(network.point, gradient);
    add_scaled(network.point, -0.5, gradient);
  }
  return network;
}

// By central differences of the gradient, so that it shares nothing with the products under test.
const DenseMatrix& network_hessian() {
  static const DenseMatrix hessian = [] {
    const Network network = small_network(100, Precision::float64);
    const Index size = network.landscape->size();
    const DenseMatrix axes = DenseMatrix::identity(size);
    DenseMatrix result(size, size);
    const Doubles point = network.point.to_doubles();
    for (Index i = 0; i < size; ++i) {
      add_scaled(result.row(i), 1, gradient_of(*network.landscape, moved(point, 1e-5, axes.row(i))));
      add_scaled(result.row(i), -1, gradient_of(*network.landscape, moved(point, -1e-5, axes.row(i))));
    }
    scale(result.entries(), 1 / 2e-5);
    return result;
  }();
  return hessian;
}

double sum_of(const Doubles& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

// The area between the two distribution functions, as a share of the spectral range.
double wasserstein(const Density& density, const Doubles& truth) {
  std::vector<std::pair<double, double>> jumps;
  for (const double value : truth) jumps.emplace_back(value, -1 / static_cast<double>(truth.size()));
  for (const Quadrature& probe : density.probes) {
    for (std::size_t i = 0; i < probe.nodes.size(); ++i) {
      jumps.emplace_back(probe.nodes[i], probe.weights[i] / static_cast<double>(density.probes.size()));
    }
  }
  std::sort(jumps.begin(), jumps.end());
  double area = 0, gap = 0;
  for (std::size_t i = 0; i + 1 < jumps.size(); ++i) {
    gap += jumps[i].second;
    area += std::abs(gap) * (jumps[i + 1].first - jumps[i].first);
  }
  return area / (truth.back() - truth.front());
}

double mean_wasserstein(const DenseMatrix& matrix) {
  const Doubles truth = symmetric_eigenvalues(matrix);
  double total = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed)
    total += wasserstein(estimate_density(Dense(matrix), {.seed = seed}, runner), truth);
  return total / 8;
}

int intervals_holding_the_trace(const DenseMatrix& matrix) {
  const double truth = sum_of(symmetric_eigenvalues(matrix));
  const Dense dense(matrix);
  int hits = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Estimate trace = estimate_trace(dense, {.seed = seed}, runner).estimate;
    hits += trace.low <= truth && truth <= trace.high ? 1 : 0;
  }
  return hits;
}

}  // namespace

TEST_CASE("a mean comes with Student's interval") {
  const Estimate estimate = estimate_mean(Doubles{1, 2, 3, 4, 5});
  CHECK(estimate.value == 3);
  CHECK(estimate.error == Approx(std::sqrt(0.5)));
  CHECK(estimate.high - 3 == Approx(2.7764451 * estimate.error));
}

TEST_CASE("the trace's 95% interval holds the truth over 200 seeds") {
  for (const DenseMatrix& matrix : {gaussian_symmetric(120, 1), network_hessian()}) {
    const int hits = intervals_holding_the_trace(matrix);
    CHECK(hits >= 180);
    // An interval that is too wide would always hold it.
    CHECK(hits < 199);
  }
}

TEST_CASE("the trace is exact at low rank, and sound without memory for a sketch") {
  const WithSpectrum low_rank(spread(500, 0, 0, {3, 2, -1}));
  CHECK(estimate_trace(low_rank, {}, runner).estimate.value == Approx(4).margin(1e-10));
  CHECK(estimate_trace(WithSpectrum(Doubles(200, 0)), {}, runner).estimate.high == 0);
  const Trace frugal = estimate_trace(WithSpectrum(spread(500, 0, 2)), {.memory = 0}, runner);
  CHECK(frugal.products == 90);
  CHECK(frugal.estimate.value == Approx(500).margin(4 * frugal.estimate.error));
}

TEST_CASE("the unsmoothed density is close to the true one") {
  CHECK(mean_wasserstein(gaussian_symmetric(400, 2)) < 0.01);
  // The probes' noise falls as 1 / sqrt(parameters).
  const Network network = small_network(100, Precision::float64, 60);
  CHECK(mean_wasserstein(dense_matrix(*network.landscape->curvature(network.point, Matrix::hessian))) <
        0.002);
}

TEST_CASE("the peak at zero is not counted as negative") {
  Doubles truth = spread(1600, 0, 0, spread(200, -1, -0.3, spread(200, 0.01, 10)));
  for (const Index steps : {30, 80}) {
    const Density density = estimate_density(WithSpectrum(truth), {.steps = steps}, runner);
    CHECK(density.negative_share.value == Approx(0.1).margin(0.01));
    CHECK(sum_of(density.mean) * (density.grid[1] - density.grid[0]) == Approx(1).epsilon(1e-4));
  }
  const Density zero = estimate_density(WithSpectrum(Doubles(100, 0)), {}, runner);
  CHECK((zero.products == 10 && zero.negative_share.value == 0 && all_finite(zero.mean)));
}

TEST_CASE("the negative share's error covers what the steps cannot resolve") {
  // Like a network's, these eigenvalues crowd towards zero from both sides.
  Doubles truth = spread(20'000, -0.7, 1);
  for (double& value : truth) value = std::pow(value, 9);
  const Density crowded = estimate_density(WithSpectrum(truth), {}, runner);
  const double share = (0.7 - std::pow(crowded.margin, 1.0 / 9)) / 1.7;
  CHECK(crowded.negative_share.value == Approx(share).margin(2 * crowded.negative_share.error));
  CHECK(crowded.negative_share.error < share / 2);

  const Density apart = estimate_density(WithSpectrum(spread(2000, -1, -1, Doubles(2000, 1))), {}, runner);
  CHECK(apart.negative_share.error < 0.01);
}

TEST_CASE("a network's spectrum matches its dense Hessian") {
  const Precision precision = GENERATE(Precision::float32, Precision::float64);
  const double accuracy = precision == Precision::float32 ? 1e-5 : 1e-8;
  const DenseMatrix& hessian = network_hessian();
  const Eigensystem truth = symmetric_eigensystem(hessian);
  const Network exact = small_network(100, Precision::float64);
  const SpectrumOptions options{
      .eigen = {.top = 5, .bottom = 2, .tolerance = default_eigen_tolerance(precision)},
      .layer_products = 200};
  const Spectrum found =
      measure_spectrum(*exact.landscape->in_precision(precision), exact.point, options, runner);

  CHECK((found.unfinished.empty() && found.eigenpairs.all.empty() && !found.condition_number));
  CHECK(largest_difference(values_of(found.eigenpairs.top),
                           Doubles(truth.values.rbegin(), truth.values.rbegin() + 5)) < accuracy);
  CHECK(largest_difference(values_of(found.eigenpairs.bottom), ConstSpan(truth.values).first(2)) < accuracy);
  CHECK(*found.stable_step == Approx(2 / truth.values.back()));
  const Doubles gradient = gradient_of(*exact.landscape, exact.point);
  CHECK(*found.gradient_curvature ==
        Approx(dot(gradient, product(Dense(hessian), gradient)) / dot(gradient, gradient)).epsilon(1e-3));

  REQUIRE(found.layers.size() == 2);
  Index first = 0;
  for (const LayerCurvature& layer : found.layers) {
    DenseMatrix block(layer.parameters, layer.parameters);
    for (Index i = 0; i < block.rows(); ++i)
      std::copy_n(&hessian.row(first + i)[first], block.rows(), block.row(i).data());
    const Doubles values = symmetric_eigenvalues(block);
    const ConstSpan part = truth.vectors.row(hessian.rows() - 1).subspan(first, layer.parameters);
    CHECK(layer.top == Approx(values.back()).margin(accuracy));
    CHECK(layer.trace.value == Approx(sum_of(values)).margin(4 * layer.trace.error));
    CHECK(layer.share == Approx(dot(part, part)).margin(1e-3));
    first += layer.parameters;
  }
  CHECK(first == hessian.rows());
}

TEST_CASE("a subset's standard error is the spread over subsets, and a small one has not settled") {
  const Network network = small_network(20'000, Precision::float32, 30, 3);
  const auto on_range = [&](Index first, Index count) {
    Indices samples = index_range(count);
    for (Index& sample : samples) sample += first;
    return measure_spectrum(*network.landscape->on_samples(samples), network.point, {.is_subset = true},
                            runner);
  };
  Doubles tops, errors;
  for (Index i = 0; i < 25; ++i) {
    const Spectrum found = on_range(800 * i, 800);
    tops.push_back(found.eigenpairs.top.front().value);
    errors.push_back(found.subset->top.error.front());
  }
  CHECK(estimate_mean(errors).value == Approx(5 * estimate_mean(tops).error).epsilon(0.5));
  CHECK_FALSE(on_range(0, 20).subset->settled);
  CHECK(on_range(0, 20'000).subset->settled);
}

TEST_CASE("all parts together keep to a budget") {
  const Network network = small_network(40, Precision::float32);
  for (const Index budget : {2, 30, 120, 200, 500, 1100, 5000}) {
    const SpectrumOptions options{.eigen = {.top = 2, .bottom = 1},
                                  .max_products = budget,
                                  .trace_products = 90,
                                  .density = DensityOptions{},
                                  .layer_products = 200,
                                  .is_subset = true};
    const Spectrum found = measure_spectrum(*network.landscape, network.point, options, runner);
    CHECK(found.products <= budget);
    if (budget != 1100) CHECK(found.unfinished.empty() == (budget == 5000));
  }
}

TEST_CASE("tensors are grouped into layers by name") {
  const Layout layout(
      {{"a.0.weight", {2}}, {"dense/kernel:0", {2}}, {"a.0.bias", {1}}, {"W5", {3}}, {"dense/bias:0", {1}}});
  const std::vector<Layer> layers = layers_of(layout);
  REQUIRE(layers.size() == 3);
  CHECK((layers[0].name == "a.0" && layers[0].tensors == Indices{0, 2}));
  CHECK((layers[1].name == "dense" && layers[1].tensors == Indices{1, 4}));
  CHECK(layers[2].name == "W5");
}
