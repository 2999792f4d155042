#pragma once

#include <cstdint>

#include "io/reports/report_file.hpp"
#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

// Uses what a reader accepted as the commands would, since they rely on its checks. What is too large to run
// in milliseconds is left alone. `choice` picks among the slower uses.
namespace lossland::fuzz {

void exercise(const Landscape& landscape, const Vector& point, std::uint64_t choice);
void exercise(const Model& model, std::uint64_t choice);
void exercise(const Dataset& data, std::uint64_t choice);
void exercise(const ReportFile& report, const Path& scratch_file, std::uint64_t choice);

}  // namespace lossland::fuzz
