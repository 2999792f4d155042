#pragma once

#include <array>
#include <string_view>

#include "analysis/needs.hpp"
#include "analysis/optimizers/training.hpp"
#include "analysis/runner.hpp"

namespace lossland {

// What is measured at a point of a training run. NaN marks what the optimiser does not have:
//   gradient_squared       g'g
//   gradient_curvature     g'Hg
//   gradient_variance      the mean of |g_batch - g|^2 over minibatches, estimated from eight
//   top, top_residual      the Hessian's largest eigenvalue, and a bound on its error
//   preconditioned_top     that of P^-1 H, for an adaptive method's preconditioner P
//   stability_limit        what preconditioned_top, or else top, must stay below for steps to be stable
inline constexpr std::array<std::string_view, 11> kTrackColumns = {"step",
                                                                   "lr",
                                                                   "loss",
                                                                   "accuracy",
                                                                   "gradient_squared",
                                                                   "gradient_curvature",
                                                                   "gradient_variance",
                                                                   "top",
                                                                   "top_residual",
                                                                   "preconditioned_top",
                                                                   "stability_limit"};
using TrackRow = std::array<double, kTrackColumns.size()>;

inline constexpr double kTrackTolerance = 1e-3;

class Tracker {
 public:
  // Minibatches come from `training`; all else is measured on `watched`, which may have fewer samples.
  // `memory` is that of EigenOptions.
  Tracker(LandscapePtr training, LandscapePtr watched, const TrainingOptions& options, Index memory,
          Runner& runner);

  // Each eigenvector starts from that of the call before.
  TrackRow measure(const Trainer& trainer);

 private:
  double gradient_variance(const Trainer& trainer) const;

  LandscapePtr training_;
  LandscapePtr watched_;
  const TrainingOptions& options_;
  Index memory_;
  Runner& runner_;
  Vec top_vector_;
  Vec preconditioned_vector_;
};

// For a Tracker that measures on `watched`.
Needs tracker_needs(const Landscape& watched);

}  // namespace lossland
