#pragma once

#include "analysis/slices/slice.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// The problem as a slice sees it, without other models. The problem must outlive the task.
SliceTask slice_task(const Problem& problem, bool with_test_data);

// --x or --y, which is "LOW:HIGH:COUNT", or a count alone.
AxisRequest axis_request(const Settings& settings, const std::string& option);

}  // namespace lossland
