#pragma once

#include "analysis/dimension/dimension.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// The report and the summary of a measurement, finished or not. `projection` is its name.
Outcome dimension_outcome(const DimensionResult& result, const DimensionOptions& options,
                          const std::string& projection);

}  // namespace lossland
