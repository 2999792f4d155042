#pragma once

#include <string>

#include "io/reports/report.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

// What every command says first: what is analysed, and the loss and accuracy there.
struct Introduction {
  std::string text;
  // Empty, or a line saying that the accuracy is at chance level.
  std::string warning;
  // The report's group "model".
  Report report;
};
Introduction introduce(const Problem& problem);
// The same before a command runs, with the checks that it needs.
Introduction introduce_run(const Command& command, const Settings& settings, const Problem& problem);

// The loss, its terms and the accuracy.
Report report_of(const Value& value);

// Refuses a loss that is infinite or NaN, and names the tensor to blame if there is one.
void require_finite_loss(const Problem& problem);

}  // namespace lossland
