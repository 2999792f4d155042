#pragma once

#include <optional>

#include "landscapes/backends/cpu/plans/contraction_plan.hpp"

// Convolutions with 3 to 5 taps along one or two axes, by Winograd's F(m, r) with m + r - 1 = 6 (Lavin and
// Gray 2016): y = A'[(G w G') * (B'x B)]A on 6x6 patches of x. A 3x3 filter takes 36 multiplications for 16
// results instead of 144.
namespace lossland::cpu {

inline constexpr Index kPatch = 6, kMostResults = 4;

// An entry of G: the filter's polynomial at 0, 1, -1, 2, -2 and infinity, over Lagrange's denominators.
constexpr double filter_coefficient(Index entry, Index tap, Index taps) {
  constexpr double kPoints[] = {0, 1, -1, 2, -2}, kDenominators[] = {4, -6, -6, 24, 24};
  if (taps == 1 || entry == kPatch - 1) return tap == taps - 1 ? 1 : 0;
  double power = 1;
  for (Index i = 0; i < tap; ++i) power *= kPoints[entry];
  return power / kDenominators[entry];
}

// The per-sample part of such a convolution, as the detail of a CustomStep. Images are (channel, y, x).
struct WinogradStep {
  // Whether it makes the filters' gradient from source and target, or the target from source and filters.
  bool gradient = false;
  Operand source, target;
  // The transformed filters, a patch for each pair of channels, or else the buffer of `raw_filters`.
  BufferId filters = -1;
  // 3x3 filters as (out, in, y, x). Where few patches meet many filters, storing the
  // transforms would take longer than using them, so the step makes them a block at a time.
  std::optional<Operand> raw_filters;
  std::array<Index, 2> taps{}, padding{};
  bool accumulate = false;
  std::vector<Epilogue> epilogues;
  MapStep epilogue_pass;
};

// Takes over such convolutions, and their transposes, where this way is cheaper. It serves one schedule.
ContractionRule winograd_rule(const Signature& signature);

// How patches tile an image, along y and x.
struct Patches {
  explicit Patches(const WinogradStep& step);

  // A filter that is one tap high has patches that are one row high.
  std::array<Index, 2> size, results, counts;
  // The first entry of a patch serves only its first result, and the last only its last. So where the patches
  // overhang the image, they start this far before it, and both ends skip an entry. Every patch's second
  // result is then within the image.
  std::array<Index, 2> shift;
  Index in, out;

  Index entries() const { return size[0] * size[1]; }
  // In the transformed filters, between a filter's entries and between target channels. Each entry's matrix
  // is best read whole, but long rows read as well apart, and are written faster with a filter's entries
  // close.
  std::pair<Index, Index> filter_strides() const {
    return in >= 128 ? std::pair(in, entries() * in) : std::pair(out * in, in);
  }
};

}  // namespace lossland::cpu
