#pragma once

#include "landscapes/backends/cpu/plans/memory.hpp"

namespace lossland::cpu {

// The per-sample buffers that a stage will find outside the caches, in the order of need.
struct ColdBuffers {
  ColdBuffers() = default;
  ColdBuffers(const Schedule& schedule, const StageSteps& stage, const TileLayout& layout);

  struct Place {
    Address start;
    Index size;
  };
  // They are listed twice: for this tile, and for the one that follows it.
  std::vector<Place> places;
  // For each step, how many of them it and the earlier steps need, and how many may be fetched while it runs.
  Indices needed, allowed;
};

}  // namespace lossland::cpu
