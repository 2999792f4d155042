#pragma once

#include <array>
#include <optional>

#include "landscapes/backends/cpu/plans/memory.hpp"

namespace lossland::cpu {

// Weights at a point of a plane, w + a d1 + b d2. A kernel that copies its weights anyway can form them as it
// reads, which spares a pass through main memory.
struct Blend {
  static constexpr int kDirections = 2;

  // The buffer that it stands for.
  Address start;
  Index size = 0;
  Address origin;
  std::array<Address, kDirections> directions, coordinates;
  // A line has one direction.
  int rank = 0;

  bool covers(const Address& address) const {
    return address.region == start.region && address.offset >= start.offset &&
           address.offset < start.offset + size;
  }
};

// Of a step in a pass, if that is all it makes.
std::optional<Blend> blend_of(const Step& step, const Schedule& schedule, const TileLayout& layout);

}  // namespace lossland::cpu
