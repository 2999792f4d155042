#include "landscapes/backends/cpu/kernels/peak.hpp"

#include <cstdlib>

#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/core/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
Index multiply_and_add() {
  constexpr int kChains = 12, kRounds = 2'000'000;
  const hn::ScalableTag<T> d;
  volatile T opaque = 0.5;
  const auto factor = hn::Set(d, opaque);
  hn::Vec<decltype(d)> chains[kChains];
#pragma GCC unroll 12
  for (auto& chain : chains) chain = hn::Set(d, opaque);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (auto& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
#pragma GCC unroll 12
  for (const auto& chain : chains) opaque = hn::GetLane(chain);
  return Index{kChains} * kRounds * static_cast<Index>(hn::Lanes(d));
}

Index run_chains(Precision precision) {
  return precision == Precision::float32 ? multiply_and_add<float>() : multiply_and_add<double>();
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {

HWY_EXPORT(run_chains);
HWY_EXPORT(target_name);

Index run_at_peak(Precision precision) { return HWY_DYNAMIC_DISPATCH(run_chains)(precision); }

bool has_separate_adders() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

std::string_view simd_target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void limit_simd_from_environment() {
  const char* const variable = std::getenv("LOSSLAND_SIMD");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty() || name == "avx512") return;
  if (name != "avx2" && name != "scalar")
    refuse("LOSSLAND_SIMD is '{}'. Set it to avx512, avx2 or scalar, or unset it", name);
  // Wider targets have lower bits.
  hwy::DisableTargets((name == "avx2" ? HWY_AVX2 : HWY_EMU128) - 1);
}

}  // namespace lossland::cpu
#endif
