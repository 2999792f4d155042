#pragma once

#include <vector>

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

// Several lists as one, for the numbers of a unit's Record.
namespace lossland {

inline Doubles pack_lists(const std::vector<ConstSpan>& parts) {
  std::size_t size = 0;
  for (const ConstSpan part : parts) size += 1 + part.size();
  Doubles packed;
  packed.reserve(size);
  for (const ConstSpan part : parts) {
    packed.push_back(static_cast<double>(part.size()));
    packed.insert(packed.end(), part.begin(), part.end());
  }
  return packed;
}

// The parts where they lie.
inline std::vector<ConstSpan> packed_parts(ConstSpan packed) {
  std::vector<ConstSpan> parts;
  for (; !packed.empty(); packed = packed.subspan(1 + parts.back().size()))
    parts.push_back(packed.subspan(1, static_cast<std::size_t>(packed.front())));
  return parts;
}

inline std::vector<Doubles> unpack_lists(ConstSpan packed) {
  std::vector<Doubles> parts;
  for (const ConstSpan part : packed_parts(packed)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

}  // namespace lossland
