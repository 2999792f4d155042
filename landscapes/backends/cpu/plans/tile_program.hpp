#pragma once

#include <map>
#include <mutex>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/lookup.hpp"
#include "landscapes/backends/cpu/plans/cold_buffers.hpp"
#include "landscapes/backends/cpu/plans/contraction_plan.hpp"
#include "landscapes/backends/cpu/plans/winograd_plan.hpp"
#include "landscapes/backends/cpu/rewrites/placement.hpp"

namespace lossland::cpu {

// How a stage is run on one tile.
struct Visit {
  // Whether large steps use all threads.
  bool parallel = true;
  // Whether the stage's sums are uninitialised, and start from this tile.
  bool fresh = false;
  // How much further on these regions lie for the tile that this thread is likely to take next, if any.
  Index next_kept = 0, next_carried = 0;
};

// A schedule's steps as kernel plans: those of the passes over a tile of `samples`, or with 0 samples those
// between the passes.
class TileProgram {
 public:
  TileProgram(const Schedule& schedule, std::span<const DirectOutput> direct, Index samples,
              const Simd& simd);

  const TileLayout& layout() const { return layout_; }
  // The most numbers that a kernel takes for itself, on each thread.
  Index temporaries() const { return temporaries_; }

  // Steps that add to a region with no memory are skipped.
  void run(Stage stage, const Memory<float>& memory, const Visit& visit) const;
  void run(Stage stage, const Memory<double>& memory, const Visit& visit) const;

 private:
  struct Kernel {
    std::variant<MapPlan, ContractionPlan, LookupPlan, WinogradPlan> plan;
    int written_region;
    // Of a product that is the first term of a sum: the same, storing its results.
    std::optional<ContractionPlan> starting;
  };
  struct StageKernels {
    std::vector<Kernel> kernels;
    // The parts of the sums that no kernel starts, and their sizes.
    std::vector<std::pair<Address, Index>> zeroed;
    ColdBuffers cold;
  };

  // Drops the steps that make weights which are only ever packed into panels.
  void blend_in_panels(const StageSteps& stage, StageKernels& planned) const;
  void plan_starts(const StageSteps& stage, std::span<const DirectOutput> direct, const Simd& simd,
                   StageKernels& planned) const;

  template <class T>
  void run_kernels(Stage stage, const Memory<T>& memory, const Visit& visit) const;

  const Schedule& schedule_;
  TileLayout layout_;
  std::vector<StageKernels> stages_;
  Index temporaries_ = 0;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(Schedule schedule, Precision precision);

  std::unique_ptr<Session> start(std::vector<Vector> fixed, Samples samples, Index memory) const override;
  Footprint footprint(Index samples) const override;

  const Schedule& schedule() const { return schedule_; }
  const std::vector<DirectOutput>& direct_outputs() const { return direct_; }
  Precision precision() const { return precision_; }
  const Block& constants() const { return constants_; }
  const TileProgram& shared() const { return shared_; }
  // Planned on first use.
  const TileProgram& tile(Index samples) const;
  // How many of `samples` make a tile. It may depend on nothing that results must not depend on.
  Index tile_size(Index samples) const;

 private:
  Schedule schedule_;
  std::vector<DirectOutput> direct_;
  Precision precision_;
  Simd simd_;
  TileProgram shared_;
  Block constants_;
  mutable std::mutex mutex_;
  mutable std::map<Index, TileProgram> tiles_;
};

// As Backend::multiplications_performed().
Index multiplications_performed();

}  // namespace lossland::cpu
