#include "analysis/runner.hpp"

#include "landscapes/core/spare_memory.hpp"

namespace lossland {

std::vector<Vector> Runner::run(const Round& round) {
  std::vector<Vector> results(round.units);
  parallel_tasks(
      round.units, [&](Index unit) { results[unit] = round.compute(unit); }, round.side_by_side);
  return results;
}

void Runner::step(std::string_view /*name*/, double /*done*/, double /*total*/) {}

}  // namespace lossland
