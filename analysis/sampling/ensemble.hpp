#pragma once

#include <string>

#include "analysis/sampling/chain.hpp"
#include "analysis/sampling/diagnostics.hpp"

namespace lossland {

// A stretch of all chains, with one tuning.
struct Epoch {
  Index draws = 0;
  std::vector<Track> tracks;
  // As LegResult::ran_away, for the first chain that did.
  int ran_away = 0;

  std::vector<Doubles> column(Doubles Track::*member) const;
  // The sum over a chain's blocks, and the mean. Both are averaged over the chains.
  double total(Doubles Track::*member) const;
  double mean(Doubles Track::*member) const;
};

// Several chains that advance together, in rounds whose units are the chains.
class Ensemble {
 public:
  // `name` tells these chains from the others of a run.
  Ensemble(Posterior posterior, Sampler sampler, Tuning first, Index chains, std::uint64_t seed,
           std::string name, Runner& runner);

  // With `adapts`, each chain tunes itself, and all then share one tuning. If a chain runs
  // away, the epoch is not finished, and that chain goes back to where it last was sound.
  Epoch advance(Index draws, bool adapts = false);

  Tuning tuning;

 private:
  Posterior posterior_;
  Sampler sampler_;
  std::uint64_t seed_;
  std::string name_;
  Runner& runner_;
  std::vector<Vector> positions_;
  Index rounds_ = 0;
};

}  // namespace lossland
