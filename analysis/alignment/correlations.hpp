#pragma once

#include "analysis/alignment/matching.hpp"
#include "analysis/alignment/probe.hpp"

namespace lossland {

// The problem whose best orders give the greatest sum of correlations between each unit of `reference` and
// the unit of `other` in its place (Li et al. 2016). Units are observed where they enter a layer.
MatchingProblem correlation_problem(const Model& reference, const Model& other, const Symmetry& symmetry,
                                    const Probe& probe);

// What that problem, and making it, take.
double correlation_bytes(const Symmetry& symmetry);

}  // namespace lossland
