// Winograd's inner product (1968): a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, where the last two
// terms are summed once for each row and column. It trades a multiplication for two additions, which AMD's
// cores do beside their multiply-adds. With two of every three terms paired, all their units are busy.
//
// Its rounding errors follow the sizes of a and b, not of their products. So each row and column is scaled to
// a size near 1, and a tile whose results are still small beside those errors is multiplied again, plainly.
#if defined(LOSSLAND_CPU_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_PAIRS_INL_H
#undef LOSSLAND_CPU_PAIRS_INL_H
#else
#define LOSSLAND_CPU_PAIRS_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <span>

#include "landscapes/backends/cpu/kernels/lanes-inl.h"
#include "landscapes/backends/cpu/kernels/math-inl.h"
#include "landscapes/backends/cpu/kernels/product-inl.h"
#include "landscapes/backends/cpu/plans/packing.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

template <class T>
struct Panel {
  using Line = T[kLanes<T>];

  // Zeros fill the lines up to a multiple of six. The last line takes what a transposition has to spare. It
  // also makes the whole an odd number of lines, so that panels spread over the cache's sets.
  HWY_ALIGN Line lines[kPanelDepth + 1];
  // The power of two by which each lane was divided, or 0 for a lane of zeros.
  Line scale;
  // Minus the sum of x0 x1 over the pairs, or NaN if the lane is not fit for pairing.
  Line correction;
  // The root mean square after scaling, or infinity for a lane of zeros.
  Line size;
  // 1 for a column whose results need no check, else 0.
  Line is_safe;
};

// Scales the lanes and sums their corrections. Term 1 of every six changes sign, in a and b alike. That
// keeps the product, and makes the corrections of positive numbers cancel instead of swamping the sums.
template <class T>
HWY_NOINLINE HWY_FLATTEN void prepare_pairs(Panel<T>& panel, Index depth) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const V zero = hn::Zero(d), one = hn::Set(d, 1), infinity = hn::Set(d, std::numeric_limits<T>::infinity());
  V squares[6], bits[2] = {zero, zero};
  LOSSLAND_EACH(i, 6) squares[i] = zero;
  for (Index k = 0; k < depth; k += 6) {
    LOSSLAND_EACH(i, 6) {
      const V x = hn::Load(d, panel.lines[k + i]);
      squares[i] = hn::MulAdd(x, x, squares[i]);
      bits[i / 3] = hn::Or(bits[i / 3], x);
    }
  }
  LOSSLAND_EACH(i, 3) squares[i] = hn::Add(squares[i], squares[i + 3]);
  const V size = hn::Sqrt(
      hn::Mul(hn::Add(hn::Add(squares[0], squares[1]), squares[2]), hn::Set(d, 1 / static_cast<T>(depth))));
  const auto is_zero = hn::Eq(hn::Or(bits[0], bits[1]), zero);
  const auto in_range = hn::And(hn::Gt(size, hn::Set(d, 0x1p-55)), hn::Lt(size, hn::Set(d, 0x1p55)));
  // Infinity's bits are those of the exponent.
  const V scale = hn::IfThenElse(in_range, hn::And(hn::Mul(size, hn::Set(d, 1.5)), infinity), one);
  const V factor = hn::Div(one, scale), negated = hn::Neg(factor);
  V pairs[2] = {zero, zero};
  for (Index k = 0; k < depth; k += 6) {
    V x[6];
    LOSSLAND_EACH(i, 6) {
      x[i] = hn::Mul(hn::Load(d, panel.lines[k + i]), i == 1 ? negated : factor);
      hn::Store(x[i], d, panel.lines[k + i]);
    }
    LOSSLAND_EACH(i, 2) pairs[i] = hn::NegMulAdd(x[3 * i], x[3 * i + 1], pairs[i]);
  }
  // A correction that is far larger than a usual result would round that result away.
  const V correction = hn::Add(pairs[0], pairs[1]), limit = hn::Set(d, 4 * std::sqrt(static_cast<T>(depth)));
  const auto is_fit = hn::Or(is_zero, hn::And(in_range, hn::Lt(hn::Abs(correction), limit)));
  hn::Store(hn::IfThenZeroElse(is_zero, scale), d, panel.scale);
  hn::Store(hn::IfThenElse(is_fit, correction, hn::Set(d, std::numeric_limits<T>::quiet_NaN())), d,
            panel.correction);
  hn::Store(hn::IfThenElse(is_zero, infinity, hn::Mul(size, factor)), d, panel.size);
  hn::Store(math::indicator(one, is_zero), d, panel.is_safe);
}

// Rows that resemble each other, such as the tokens of a transformer, make a whole column of results small
// when its terms merely cancel. That does no harm, and the squares of the terms show it.
template <class T>
class TermSquares {
 public:
  bool is_known() const { return depth_ > 0; }

