#include "analysis/needs.hpp"

#include <algorithm>

namespace lossland {

void Needs::runs(const Landscape& landscape, const Work& work, double held) {
  engine = std::max(engine, held + landscape.footprint(work).total());
}

void Needs::holds(double bytes) { vectors = std::max(vectors, bytes); }

void Needs::leaves(double bytes) {
  holds(bytes);
  result = std::max(result, bytes);
}

void Needs::solves(double least, double ample) {
  solver = std::max(solver, least);
  ample_solver = std::max({ample_solver, least, ample});
}

void Needs::suggests(std::string remedy, double saving) {
  constexpr double kWorthSaving = 4e6;
  if (saving > kWorthSaving) remedies.push_back(std::move(remedy));
}

void Needs::calls(const Needs& other, double beside) {
  const double at_test = std::max(critical_test > 0 ? least() + critical_test : 0,
                                  other.critical_test > 0 ? beside + other.least() + other.critical_test : 0);
  engine = std::max(engine, other.engine);
  holds(beside + other.vectors);
  solves(other.solver, other.ample_solver);
  critical_test = std::max(at_test - least(), 0.0);
  task = std::max(task, other.task);
  remedies.insert(remedies.end(), other.remedies.begin(), other.remedies.end());
}

void Needs::then(const Needs& later) {
  calls(later, result);
  result += later.result;
}

double shuffling_bytes(const Landscape& landscape) {
  constexpr double kBytesPerSample = 40;
  return kBytesPerSample * static_cast<double>(landscape.samples());
}

}  // namespace lossland
