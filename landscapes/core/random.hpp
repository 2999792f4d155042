#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "landscapes/core/shape.hpp"

namespace lossland {

// A stream of random numbers that is the same on every machine (Philox). Streams that differ in
// seed, purpose or number are independent, so no result depends on the order in which work is done.
class Random {
 public:
  Random(std::uint64_t seed, std::string_view purpose, std::uint64_t number = 0);

  // With the number, it is all that a device needs to draw the same bits.
  const std::array<std::uint64_t, 2>& key() const { return key_; }
  // Jumps to where the stream is after `count` calls of bits(). Each pair of fill_normal() takes two.
  void seek(Index count);
  std::uint64_t bits();
  // In (0, 1).
  double uniform();
  double normal();
  // -1 or +1.
  double sign();
  // In [0, bound).
  Index below(Index bound);
  void fill_uniform(std::span<double> values);
  void fill_normal(std::span<double> values);
  Indices permutation(Index count);

 private:
  std::array<std::uint64_t, 2> key_;
  std::array<std::uint64_t, 4> counter_;
  std::array<std::uint64_t, 4> block_{};
  std::size_t used_ = 4;
};

}  // namespace lossland
