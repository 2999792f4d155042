#pragma once

#include <functional>
#include <string>

#include "tools/commands/command.hpp"

namespace lossland {

// Refuses a command that cannot fit, with the figure that it needs. Leaves data in its file if it must.
// Every rank calls it.
MemoryPlan plan_memory(const Command& command, const Settings& settings, const Problem& problem,
                       Ranks* ranks = nullptr);

// The program and the loaded problem, by counting. It stands for Origin::cost where no measurement may enter.
Index counted_bytes(const Problem& problem);

// Runs `body` with the plan's threads and spare memory.
void within(const MemoryPlan& plan, const std::function<void()>& body);

}  // namespace lossland
