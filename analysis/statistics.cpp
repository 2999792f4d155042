#include "analysis/statistics.hpp"

#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <limits>
#include <numeric>

namespace lossland {

Estimate estimate_mean(ConstSpan draws) {
  const auto count = static_cast<double>(draws.size());
  const double mean = std::accumulate(draws.begin(), draws.end(), 0.0) / count;
  if (count < 2) {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    return {mean, kNan, kNan, kNan};
  }
  Doubles deviations(draws.begin(), draws.end());
  for (double& deviation : deviations) deviation -= mean;
  const double error = norm(deviations) / std::sqrt(count * (count - 1));

  using InDouble = boost::math::policies::policy<boost::math::policies::promote_double<false>>;
  const boost::math::students_t_distribution<double, InDouble> student(count - 1);
  const double reach = error * boost::math::quantile(student, 0.975);
  return {mean, error, mean - reach, mean + reach};
}

}  // namespace lossland
