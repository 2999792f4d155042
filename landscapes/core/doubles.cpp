#include "landscapes/core/doubles.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lossland {

double dot(ConstSpan x, ConstSpan y) { return std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0); }

double norm(ConstSpan x) {
  const double squares = dot(x, x);
  if (std::isnan(squares) || (squares > 1e-280 && squares < 1e280)) return std::sqrt(squares);
  // The squares left the range of double; the norm itself may not have.
  return std::accumulate(x.begin(), x.end(), 0.0, [](double total, double entry) {
    return entry == 0 ? total : std::hypot(total, entry);
  });
}

void add_scaled(Span y, double a, ConstSpan x) {
  for (std::size_t i = 0; i < y.size(); ++i) y[i] += a * x[i];
}

void scale(Span x, double a) {
  for (double& entry : x) entry *= a;
}

Doubles moved(ConstSpan x, double a, ConstSpan d) {
  Doubles result(x.begin(), x.end());
  add_scaled(result, a, d);
  return result;
}

bool all_finite(ConstSpan x) {
  return std::ranges::all_of(x, [](double entry) { return std::isfinite(entry); });
}

}  // namespace lossland
