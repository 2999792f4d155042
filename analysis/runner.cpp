#include "analysis/runner.hpp"

#include "landscapes/core/spare_memory.hpp"

namespace lossland {

Vector Record::vector(Index place, const Backend& backend) const {
  const Vector& found = vectors.at(place);
  return found.empty() ? found : Space{&backend, found.size(), found.precision()}.adopt(found);
}

std::vector<Record> Runner::run(const Round& round) {
  std::vector<Record> results(round.units);
  parallel_tasks(
      round.units, [&](Index unit) { results[unit] = round.compute(unit); }, round.side_by_side);
  return results;
}

void Runner::step(std::string_view /*name*/, double /*done*/, double /*total*/) {}

}  // namespace lossland
