#include "analysis/sampling/assessment.hpp"

#include <algorithm>

#include "analysis/statistics.hpp"

namespace lossland {
namespace {

// Chains stop once the standard error is this share of the estimate, from so many effective blocks.
constexpr double kWantedError = 0.012, kWantedEffectiveSize = 100;
constexpr double kMostGrowth = 16;

// A drift or a disagreement below this share of the mean is no fault, since the error covers it.
constexpr double kSlight = 0.05;
constexpr double kMostBias = 0.25, kMostRHat = 1.2, kLeastEffectiveSize = 20, kLeastAcceptance = 0.1;
// Once localization times the diffusion is this large, a flat direction has 1 - e^-2 of its variance.
constexpr double kFilled = 2;

bool drifts(const ChainMean& mean, double rounding = 0) {
  return std::abs(mean.drift) > std::max({3 * mean.drift_error, kSlight * std::abs(mean.value), rounding});
}

// The loss can look level for a long time while the chains creep along a shallow direction. So either they
// have had the time to fill even a flat one, or their distance from the center has visibly settled.
bool has_spread(const Epoch& epoch, const History& history) {
  if (history.diffusion * history.posterior.localization >= kFilled) return true;
  const ChainMean distance = chain_mean(epoch.column(&Track::squared_distance));
  return !drifts(distance) && (distance.r_hat < kMostRHat || distance.error < kSlight / 2 * distance.value);
}

bool sinks(const Epoch& epoch, const History& history, const Assessment& so_far) {
  double below = 0, blocks = 0;
  for (const Track& track : epoch.tracks) {
    // One chain that has left for a lower basin is enough.
    if (estimate_mean(track.rise).high < -history.rounding) return true;
    for (const double rise : track.rise) below += rise < -history.rounding ? 1 : 0;
    blocks += static_cast<double>(track.rise.size());
  }
  return so_far.value < -history.rounding || (history.has_exact_losses && below > blocks / 4);
}

ChainFault fault_of(const Epoch& epoch, const History& history, const Assessment& so_far, bool is_spread) {
  const ChainMean& rise = so_far.rise;
  const double size = std::abs(rise.value) + history.rounding;

  if (sinks(epoch, history, so_far)) return ChainFault::sank;
  if (so_far.acceptance < kLeastAcceptance) return ChainFault::stuck;
  if (so_far.bias > kMostBias * size) return ChainFault::biased;
  if (!is_spread || drifts(rise, history.rounding)) return ChainFault::drifting;
  if ((rise.r_hat > kMostRHat || rise.effective_size < kLeastEffectiveSize) && rise.error > kSlight * size)
    return ChainFault::unmixed;
  return ChainFault::none;
}

}  // namespace

Assessment assess(const Epoch& epoch, const History& history) {
  if (epoch.ran_away != 0)
    return {.fault = epoch.ran_away > 0 ? ChainFault::diverged : ChainFault::sank, .is_final = true};

  Assessment result{.bias = std::max(epoch.mean(&Track::bias), 0.0),
                    .rise = chain_mean(epoch.column(&Track::rise))};
  for (const Track& track : epoch.tracks)
    result.acceptance = std::min(result.acceptance, estimate_mean(track.acceptance).value);
  const ChainMean& rise = result.rise;
  // The bias is exact only for a quadratic. If it is taken off, two errors still allow for none or for
  // double.
  result.value = history.tunes_step ? rise.value - result.bias : rise.value;
  const double of_step = history.tunes_step ? result.bias / 2 : result.bias;
  // What chance cannot explain of a drift may go on.
  const double of_drift =
      std::sqrt(std::max(std::pow(rise.drift, 2) - std::pow(2 * rise.drift_error, 2), 0.0));
  result.error = norm(Doubles{rise.error, of_step, of_drift, history.rounding});

  const bool is_spread = has_spread(epoch, history);
  result.fault = fault_of(epoch, history, result, is_spread);
  const double wanted = std::max(kWantedError * std::abs(rise.value), history.rounding);
  const double shortfall =
      std::fmax(std::pow(rise.error / wanted, 2), kWantedEffectiveSize / rise.effective_size);
  if (result.fault == ChainFault::none) {
    result.is_final = shortfall <= 1;
    result.growth = std::clamp(1.5 * shortfall, 2.0, kMostGrowth);
  } else if (result.fault == ChainFault::sank) {
    // Chains first fall along the steep directions, and may rise again as they fill the shallow ones.
    result.is_final = rise.value < -3 * rise.error && (is_spread || rise.drift < 0);
  } else {
    result.is_final =
        !history.tunes_step && (result.fault == ChainFault::stuck || result.fault == ChainFault::biased);
  }
  result.value = std::max(result.value, 0.0);
  if (result.fault == ChainFault::sank || result.fault == ChainFault::stuck)
    result.value = result.error = NAN;
  return result;
}

}  // namespace lossland
