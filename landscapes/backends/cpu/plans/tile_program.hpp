#pragma once

#include <map>
#include <mutex>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/lookup.hpp"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"
#include "landscapes/backends/cpu/plans/winograd_plan.hpp"

namespace lossland::cpu {

// A schedule's steps as kernel plans: those of the passes over a tile of `samples`, or with 0 samples those
// between the passes.
class TileProgram {
 public:
  TileProgram(const Schedule& schedule, Index samples, const Simd& simd);

  const TileLayout& layout() const { return layout_; }
  // The most numbers that a kernel takes for itself, on each thread.
  Index temporaries() const { return temporaries_; }

  // Steps that add to a region with no memory are skipped. With `parallel`, large steps use all threads. With
  // `fresh`, the stage's sums are uninitialised, and start from this tile.
  void run(Stage stage, const Memory<float>& memory, bool parallel, bool fresh = false) const;
  void run(Stage stage, const Memory<double>& memory, bool parallel, bool fresh = false) const;

 private:
  struct Kernel {
    std::variant<MapPlan, ContractionPlan, LookupPlan, WinogradPlan> plan;
    int written_region;
    // Of a product that is the first term of a sum: the same, storing its results.
    std::optional<ContractionPlan> starting;
  };
  struct StageKernels {
    std::vector<Kernel> kernels;
    // The parts of the sums that no kernel starts, as [first, end).
    std::vector<std::pair<Index, Index>> zeroed;
  };

  void plan_starts(const StageSteps& stage, StageKernels& planned) const;

  template <class T>
  void run_kernels(Stage stage, const Memory<T>& memory, bool parallel, bool fresh) const;

  const Schedule& schedule_;
  TileLayout layout_;
  std::vector<StageKernels> stages_;
  Index temporaries_ = 0;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(Schedule schedule, Precision precision);

  std::unique_ptr<Session> start(std::vector<Vec> fixed, Samples samples, Index memory) const override;
  Footprint footprint(Index samples) const override;

  const Schedule& schedule() const { return schedule_; }
  Precision precision() const { return precision_; }
  const Block& constants() const { return constants_; }
  const TileProgram& shared() const { return shared_; }
  // Planned on first use.
  const TileProgram& tile(Index samples) const;
  // How many of `samples` make a tile. It may depend on nothing that results must not depend on.
  Index tile_size(Index samples) const;

 private:
  Schedule schedule_;
  Precision precision_;
  Simd simd_;
  TileProgram shared_;
  Block constants_;
  Index preferred_tile_;
  mutable std::mutex mutex_;
  mutable std::map<Index, TileProgram> tiles_;
};

// As Backend::multiplications_performed().
Index multiplications_performed();

}  // namespace lossland::cpu
