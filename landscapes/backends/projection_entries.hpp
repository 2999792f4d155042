#pragma once

#include <array>

#include "landscapes/backends/projection.hpp"

// The random numbers of each kind of projection, which all backends share. P's rows come in blocks of equal
// height, the last cut short, and each block is drawn by itself.
namespace lossland {

// A block is H G Pi x, for `ways` Fastfood blocks of `side` rows each, with their rows interleaved. They
// share Pi. x = H B z is the same for all: z padded with zeros makes it periodic, so one short transform
// serves.
struct FastfoodEntries {
  static constexpr Index kMostWays = 16;

  explicit FastfoodEntries(const ProjectionOptions& options);
  Index height() const { return side * ways; }
  // Pi as the entry of x that each of `side` rows takes, and G as `ways` numbers for each of those.
  void draw(Index block, std::span<std::uint32_t> picks, std::span<float> gaussians) const;

  std::uint64_t seed;
  Index period, side, ways;
  // B, times the matrix's scale.
  Doubles signs;
};

// A block is `unit` times a matrix of bytes, which are 256 quantiles of a normal distribution.
struct DenseEntries {
  static constexpr Index kHeightMultiple = 64;

  explicit DenseEntries(const ProjectionOptions& options);
  // Column by column.
  void draw(Index block, std::span<std::int8_t> entries) const;

  std::uint64_t seed;
  Index height;
  double unit;
  std::array<std::int8_t, 256> quantiles{};
};

// Each column has one entry in each block.
struct SparseEntries {
  struct Entry {
    // Within its block.
    std::uint32_t row;
    float value;
  };

  explicit SparseEntries(const ProjectionOptions& options);
  void draw(Index block, std::span<Entry> entries) const;

  std::uint64_t seed;
  Index rows, height;
};

}  // namespace lossland
