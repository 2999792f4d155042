#pragma once

#include "analysis/runner.hpp"

namespace lossland {

// For an analysis that is itself one unit of work: its rounds are computed in place and not recorded, while
// progress and requests to stop still pass through the outer runner.
class InnerRunner : public Runner {
 public:
  explicit InnerRunner(Runner& outer) : outer_(outer) {}

  std::vector<Record> run(const Round& round) override {
    Round stoppable = round;
    stoppable.compute = [&](Index unit) {
      step(round.name, static_cast<double>(unit), static_cast<double>(round.units));
      return round.compute(unit);
    };
    return Runner::run(stoppable);
  }

  void step(std::string_view name, double done, double total) override { outer_.step(name, done, total); }

 private:
  Runner& outer_;
};

}  // namespace lossland
