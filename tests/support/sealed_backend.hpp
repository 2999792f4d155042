#pragma once

#include <atomic>

#include "landscapes/backends/backend.hpp"

namespace lossland::testing {

// Stands for a device whose memory the host cannot read. Its numbers lie scrambled in a storage that only it
// knows, it throws on the vectors of any other backend, and it notes what is downloaded. The CPU does its
// arithmetic on copies, and it keeps the defaults of Backend that go through the host, but for the sums
// of scores.
class SealedBackend : public Backend {
 public:
  // The entries of the longest download since the last call.
  Index take_longest_download() const { return longest_download_.exchange(0); }

 protected:
  mutable std::atomic<Index> longest_download_ = 0;
};

const SealedBackend& sealed_backend();

}  // namespace lossland::testing
