#include "landscapes/backends/cpu/kernels/projection_kernels.hpp"

#include <algorithm>
#include <new>
#include <type_traits>

#include "landscapes/backends/cpu/kernels/hadamard.hpp"
#include "landscapes/backends/cpu/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/projection_kernels.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  using T = hn::TFromD<D>;
  const auto stored = hn::LoadU(hn::Rebind<Stored, D>(), from);
  if constexpr (std::is_same_v<Stored, T>) {
    return stored;
  } else if constexpr (std::is_same_v<Stored, float>) {
    return hn::PromoteTo(d, stored);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::ConvertTo(d, hn::PromoteTo(hn::Rebind<std::int32_t, D>(), stored));
  } else {
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<std::int32_t, D>(), stored));
  }
}

template <class T>
hwy::AlignedFreeUniquePtr<T[]> allocate(Index size) {
  auto numbers = hwy::AllocateAligned<T>(size);
  if (!numbers) throw std::bad_alloc();
  return numbers;
}

template <class T>
hwy::AlignedFreeUniquePtr<T[]> padded_copy(std::span<T> y, Index size) {
  auto copy = allocate<T>(size);
  std::fill(std::copy(y.begin(), y.end(), copy.get()), copy.get() + size, T{0});
  return copy;
}

template <class T>
void store_moved(const T* step, const Reals& origin, std::span<T> out) {
  const hn::ScalableTag<T> d;
  const T* const start = length_of(origin) == 0 ? nullptr : std::get<std::span<T>>(origin).data();
  std::size_t i = 0;
  for (; start != nullptr && i + hn::Lanes(d) <= out.size(); i += hn::Lanes(d))
    hn::StoreU(hn::Add(hn::LoadU(d, start + i), hn::LoadU(d, step + i)), d, &out[i]);
  for (; i < out.size(); ++i) out[i] = (start == nullptr ? 0 : start[i]) + step[i];
}

// rows = G Pi x. kWays is 0 where only the tile knows it.
template <Index kWays, class D>
void spread_picks(D d, const FastfoodTile& tile, const double* x, hn::TFromD<D>* rows) {
  const Index ways = kWays > 0 ? kWays : tile.ways;
  const float* gaussians = tile.gaussians.data();
  for (const std::uint32_t pick : tile.picks) {
    const auto entry = hn::Set(d, static_cast<hn::TFromD<D>>(x[pick]));
#pragma GCC unroll 4
    for (Index k = 0; k < ways; k += hn::MaxLanes(d)) {
      hn::StoreU(hn::Mul(entry, load_widened(d, gaussians + k)), d, rows + k);
    }
    gaussians += ways;
    rows += ways;
  }
}

// sums += Pi' G rows.
template <Index kWays, class D>
void collect_picks(D d, const FastfoodTile& tile, const hn::TFromD<D>* rows, double* sums) {
  const Index ways = kWays > 0 ? kWays : tile.ways;
  const float* gaussians = tile.gaussians.data();
  for (const std::uint32_t pick : tile.picks) {
    auto sum = hn::Zero(d);
#pragma GCC unroll 4
    for (Index k = 0; k < ways; k += hn::MaxLanes(d)) {
      sum = hn::MulAdd(hn::LoadU(d, rows + k), load_widened(d, gaussians + k), sum);
    }
    sums[pick] += hn::GetLane(hn::SumOfLanes(d, sum));
    gaussians += ways;
    rows += ways;
  }
}

template <class T>
void lift_as(const FastfoodTile& tile, ConstSpan x, Reals origin, std::span<T> out) {
  const auto rows = allocate<T>(std::ssize(tile.gaussians));
  if (tile.ways == kMaxWays) {
    spread_picks<kMaxWays>(hn::ScalableTag<T>(), tile, x.data(), rows.get());
  } else {
    spread_picks<0>(hn::CappedTag<T, 1>(), tile, x.data(), rows.get());
  }
  hadamard(std::span(rows.get(), tile.gaussians.size()), tile.ways);
  store_moved(rows.get(), origin, out);
}

