#pragma once

#include "landscapes/backends/gpu/plans/tile_program.hpp"

namespace lossland::gpu {

// How a session divides its samples, and the numbers that each of its banks takes.
struct SessionSizes {
  Index tile_size = 1, tiles = 0;
  const TileProgram *full_tile = nullptr, *last_tile = nullptr;
  // For the session, for each tile, for each call, and for each tile of each call.
  Index fixed = 0, kept = 0, call = 0, scratch = 0, workspace = 0, carried = 0;

  const TileProgram& program_of(Index tile) const { return *(tile + 1 == tiles ? last_tile : full_tile); }
  Index per_call() const { return call + scratch + workspace + tiles * carried; }
};

class GpuProgram final : public Program {
 public:
  GpuProgram(Device& device, const graph::Graph& graph, const Signature& signature, Precision precision);

  std::unique_ptr<Session> start(std::vector<Vector> fixed, Samples samples, Index memory) const override;
  Footprint footprint(Index samples) const override;

  Device& device() const { return device_; }
  Precision precision() const { return precision_; }
  const Schedule& schedule() const { return schedule_; }
  // With 0 samples, the steps between the passes. Each is planned on first use.
  const TileProgram& tile(Index samples) const;
  SessionSizes sizes(Index samples) const;
  // They are uploaded on first use.
  Place constants() const;

  // The bank kFixed or kCall starts with this many numbers, which hold the sums and must be zero at first.
  Index sums_size(bool varying) const { return sums_sizes_[varying ? 1 : 0]; }

 private:
  void place_regions();
  Index preferred_tile(bool may_go_alone) const;

  Device& device_;
  Precision precision_;
  Schedule schedule_;
  std::vector<Location> region_starts_;
  // Of the banks kFixed and kCall.
  std::array<Index, 2> sums_sizes_{}, bank_sizes_{};
  Index preferred_tile_;

  mutable std::mutex mutex_;
  mutable std::map<Index, TileProgram> tiles_;
  mutable Block constants_;
};

}  // namespace lossland::gpu
