#pragma once

#include "analysis/dimension/dimension.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// With `reinitialize`, runs start from fresh weights even where the problem has its own.
DimensionTask dimension_task(const Problem& problem, bool reinitialize);

// The report of a measurement, finished or not. `projection` is its name.
Outcome dimension_outcome(const DimensionResult& result, const DimensionOptions& options,
                          const std::string& projection);

}  // namespace lossland
