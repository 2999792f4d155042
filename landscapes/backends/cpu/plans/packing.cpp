#include "landscapes/backends/cpu/plans/packing.hpp"

#include <algorithm>

namespace lossland::cpu {
namespace {

// Covers the terms of each block with squares that stay between the first and the last of all terms.
void add_squares(const Indices& terms, Index block_depth, Index width, Packing& packing) {
  const auto [lowest, highest] = std::ranges::minmax(terms);
  if (highest - lowest + 1 < width) return;
  for (Index first = 0; first < std::ssize(terms); first += block_depth) {
    Indices lines = index_range(std::min(block_depth, std::ssize(terms) - first));
    std::ranges::stable_sort(lines, {}, [&](Index line) { return terms[first + line]; });
    for (const Index line : lines) {
      const Index offset = terms[first + line];
      const auto place = [&] { return offset - packing.square_offsets.back(); };
      if (line == lines.front() || place() >= width || packing.squares.back().lines[place()] != kPanelDepth) {
        packing.square_offsets.push_back(std::min(offset, highest + 1 - width));
        packing.squares.emplace_back().lines.fill(kPanelDepth);
      }
      packing.squares.back().lines[place()] = static_cast<std::uint8_t>(line);
    }
    packing.block_starts.push_back(std::ssize(packing.squares));
  }
}

}  // namespace

Packing::Packing(Indices lane_offsets, const Indices& terms, Index block_depth, Index width)
    : lanes(std::move(lane_offsets)), runs(lanes, width, width) {
  if (runs.whole) return;
  lanes.resize(round_up(std::ssize(lanes), width), lanes.back());
  add_squares(terms, block_depth, width, *this);
  // A run takes a move for each four numbers, and a square about two for each of its vectors.
  Index moves = 0;
  for (const Run& run : runs.runs) moves += run.length == width ? 1 : run.length / 4 + run.length % 4;
  if (moves * std::ssize(terms) <= 2 * std::ssize(lanes) * std::ssize(squares)) squares.clear();
  if (!transposes()) return;
  for (Index lane = 0; lane < std::ssize(lanes); lane += width) first_lanes.push_back(lanes[lane]);
  for (std::size_t block = 0; block + 1 < block_starts.size(); ++block) {
    for (Index lane = 0; lane < width; ++lane) {
      for (Index square = block_starts[block]; square < block_starts[block + 1]; ++square)
        square_vectors.push_back(lanes[lane] - lanes[0] + square_offsets[square]);
    }
  }
}

}  // namespace lossland::cpu
