#pragma once

#include <vector>

#include "io/reports/report.hpp"

// Reports as the rows of a table.
namespace lossland {

// A report as the result of a unit of work, and back. Its own Shown::file_only entries, such as eigenvectors,
// are left out; those within its groups, such as curves, stay.
Doubles pack_row(const Report& row);
Report unpack_row(ConstSpan packed);

// The rows as one report. Numbers and flags become columns, arrays gain a first axis, and groups and lists
// are stacked inside. What a row lacks is NaN. A text that all rows share stays one text.
Report stack_rows(const std::vector<Report>& rows);

}  // namespace lossland
