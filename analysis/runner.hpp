#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "landscapes/backends/vector.hpp"

namespace lossland {

// Thrown by a runner when the user has asked to stop.
struct Interrupted : std::exception {};

// A round's place in a job of several rounds, in any measure of work.
struct Stage {
  std::string job;
  Index begin = 0;
  Index end = 0;
  Index total = 0;
};

// The result of a unit of work. Vectors that come from a journal or another rank lie on the host.
struct Record {
  Record(Doubles own_numbers = {}, std::vector<Vector> own_vectors = {})
      : numbers(std::move(own_numbers)), vectors(std::move(own_vectors)) {}

  // A vector on this device, in its own precision.
  Vector vector(Index place, const Backend& backend) const;

  Doubles numbers;
  std::vector<Vector> vectors;
};

// Numbered, pure units of work. A unit's result depends on its number alone.
struct Round {
  // Shown as progress. With the unit's number it identifies a result, so it is unique within a run.
  std::string name;
  Index units = 0;
  std::function<Record(Index unit)> compute;
  // How many units may run at once; 0 leaves it to the runner. 1 suits units that fill the cores or the
  // memory by themselves.
  Index side_by_side = 0;
  // If it names a job, progress and time left are shown for that instead of the round.
  Stage stage;
};

// The only thing an analysis knows of threads, progress, cancellation and resuming.
// This base class computes every unit on the available threads and tells nobody.
class Runner {
 public:
  virtual ~Runner() = default;

  // The results by unit, started in order. Some may come from an earlier run of the same command.
  virtual std::vector<Record> run(const Round& round);

  // For work that is one sequence of steps, and for long units: reports `done` of about `total` (0 if
  // unknown) and throws Interrupted when asked to stop. May be called from any thread.
  virtual void step(std::string_view name, double done, double total);
};

}  // namespace lossland
