#pragma once

#include <string>
#include <vector>

#include "io/figures/render.hpp"
#include "io/reports/report_file.hpp"

namespace lossland::figures {

struct NamedReport {
  // The report's file, for messages and for telling reports of one model apart.
  std::string file;
  ReportFile report;
  // The name that the user gave it, if any.
  std::string label;
};

// The findings, numbers and figures of reports of any kind, finished or not. Several reports give one
// figure of each name, as compared() makes it, with a note on what was measured differently.
// Refuses a report whose arrays do not fit together.
Document describe(const std::vector<NamedReport>& reports);

// What the terminal says of one command's result, as whole lines. `model` is the report's group of that name.
// It is empty for a command that has nothing to tell.
std::string summary(std::string_view command, const Report& group, const Report& model);

// A small picture of the slice or spectrum in a report's content; empty if it has neither.
std::string sketch(const Report& content, const Terminal& terminal);

}  // namespace lossland::figures