  // For each term, its mean square in the tile of rows where that is least.
  HWY_NOINLINE HWY_FLATTEN void measure(std::span<const Panel<T>> panels, Index depth) {
    depth_ = depth;
    std::fill_n(least_, depth, std::numeric_limits<T>::infinity());
    for (const Panel<T>& panel : panels) {
      for (Index row = 0; row < kLanes<T>; row += kPanelRows<T>) measure_tile(panel, row);
    }
  }

  // Marks the columns whose terms, in every tile of rows, are at least a third as long as unrelated ones.
  HWY_NOINLINE HWY_FLATTEN void mark_safe(Panel<T>& columns) const {
    const hn::ScalableTag<T> d;
    hn::Vec<decltype(d)> sums[3] = {hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (Index k = 0; k + 3 <= depth_; k += 3) {
      LOSSLAND_EACH(i, 3) {
        const auto x = hn::Load(d, columns.lines[k + i]);
        sums[i] = hn::MulAdd(hn::Mul(x, x), hn::Set(d, least_[k + i]), sums[i]);
      }
    }
    const auto size = hn::Load(d, columns.size), correction = hn::Load(d, columns.correction);
    const auto bar = hn::Mul(hn::Mul(size, size), hn::Set(d, static_cast<T>(depth_) / 9));
    const auto is_long = hn::Gt(hn::Add(hn::Add(sums[0], sums[1]), sums[2]), bar);
    hn::Store(hn::IfThenElse(hn::And(is_long, hn::Eq(correction, correction)), hn::Set(d, 1),
                             hn::Load(d, columns.is_safe)),
              d, columns.is_safe);
  }

 private:
  HWY_INLINE void measure_tile(const Panel<T>& panel, Index row) {
    const hn::CappedTag<T, kPanelRows<T>> d;
    const auto size = hn::LoadU(d, panel.size + row);
    const Index rows = kPanelRows<T> - std::count(panel.scale + row, panel.scale + row + kPanelRows<T>, T{0});
    const auto weight =
        hn::Div(hn::Set(d, 1), hn::Mul(hn::Mul(size, size), hn::Set(d, static_cast<T>(rows))));
    for (Index k = 0; rows > 0 && k < depth_; ++k) {
      const auto x = hn::LoadU(d, panel.lines[k] + row);
      const T mean = hn::GetLane(hn::SumOfLanes(d, hn::Mul(hn::Mul(x, x), weight)));
      // Squares that underflow or overflow prove nothing.
      least_[k] = std::isfinite(mean) ? std::min(mean, least_[k]) : 0;
    }
  }

  T least_[kPanelDepth];
  Index depth_ = 0;
};

// Whether paired sums are as accurate as plain ones would be. Unrelated rows and columns give results near
// sqrt(depth) times their sizes, and each row and unsafe column of the tile must reach a third of that
// somewhere. Results that are no more than rounding noise become 0, as the plain product has where no terms
// meet.
template <int kRows, int kVectors, class T, class V>
HWY_INLINE bool accept_pairs(const Panel<T>& a, Index row, const Panel<T>* b, T root_depth,
                             V (&sums)[kRows][kVectors]) {
  const hn::DFromV<V> d;
  const V noise = hn::Set(d, 16 * std::numeric_limits<T>::epsilon() * root_depth);
  V bars[kVectors];
  hn::Mask<decltype(d)> columns[kVectors];
  LOSSLAND_EACH(j, kVectors) {
    bars[j] = hn::Mul(hn::Load(d, b[j].size), hn::Set(d, root_depth / 3));
    columns[j] = hn::Gt(hn::Load(d, b[j].is_safe), hn::Zero(d));
  }
  bool accepted = true;
  LOSSLAND_EACH(i, kRows) {
    auto reaches = hn::FirstN(d, 0);
    LOSSLAND_EACH(j, kVectors) {
      const V size = hn::Abs(sums[i][j]);
      const auto is_large = hn::Gt(size, hn::Mul(bars[j], hn::Set(d, a.size[row + i])));
      reaches = j == 0 ? is_large : hn::Or(reaches, is_large);
      columns[j] = hn::Or(columns[j], is_large);
      sums[i][j] = hn::IfThenZeroElse(hn::Lt(size, noise), sums[i][j]);
    }
    if (HWY_UNLIKELY(hn::AllFalse(d, reaches))) accepted = accepted && a.scale[row + i] == 0;
  }
  LOSSLAND_EACH(j, kVectors) columns[0] = hn::And(columns[0], columns[j]);
  return accepted && hn::AllTrue(d, columns[0]);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
