#pragma once

#include "analysis/overview/plan.hpp"
#include "tools/commands/command.hpp"

// The steps of `analyze` as --plan spells them: "slice:samples=512,x=31,y=31".
namespace lossland {

std::vector<Part> parts_of_analysis(const Problem& problem, bool with_dimension);

std::string to_string(const Step& step);
// The steps of --plan. Refuses a part or a size that `parts` does not have, and a value that the part's own
// command would refuse.
std::vector<Step> planned_steps(const Settings& settings, const std::vector<Part>& parts);

// The settings with which the command that does the same as a part would take this step.
Settings settings_of(const Part& part, const Step& step, const Settings& analyze);

}  // namespace lossland
