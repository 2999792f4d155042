#include "analysis/sampling/ensemble.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lossland {
namespace {

// The draws of an epoch are kept as the means of this many blocks.
constexpr Index kBlocks = 128;
// An interrupted run loses one leg at most. Each leg costs the journal a position for each chain.
constexpr Index kLegs = 4;

double quantile(Doubles values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

}  // namespace

std::vector<Doubles> Epoch::column(Doubles Track::*member) const {
  std::vector<Doubles> chains;
  for (const Track& track : tracks) chains.push_back(track.*member);
  return chains;
}

double Epoch::total(Doubles Track::*member) const {
  double sum = 0;
  for (const Track& track : tracks)
    sum = std::accumulate((track.*member).begin(), (track.*member).end(), sum);
  return sum / static_cast<double>(tracks.size());
}

double Epoch::mean(Doubles Track::*member) const {
  return total(member) / static_cast<double>(tracks[0].rise.size());
}

Ensemble::Ensemble(Posterior posterior, Sampler sampler, Tuning first, Index chains, std::uint64_t seed,
                   std::string name, Runner& runner)
    : tuning(first),
      posterior_(std::move(posterior)),
      sampler_(std::move(sampler)),
      seed_(seed),
      name_(std::move(name)),
      runner_(runner),
      positions_(chains, posterior_.center) {}

Epoch Ensemble::advance(Index draws, bool adapts) {
  const Index chains = std::ssize(positions_), blocks = std::min(kBlocks, draws);
  const Index legs = adapts || draws < kBlocks ? 1 : kLegs;
  Epoch epoch{draws, std::vector<Track>(chains)};
  for (Index i = 0; i < legs && epoch.ran_away == 0; ++i) {
    const Leg leg{(i + 1) * draws / legs - i * draws / legs, blocks / legs, adapts};
    const std::string round = fmt::format("{}, leg {}", name_, ++rounds_);
    const auto compute = [&](Index unit) {
      const auto chain =
          sampler_(positions_[unit], tuning, {seed_, fmt::format("{} of chain {}", rounds_, unit)});
      return run_leg(*chain, posterior_, leg, [&](double done) { runner_.step(round, done, 1); }).record();
    };
    Doubles steps, durations;
    for (Index unit = 0;
         const Record& record : runner_.run({.name = round, .units = chains, .compute = compute})) {
      const LegResult result = LegResult::from(record, posterior_.center.backend());
      epoch.tracks[unit].append(result.track);
      if (epoch.ran_away == 0) epoch.ran_away = result.ran_away;
      if (result.ran_away == 0) positions_[unit] = result.position;
      steps.push_back(result.tuning.step);
      durations.push_back(result.tuning.duration);
      ++unit;
    }
    // A step that is too short costs only time, so the chains that met more curvature decide.
    tuning = {quantile(steps, 0.25), quantile(durations, 0.5)};
    if (epoch.ran_away != 0) epoch.draws = (i + 1) * draws / legs;
  }
  return epoch;
}

}  // namespace lossland
