#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/critical_points/classify.hpp"
#include "analysis/critical_points/refine.hpp"
#include "analysis/needs.hpp"

namespace lossland {

struct SurveyOptions {
  Index starts = 0;
  // Depends on the number alone. It lies on the manifold, if there is one.
  std::function<Vector(Index number)> start;
  // For each start.
  RefineOptions refine;
  ClassifyOptions classify;
};

struct SurveyPoint {
  Vector point;
  Verdict verdict = Verdict::not_critical;
  RefineStop stop = RefineStop::stalled;
  double loss = 0;
  double gradient_norm = 0;
  double top = 0;
  double bottom = 0;
  std::optional<Inertia> inertia;
  // From the inertia, or else from the estimated density.
  double negative_share = 0;
  // How many starts ended here.
  Index found = 1;
};

struct Survey {
  // Distinct, by ascending loss.
  std::vector<SurveyPoint> critical;
  // Where the other starts ended, by ascending loss.
  std::vector<SurveyPoint> others;
  // Starts that met an infinite or NaN loss or derivative.
  Index not_finite = 0;
  Index products = 0;
};

// Refines from every start, classifies the ends and merges those that coincide: the loss of critical points
// against their share of negative eigenvalues, as in Dauphin et al. 2014. `manifold` may be null.
Survey survey_critical_points(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                              const SurveyOptions& options, Runner& runner);

Needs survey_needs(const Landscape& landscape, const SurveyOptions& options);

}  // namespace lossland
