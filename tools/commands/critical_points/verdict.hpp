#pragma once

#include <string>

#include "analysis/critical_points/survey.hpp"
#include "tools/commands/spectra/curvature.hpp"

// The results of `classify` in plain words, as whole lines.
namespace lossland {

// The report and the summary of a verdict.
Outcome classification_outcome(Classification result, const FreeProblem& problem);

// The verdict and its reasons.
std::string explain(const Classification& result, const FreeProblem& problem);
// The eigenvalues; for a few variables, all of them with their eigenvectors.
std::string curvature_table(const Classification& result, const FreeProblem& problem);
std::string describe(const Refinement& refinement, double distance);
std::string describe(const Survey& survey, Index starts);

}  // namespace lossland
