#pragma once

#include "landscapes/backends/cpu/plans/tile_program.hpp"

namespace lossland::cpu {

// How a session divides its samples, and the bytes that each of its parts takes.
class SessionSizes {
 public:
  SessionSizes(const CpuProgram& program, Index samples);

  Index tile_size() const { return tile_size_; }
  Index tiles() const { return tiles_; }
  const TileProgram& program_of(Index tile) const { return *(tile + 1 == tiles_ ? last_tile_ : full_tile_); }

  // In numbers.
  Index shared_size(int region) const;
  Index sums_size(Stage stage) const { return shared_size(schedule_[stage].sums); }
  Index tile_region_size(Region region) const;
  // Whether the steps of one tile, at this work for each sample, are large enough to share among threads.
  bool is_heavy(double work) const { return work * static_cast<double>(tile_size_) > 2e7; }
  // Whether the pass adds to some outputs where they lie.
  bool has_direct_sums(Stage stage) const;
  // Runs of tiles that add to one copy of the sums, in order. Their number sets the order of summation.
  Index count_blocks(Stage stage) const;

  // The shared tensors of the session, and what one tile keeps.
  Index fixed_bytes() const;
  Index kept_bytes() const { return width_ * tile_region_size(kKept); }
  // One call's own tensors with its finished sums, and those sums alone.
  Index call_bytes() const;
  Index sums_bytes() const;
  // A call's inputs and direct outputs, if they come in another precision.
  Index input_bytes() const;
  // The block for a tile's temporaries.
  Index scratch_bytes() const;
  // A worker's tile, and the sums of one call that wait to be added.
  Index worker_bytes() const;
  Index partial_sums_bytes() const;
  // All that a worker beside the first takes, in a pass that serves so many calls.
  Index further_worker_bytes(Index calls, bool all_kept) const;
  // What a thread takes to help with one step, beyond the small buffers that every thread has.
  Index kernel_bytes() const;

  // How many tiles can work side by side in a pass. Heavy tiles that would leave threads idle go one by one.
  Index wanted_workers(Stage stage) const;
  // How many calls should share a pass, and what each beyond the first takes.
  Index wanted_calls(bool all_kept) const;
  Index further_call_bytes(bool all_kept) const;

  // As Program::footprint().
  Footprint least() const;

 private:
  const CpuProgram& program_;
  const Schedule& schedule_;
  Index width_, samples_, tile_size_, tiles_;
  const TileProgram *full_tile_ = nullptr, *last_tile_ = nullptr;
};

}  // namespace lossland::cpu