template <class T>
void adjoint_as(const FastfoodTile& tile, std::span<T> y, Span sums) {
  const auto rows = padded_copy<T>(y, std::ssize(tile.gaussians));
  hadamard(std::span(rows.get(), tile.gaussians.size()), tile.ways);
  if (tile.ways == kMaxWays) {
    collect_picks<kMaxWays>(hn::ScalableTag<T>(), tile, rows.get(), sums.data());
  } else {
    collect_picks<0>(hn::CappedTag<T, 1>(), tile, rows.get(), sums.data());
  }
}

template <class T>
void lift_as(const ByteMatrix& matrix, ConstSpan x, Reals origin, std::span<T> out) {
  const hn::ScalableTag<T> d;
  const Index count = matrix.rows;
  const auto step = padded_copy<T>({}, count);
  T* rows = step.get();
  const std::int8_t* column = matrix.entries.data();
  for (const double factor : x) {
    const auto entry = hn::Set(d, static_cast<T>(factor));
#pragma GCC unroll 4
    for (Index i = 0; i < count; i += hn::MaxLanes(d)) {
      hn::Store(hn::MulAdd(entry, load_widened(d, column + i), hn::Load(d, rows + i)), d, rows + i);
    }
    column += count;
  }
  store_moved(rows, origin, out);
}

template <class T>
void adjoint_as(const ByteMatrix& matrix, std::span<T> y, Span sums) {
  const hn::ScalableTag<T> d;
  constexpr Index kLanes = hn::MaxLanes(d);
  const auto rows = padded_copy<T>(y, matrix.rows);
  const std::int8_t* column = matrix.entries.data();
  for (double& sum : sums) {
    hn::Vec<decltype(d)> parts[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (Index i = 0; i < matrix.rows; i += 4 * kLanes) {
#pragma GCC unroll 4
      for (Index k = 0; k < 4; ++k) {
        const Index at = i + k * kLanes;
        parts[k] = hn::MulAdd(hn::Load(d, rows.get() + at), load_widened(d, column + at), parts[k]);
      }
    }
    sum += hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3]))));
    column += matrix.rows;
  }
}

}  // namespace

void lift_tile(const FastfoodTile& tile, ConstSpan x, Reals origin, Reals out) {
  out.index() == 0 ? lift_as(tile, x, origin, std::get<0>(out)) : lift_as(tile, x, origin, std::get<1>(out));
}

void adjoint_tile(const FastfoodTile& tile, Reals y, Span sums) {
  y.index() == 0 ? adjoint_as(tile, std::get<0>(y), sums) : adjoint_as(tile, std::get<1>(y), sums);
}

void lift_bytes(const ByteMatrix& bytes, ConstSpan x, Reals origin, Reals out) {
  out.index() == 0 ? lift_as(bytes, x, origin, std::get<0>(out))
                   : lift_as(bytes, x, origin, std::get<1>(out));
}

void adjoint_bytes(const ByteMatrix& bytes, Reals y, Span sums) {
  y.index() == 0 ? adjoint_as(bytes, std::get<0>(y), sums) : adjoint_as(bytes, std::get<1>(y), sums);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {

HWY_EXPORT(lift_tile);
HWY_EXPORT(lift_bytes);
HWY_EXPORT(adjoint_tile);
HWY_EXPORT(adjoint_bytes);

void lift(const FastfoodTile& tile, ConstSpan x, Reals origin, Reals out) {
  HWY_DYNAMIC_DISPATCH(lift_tile)(tile, x, origin, out);
}

void lift(const ByteMatrix& matrix, ConstSpan x, Reals origin, Reals out) {
  HWY_DYNAMIC_DISPATCH(lift_bytes)(matrix, x, origin, out);
}

void adjoint(const FastfoodTile& tile, Reals y, Span sums) {
  HWY_DYNAMIC_DISPATCH(adjoint_tile)(tile, y, sums);
}

void adjoint(const ByteMatrix& matrix, Reals y, Span sums) {
  HWY_DYNAMIC_DISPATCH(adjoint_bytes)(matrix, y, sums);
}

}  // namespace lossland::cpu
#endif
