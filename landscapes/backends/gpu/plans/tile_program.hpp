#pragma once

#include "landscapes/backends/gpu/plans/planner.hpp"

namespace lossland::gpu {

using scheduling::BufferId;
using scheduling::Schedule;
using scheduling::Stage;

// Where a bank lies for the first call of a launch, and how much further for each next one.
struct Bank {
  Place start;
  Index call_stride = 0;
};
using Banks = std::vector<Bank>;

// A schedule's steps as launches: those of the passes over a tile of `samples`, or with 0 samples those
// between the passes.
class TileProgram {
 public:
  TileProgram(Device& device, Precision precision, const Schedule& schedule,
              const std::vector<Location>& region_starts, Index samples);

  const scheduling::TileLayout& layout() const { return layout_; }
  Index workspace() const { return workspace_; }
  // Where a buffer lies, as a bank of its own.
  Bank find(BufferId id, const Banks& banks) const;

  // The caller has the device's turn. A stage is compiled when it first runs. Without `adds_to_sums`, the
  // steps that would add to the stage's sums are left out.
  void run(Stage stage, const Banks& banks, Index calls, bool adds_to_sums = true) const;

 private:
  struct Entry {
    Launch launch;
    bool adds_to_sums;
    // The first launch of each step has the earlier steps that it must wait for.
    std::optional<Indices> awaited;
    // The table starts at `first` in the stage's tables, and the source has become `kernel`.
    KernelCall call;
    Index first = 0;
    Kernel kernel = Kernel::none;
  };
  struct StageLaunches {
    std::vector<Entry> entries;
    Block tables;
    Repeats repeats;
  };

  void compile(StageLaunches& stage) const;
  void launch(const StageLaunches& planned, const Banks& banks, Index calls, bool adds_to_sums) const;

  Device& device_;
  Precision precision_;
  const Schedule& schedule_;
  const std::vector<Location>& region_starts_;
  scheduling::TileLayout layout_;
  Index workspace_ = 0;
  mutable std::vector<StageLaunches> stages_;
};

}  // namespace lossland::gpu
