#pragma once

#include <cstdint>
#include <string>

#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/reports/report.hpp"

namespace lossland {

inline constexpr Index kReportFormat = 1;

// What made a file. Stored as attributes of its root.
struct RunRecord {
  // "slice"
  std::string command;
  // The model's file name or architecture, or the formula: a name for titles.
  std::string subject;
  // Repeats the run when pasted into a shell.
  std::string command_line;
  std::string program_version;
  // A hash of the inputs, the settings and the program's build.
  std::string id;
  std::uint64_t seed = 0;
  // Each option that has a value, by name, as the text that would be typed; Texts if it has several.
  Report settings;
  // Each input file's content hash, by path.
  Report inputs;
  bool finished = true;
  bool converged = true;
  // What the command printed.
  std::string summary;
};

struct ReportFile {
  RunRecord run;
  // A group per command ("slice", "spectrum", ...), "model" (the loss and accuracy at the model, the numbers
  // of parameters and samples, the loss function, the BatchNorm mode) and any directions.
  Report content;
};

void write_report(const Path& file, const ReportFile& report);
// Also reads the report within a model file that a command wrote.
ReportFile read_report(const Path& file);
// The same without directions, eigenvectors and weights, which are as large as the model and never drawn.
ReportFile read_report_for_figures(const Path& file);

// For files that hold more than a report. Write the rest first, and read_report() will leave it out.
void write_report(const hdf5::Group& group, const ReportFile& report);
// Nothing if `file` was not written by a command.
std::optional<RunRecord> read_run_record(const Path& file);

}  // namespace lossland
