#pragma once

#include "analysis/slices/directions.hpp"
#include "io/reports/report.hpp"

// A random direction of a large model as a group of a report: /xdirection_seed in place of /xdirection.
namespace lossland {

inline std::string seed_key(const std::string& direction) { return direction + "_seed"; }

Report seed_report(const DirectionSeed& seed);

// Refuses a damaged group, naming `source`.
DirectionSeed read_seed(const Report& group, const std::string& source);

}  // namespace lossland
