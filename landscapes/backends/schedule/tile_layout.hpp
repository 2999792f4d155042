#pragma once

#include <vector>

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::scheduling {

struct Address {
  int region = 0;
  Index offset = 0;
};

// Positions in memory, samples included.
struct Access {
  Address start;
  Shape shape;
  Indices strides;
};

// Where the buffers lie for a tile of some number of samples. A per-sample buffer has the samples as its
// innermost axis. Buffers whose lives do not overlap share space; shared regions are the same for any tile.
class TileLayout {
 public:
  TileLayout(const Schedule& schedule, Index samples);

  Index samples() const { return samples_; }
  Address address(BufferId id) const { return addresses_[id]; }
  Index region_size(int region) const { return region_sizes_[region]; }
  // 1 for a per-sample buffer, else 0.
  Index sample_stride(BufferId id) const { return schedule_.buffers[id].per_sample ? 1 : 0; }
  Index element_stride(BufferId id) const { return schedule_.buffers[id].per_sample ? samples_ : 1; }
  // With `over_samples`, the samples become a last loop.
  Access access(const Operand& operand, bool over_samples) const;

 private:
  const Schedule& schedule_;
  Index samples_;
  std::vector<Address> addresses_;
  Indices region_sizes_;
};

}  // namespace lossland::scheduling
