#pragma once

#include <string_view>

#include "analysis/critical_points/classify.hpp"
#include "analysis/needs.hpp"
#include "analysis/runner.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/wrappers/manifold.hpp"

namespace lossland {

struct RefineOptions {
  Index max_steps = 300;
  Index max_products = 20000;
};

enum class RefineStop {
  // The gradient is as small as rounding allows.
  critical,
  // Hg = 0 though g is not: the gradient's norm has a minimum here, above zero.
  flat_spot,
  // No step lowers the gradient's norm, as at a kink.
  stalled,
  out_of_budget,
};

// "critical", "flat-spot", "stalled" or "out-of-budget".
std::string_view stop_name(RefineStop stop);

struct Refinement {
  Vector point;
  RefineStop stop = RefineStop::stalled;
  // At the start and after each step.
  Doubles losses;
  Doubles gradient_norms;
  Index products = 0;

  Index steps() const { return std::ssize(losses) - 1; }
};

// Moves to a nearby critical point of any kind by Newton-MR (Roosta, Liu, Xu and Mahoney 2022), in float64:
// MINRES steps within a trust radius, shortened until |g| falls. `manifold` may be null. Throws NotFinite if
// the start is not finite.
Refinement refine(const LandscapePtr& landscape, const ManifoldPtr& manifold, const Vector& start,
                  const RefineOptions& options, Runner& runner);

// Classifies the end of a refinement, on its chart. The verdict has the last word on whether it is critical,
// and corrects `stop`.
Classification classify_refined(const LandscapePtr& landscape, const ManifoldPtr& manifold,
                                Refinement& refinement, const ClassifyOptions& options, Runner& runner);

// For refine() and then classify_refined(), whose test holds as much as a step of the refinement.
Needs refine_needs(const Landscape& landscape, const ClassifyOptions& options);

}  // namespace lossland
