#include "landscapes/backends/cpu/kernels/hadamard.hpp"

#include <algorithm>

#include "landscapes/backends/cpu/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/hadamard.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Half of a first-level cache.
constexpr Index kBlockBytes = 16384;

// log2(kRadix) stages, from `stride` up, in one pass over the data.
template <Index kRadix, class D>
void butterflies(D d, hn::TFromD<D>* x, Index size, Index stride) {
  const auto lanes = static_cast<Index>(hn::Lanes(d));
  for (auto* group = x; group < x + size; group += kRadix * stride) {
    for (auto* at = group; at < group + stride; at += lanes) {
      hn::Vec<D> v[kRadix];
#pragma GCC unroll 8
      for (Index k = 0; k < kRadix; ++k) v[k] = hn::LoadU(d, at + k * stride);
#pragma GCC unroll 3
      for (Index half = 1; half < kRadix; half *= 2) {
#pragma GCC unroll 8
        for (Index k = 0; k < kRadix; ++k) {
          if ((k & half) != 0) continue;
          const auto difference = hn::Sub(v[k], v[k | half]);
          v[k] = hn::Add(v[k], v[k | half]);
          v[k | half] = difference;
        }
      }
#pragma GCC unroll 8
      for (Index k = 0; k < kRadix; ++k) hn::StoreU(v[k], d, at + k * stride);
    }
  }
}

// All stages from `stride` up, which is at least a vector.
template <class D>
void stages_across_vectors(D d, hn::TFromD<D>* x, Index size, Index stride) {
  for (; stride * 8 <= size; stride *= 8) butterflies<8>(d, x, size, stride);
  if (stride * 4 == size) butterflies<4>(d, x, size, stride);
  if (stride * 2 == size) butterflies<2>(d, x, size, stride);
}

// Each lane adds itself to its partner, or subtracts itself from it.
template <class D>
void stage_within_vectors(D d, hn::TFromD<D>* x, Index size, Index stride) {
  using T = hn::TFromD<D>;
  constexpr Index kLanes = hn::MaxLanes(D());
  hwy::MakeSigned<T> partners[kLanes];
  T signs[kLanes];
  for (Index lane = 0; lane < kLanes; ++lane) {
    partners[lane] = static_cast<hwy::MakeSigned<T>>(lane ^ stride);
    signs[lane] = (lane & stride) == 0 ? 1 : -1;
  }
  const auto partner = hn::SetTableIndices(d, partners);
  const auto sign = hn::LoadU(d, signs);
  for (T* at = x; at < x + size; at += kLanes) {
    const auto v = hn::LoadU(d, at);
    hn::StoreU(hn::MulAdd(sign, v, hn::TableLookupLanes(v, partner)), d, at);
  }
}

template <class T>
void transform(T* x, Index size, Index ways) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<Index>(hn::Lanes(d));
  const Index block = std::max(kBlockBytes / Index{sizeof(T)}, ways);
  if (size > block) {
    // Depth first, so that each part is finished while it is in the cache.
    const Index part = std::max(block, size / 8);
    for (Index at = 0; at < size; at += part) transform(x + at, part, ways);
    stages_across_vectors(d, x, size, part);
  } else if (size >= lanes) {
    for (; ways < lanes; ways *= 2) stage_within_vectors(d, x, size, ways);
    stages_across_vectors(d, x, size, ways);
  } else {
    for (; ways < size; ways *= 2) butterflies<2>(hn::CappedTag<T, 1>(), x, size, ways);
  }
}

}  // namespace

void hadamard_float(float* x, Index size, Index ways) { transform(x, size, ways); }
void hadamard_double(double* x, Index size, Index ways) { transform(x, size, ways); }

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {

HWY_EXPORT(hadamard_float);
HWY_EXPORT(hadamard_double);

void hadamard(std::span<float> values, Index ways) {
  HWY_DYNAMIC_DISPATCH(hadamard_float)(values.data(), std::ssize(values), ways);
}

void hadamard(std::span<double> values, Index ways) {
  HWY_DYNAMIC_DISPATCH(hadamard_double)(values.data(), std::ssize(values), ways);
}

}  // namespace lossland::cpu
#endif
