#include "analysis/spectra/spread.hpp"

#include <algorithm>
#include <cmath>

namespace lossland {
namespace {

// The mean of the squared eigenvalues is E |Az|^2 for a random unit vector z. The known eigenvectors are
// taken out of z and counted exactly, since they would make most of the noise.
Estimate mean_square(const SymmetricOperator& matrix, const Eigenpairs& pairs, std::uint64_t seed,
                     Runner& runner) {
  const auto size = static_cast<double>(matrix.size());
  if (!pairs.all.empty()) return exactly(dot(pairs.all, pairs.all) / size);
  Doubles draws;
  for (std::uint64_t number = 0; number < kSpreadProducts; ++number) {
    runner.step("spread", static_cast<double>(number), kSpreadProducts);
    Vector probe = random_unit_vector(matrix.space(), {seed, "spread", number});
    double known = 0;
    for (const auto* end : {&pairs.top, &pairs.bottom}) {
      for (const Eigenpair& pair : *end) {
        if (pair.vector.empty()) continue;
        project_out(probe, pair.vector);
        known += pair.value * pair.value / size;
      }
    }
    const Vector product = matrix * probe;
    draws.push_back(known + dot(product, product));
  }
  return estimate_mean(draws);
}

}  // namespace

Estimate estimate_spread(const SymmetricOperator& matrix, const Eigenpairs& pairs, std::uint64_t seed,
                         Runner& runner) {
  const Estimate square = mean_square(matrix, pairs, seed, runner);
  const auto spread_at = [&](double value) {
    // The largest eigenvalue bounds the mean square from both sides.
    const double largest = pairs.norm * pairs.norm;
    return pairs.norm / std::sqrt(std::clamp(value, largest / static_cast<double>(matrix.size()), largest));
  };
  const double spread = spread_at(square.value);
  return {spread, spread * square.error / (2 * square.value), spread_at(square.high), spread_at(square.low)};
}

}  // namespace lossland
