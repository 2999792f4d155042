#include "landscapes/backends/cpu/plans/runs.hpp"

#include <algorithm>

namespace lossland::cpu {

Runs::Runs(const Indices& offsets, Index tile, Index lanes) {
  for (Index first = 0; first < std::ssize(offsets); first += tile) {
    for (Index lane = 0; lane < std::min(tile, std::ssize(offsets) - first); ++lane) {
      const Index offset = offsets[first + lane];
      if (lane % lanes != 0 && runs.back().offset + runs.back().length == offset) {
        ++runs.back().length;
      } else {
        runs.push_back({offset, static_cast<std::int32_t>(lane), 1});
        heads.push_back(offset);
      }
    }
    starts.push_back(std::ssize(runs));
  }
  whole = std::ssize(runs) * lanes == std::ssize(offsets);
}

}  // namespace lossland::cpu
