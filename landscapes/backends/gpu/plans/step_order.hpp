#pragma once

#include "landscapes/backends/gpu/plans/planner.hpp"

namespace lossland::gpu {

// Finds which steps may run side by side. Most kernels of a small network leave much of a GPU idle.
class StepOrder {
 public:
  // Adds the next step, and returns the fewest earlier ones that it must wait for.
  Indices add(std::vector<Stretch> read, std::vector<Stretch> written);

 private:
  struct Step {
    std::vector<Stretch> read, written;
    // Bit i says whether the step that came i + 1 before it has ended when it starts.
    std::uint64_t ended = 0;
  };
  std::vector<Step> steps_;
};

}  // namespace lossland::gpu
