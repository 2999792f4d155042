#pragma once

#include "landscapes/backends/schedule/tile_layout.hpp"

namespace lossland::cpu {

using namespace scheduling;

// The start of each region.
template <class T>
struct Memory {
  std::vector<T*> regions;

  T* operator[](const Address& address) const { return regions[address.region] + address.offset; }
};

}  // namespace lossland::cpu
