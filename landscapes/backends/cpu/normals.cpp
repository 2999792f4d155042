#include "landscapes/backends/cpu/normals.hpp"

#include <array>
#include <numbers>

#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/normals.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// It must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Box and Muller's method: u and v become sqrt(-2 log u) times the cosine and the sine of 2 pi v.
void draw_normals(Random& random, std::span<float> values) {
  constexpr std::size_t kPairs = 256;
  const hn::ScalableTag<double> d;
  std::array<double, 2 * kPairs> pairs;
  std::array<double, kPairs> u, v;
  for (std::size_t first = 0; first < values.size(); first += pairs.size()) {
    random.fill_uniform(pairs);
    for (std::size_t i = 0; i < kPairs; ++i) {
      u[i] = pairs[2 * i];
      v[i] = pairs[2 * i + 1];
    }
    for (std::size_t i = 0; i < kPairs; i += hn::Lanes(d)) {
      const auto radius = hn::Sqrt(hn::Mul(hn::Set(d, -2), hn::Log(d, hn::LoadU(d, &u[i]))));
      const auto angle = hn::Mul(hn::Set(d, 2 * std::numbers::pi), hn::LoadU(d, &v[i]));
      hn::StoreU(hn::Mul(radius, hn::Cos(d, angle)), d, &u[i]);
      hn::StoreU(hn::Mul(radius, hn::Sin(d, angle)), d, &v[i]);
    }
    std::array<float, 2 * kPairs> rounded;
    for (std::size_t i = 0; i < kPairs; ++i) {
      rounded[2 * i] = static_cast<float>(u[i]);
      rounded[2 * i + 1] = static_cast<float>(v[i]);
    }
    std::copy_n(rounded.begin(), std::min(rounded.size(), values.size() - first), &values[first]);
  }
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {

HWY_EXPORT(draw_normals);

void fill_normal(std::span<float> values, const RandomKey& key) {
  constexpr Index kPiece = Index{1} << 14;
  parallel_ranges(std::ssize(values), kPiece, [&](Index begin, Index end) {
    Random random(key.seed, key.purpose, key.number);
    random.seek(begin);
    HWY_DYNAMIC_DISPATCH(draw_normals)(random, values.subspan(begin, end - begin));
  });
}

}  // namespace lossland::cpu
#endif
