#pragma once

#include <fmt/core.h>

#include <cmath>

#include "analysis/sampling/llc.hpp"
#include "landscapes/functions/formula.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/support/matrices.hpp"
#include "tests/support/vectors.hpp"

// Minima whose learning coefficient is known.
namespace lossland::testing {

struct Minimum {
  LandscapePtr landscape;
  Vector point;
  // At the default nbeta and a localization of 1.
  double llc = NAN;

  Llc estimate(LlcOptions options = {}) const {
    Runner runner;
    options.localization = options.localization.value_or(1);
    return LlcEstimator(landscape, point, options, runner).estimate();
  }
};

inline Minimum formula(const std::string& text, double llc = NAN, const Doubles& at = {0},
                       const Backend& backend = host_backend()) {
  const Function function = make_function(text);
  return {make_function_landscape(function, Precision::float64, backend),
          uploaded(backend, function_point(function, at)), llc};
}

inline double quadratic_llc(const Doubles& eigenvalues, double nbeta, double localization = 1) {
  double llc = 0;
  for (const double h : eigenvalues) llc += nbeta * h / (nbeta * h + localization) / 2;
  return llc;
}

inline Doubles geometric(Index count, double first, double last) {
  Doubles values = spread(count, std::log(first), std::log(last));
  for (double& value : values) value = std::exp(value);
  return values;
}

inline Minimum quadratic(const Doubles& eigenvalues) {
  std::string text = "0";
  for (std::size_t i = 0; i < eigenvalues.size(); ++i)
    text += fmt::format("+{}*x{}^2", eigenvalues[i] / 2, i + 1);
  return formula(text, quadratic_llc(eigenvalues, kFormulaNbeta));
}

// |W2 W1 - A|^2 for widths outer-inner-outer, where A, W1 and W2 are identity blocks of this rank.
inline Minimum deep_linear(Index outer, Index inner, Index rank, double llc) {
  const auto first = [&](Index k, Index j) { return k * outer + j; };
  const auto second = [&](Index i, Index k) { return (outer + i) * inner + k; };
  std::string text = "0";
  for (Index i = 0; i < outer; ++i) {
    for (Index j = 0; j < outer; ++j) {
      text += fmt::format("+(-{}", i == j && i < rank ? 1 : 0);
      for (Index k = 0; k < inner; ++k) text += fmt::format("+x{}*x{}", second(i, k) + 1, first(k, j) + 1);
      text += ")^2";
    }
  }
  Doubles at(2 * outer * inner);
  for (Index i = 0; i < rank; ++i) at[first(i, i)] = at[second(i, i)] = 1;
  return formula(text, llc, at);
}

// Least squares with a bias, at its solution. The samples are sorted by their target, which batches must not
// mind. The right value comes from the dense Hessian.
inline Minimum regression(Index samples, Index inputs, double condition, double noise,
                          const Backend& backend = host_backend()) {
  DenseMatrix x = gaussian_matrix(samples, inputs, 1), with_ones(samples, inputs + 1);
  const Doubles variances = geometric(inputs, 1, 1 / condition);
  Doubles y(samples);
  Random(2, "targets").fill_normal(y);
  scale(y, noise);
  std::ranges::sort(y);
  for (Index i = 0; i < samples; ++i) {
    for (Index j = 0; j < inputs; ++j) with_ones(i, j) = x(i, j) *= std::sqrt(variances[j]);
    with_ones(i, inputs) = 1;
  }
  Eigensystem gram = symmetric_eigensystem(transposed(with_ones) * with_ones);
  const DenseMatrix moments = transposed(with_ones) * DenseMatrix(samples, 1, y);
  Doubles solution(inputs + 1);
  for (Index i = 0; i <= inputs; ++i)
    add_scaled(solution, dot(gram.vectors.row(i), moments.entries()) / gram.values[i], gram.vectors.row(i));
  scale(gram.values, 2 / static_cast<double>(samples));

  const Dataset data{.inputs = {{"", column_in_memory(Array({samples, inputs},
                                                            Doubles(x.entries().begin(), x.entries().end()))
                                                          .as(Dtype::float32))}},
                     .targets = column_in_memory(Array({samples, 1}, y).as(Dtype::float32))};
  const Model model = make_architecture(fmt::format("mlp:{}-1", inputs), &data);
  return {make_network_landscape(model, data, {.backend = &backend}),
          uploaded(backend, solution).in(Precision::float32),
          quadratic_llc(gram.values, default_nbeta(samples))};
}

}  // namespace lossland::testing
