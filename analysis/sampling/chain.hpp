#pragma once

#include <cstdint>
#include <memory>

#include "analysis/runner.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/landscape.hpp"

// Markov chains on the local posterior.
namespace lossland {

// The density exp(-U), with U(w) = nbeta L(w) + localization |w - center|^2 / 2.
struct Posterior {
  LandscapePtr landscape;
  Vector center;
  double nbeta = 1;
  double localization = 1;

  double squared_distance(const Vector& point) const;
};

// What a chain adapts while it warms up.
struct Tuning {
  double step = 0;
  // The time of the longest Hamiltonian trajectory.
  double duration = 0;
};

// One move of a chain. For a block of moves, the first three are means and the last two are sums.
struct Draw {
  // nbeta (L(w) - L(center)), with both losses on the same samples.
  double rise = 0;
  // How much of the mean rise is due to the finite step.
  double bias = 0;
  double acceptance = 1;
  // The variance that the move adds to a coordinate on which no force acts.
  double diffusion = 0;
  double gradients = 1;
};

class Chain {
 public:
  virtual ~Chain() = default;

  virtual Draw advance() = 0;
  // Is called after each block of draws of the first warm-up, with their mean. `progress` goes from 0 to 1.
  virtual void adapt(const Draw& mean, double progress) = 0;

  Vector position;
  Tuning tuning;
};

// Starts chains, each on the stream of random numbers that the key names. It may be called concurrently.
using Sampler = std::function<std::unique_ptr<Chain>(Vector position, Tuning tuning, const RandomKey& key)>;

// The course of a chain, with one entry for each block of consecutive draws.
struct Track {
  Doubles rise, bias, acceptance, diffusion, gradients;
  // |w - center|^2 at the end of the block.
  Doubles squared_distance;

  void append(const Track& later);
};

// A stretch of one chain, which is a unit of work.
struct Leg {
  Index draws = 0;
  Index blocks = 0;
  bool adapts = false;
};

struct LegResult {
  Vector position;
  Tuning tuning;
  // It is NaN from where the chain ran away.
  Track track;
  // +1 if the loss ran away upwards or stopped being a number, -1 if it ran away downwards, and else 0.
  int ran_away = 0;

  Record record() const;
  static LegResult from(const Record& record, const Backend& backend);
};

// `pause` is called between draws with the share that is done, and may throw.
LegResult run_leg(Chain& chain, const Posterior& posterior, const Leg& leg,
                  const std::function<void(double done)>& pause);

// No chain that follows the posterior has a mean rise of this size, which is about half the dimension at
// most.
double runaway_rise(const Posterior& posterior);

}  // namespace lossland
