#include "analysis/sampling/diagnostics.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/statistics.hpp"

namespace lossland {
namespace {

using Chains = std::vector<ConstSpan>;

Chains halves(const Chains& chains, bool second) {
  Chains parts;
  for (const ConstSpan chain : chains)
    parts.push_back(second ? chain.last(chain.size() / 2) : chain.first(chain.size() / 2));
  return parts;
}

Doubles means_of(const Chains& chains) {
  Doubles means;
  for (const ConstSpan chain : chains) means.push_back(estimate_mean(chain).value);
  return means;
}

// Follows Gelman et al., Bayesian Data Analysis, third edition, sections 11.4 and 11.5.
ChainMean without_drift(const Chains& whole) {
  Chains chains = halves(whole, false);
  for (const ConstSpan half : halves(whole, true)) chains.push_back(half);
  const std::size_t length = chains[0].size();
  const auto n = static_cast<double>(length), m = static_cast<double>(chains.size());

  double within = 0;
  for (const ConstSpan chain : chains) within += n * std::pow(estimate_mean(chain).error, 2) / m;
  const double variance = (n - 1) / n * within + m * std::pow(estimate_mean(means_of(chains)).error, 2);
  const Estimate between = estimate_mean(means_of(whole));
  if (variance == 0) return {.value = between.value, .effective_size = n * m};

  const auto correlation = [&](std::size_t lag) {
    double squares = 0;
    for (const ConstSpan chain : chains) {
      for (std::size_t i = lag; i < length; ++i) squares += std::pow(chain[i] - chain[i - lag], 2);
    }
    return 1 - squares / (2 * variance * m * static_cast<double>(length - lag));
  };
  // Geyer's rule adds pairs of correlations for as long as they are positive.
  double time = -1;
  for (std::size_t lag = 0; lag + 1 < length; lag += 2) {
    const double pair = correlation(lag) + correlation(lag + 1);
    if (!(pair > 0)) break;
    time += 2 * pair;
  }
  const double error = std::fmax(std::sqrt(variance * std::max(time, 1.0) / (n * m)), between.error);
  return {between.value, error, std::sqrt(variance / within), variance / (error * error)};
}

}  // namespace

ChainMean chain_mean(const std::vector<Doubles>& chains) {
  const Chains whole(chains.begin(), chains.end());
  ChainMean mean = without_drift(whole);
  const ChainMean first = without_drift(halves(whole, false)), second = without_drift(halves(whole, true));
  mean.drift = second.value - first.value;
  mean.drift_error = std::hypot(first.error, second.error);
  return mean;
}

}  // namespace lossland
