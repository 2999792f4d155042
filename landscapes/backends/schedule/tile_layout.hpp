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

// Which axis of a per-sample buffer the samples are.
enum class SampleAxis { innermost, outermost };

struct LayoutOptions {
  SampleAxis sample_axis = SampleAxis::innermost;
  // Whether an elementwise step may overwrite an operand that no later step reads.
  bool in_place = false;
};

// Where the buffers lie for a tile of some number of samples. Buffers whose lives do not overlap share space;
// shared regions are the same for any tile.
class TileLayout {
 public:
  TileLayout(const Schedule& schedule, Index samples, LayoutOptions options = {});

  Index samples() const { return samples_; }
  Address address(BufferId id) const { return addresses_[id]; }
  Index region_size(int region) const { return region_sizes_[region]; }
  SampleAxis sample_axis() const { return axis_; }
  // 0 for a shared buffer.
  Index sample_stride(BufferId id) const;
  Index element_stride(BufferId id) const;
  // With `over_samples`, the samples become a last loop.
  Access access(const Operand& operand, bool over_samples) const;

 private:
  const Schedule& schedule_;
  Index samples_;
  SampleAxis axis_;
  std::vector<Address> addresses_;
  Indices region_sizes_;
};

}  // namespace lossland::scheduling
