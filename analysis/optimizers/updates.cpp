#include "analysis/optimizers/updates.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland {
namespace {

constexpr Index kGrain = Index{1} << 13;

// The moments of a dead unit decay for ever, and subnormal numbers are slow.
inline double flushed(double x) { return std::abs(x) < 1e-290 ? 0 : x; }
inline float flushed(float x) { return std::abs(x) < 1e-34F ? 0 : x; }

template <class T, bool kFirst, bool kSecond, bool kDivideFirst = false>
LOSSLAND_WIDE void update_range(const Update& u, const T* __restrict gradient, T* __restrict first,
                                T* __restrict second, T* __restrict w, Index begin, Index end) {
  const T decay = u.decay, shrink = u.shrink, of_first = u.of_first, of_gradient = u.of_gradient;
  const T keep_first = u.keep_first, add_first = u.add_first;
  const T keep_second = u.keep_second, add_second = u.add_second, root_scale = u.root_scale;
  // An entry whose squared gradient was always 0, or flushed to it, takes no long step even with eps = 0.
  const T eps = std::max(u.eps, std::is_same_v<T, float> ? 1e-16 : std::numeric_limits<double>::min());
  for (Index i = begin; i < end; ++i) {
    T g = gradient[i] + decay * w[i];
    T divisor = 1;
    if constexpr (kSecond) {
      second[i] = flushed(keep_second * second[i] + add_second * g * g);
      divisor = std::sqrt(second[i]) * root_scale + eps;
    }
    if constexpr (kDivideFirst) g /= divisor;
    T step = of_gradient * g;
    if constexpr (kFirst) {
      first[i] = flushed(keep_first * first[i] + add_first * g);
      step += of_first * first[i];
    }
    w[i] = shrink * w[i] - (kSecond && !kDivideFirst ? step / divisor : step);
  }
}

template <class T>
void update_all(const Update& u, std::span<const T> gradient, std::span<T> first, std::span<T> second,
                std::span<T> w) {
  parallel_ranges(std::ssize(w), kGrain, [&](Index begin, Index end) {
    const auto run = [&](auto& range) {
      range(u, gradient.data(), first.data(), second.data(), w.data(), begin, end);
    };
    if (second.empty())
      return first.empty() ? run(update_range<T, false, false>) : run(update_range<T, true, false>);
    if (first.empty()) return run(update_range<T, false, true>);
    u.divide_first ? run(update_range<T, true, true, true>) : run(update_range<T, true, true>);
  });
}

}  // namespace

void apply_update(const Update& update, ConstSpan gradient, Span first, Span second, Span w) {
  update_all(update, gradient, first, second, w);
}

void apply_update(const Update& update, std::span<const float> gradient, std::span<float> first,
                  std::span<float> second, std::span<float> w) {
  update_all(update, gradient, first, second, w);
}

}  // namespace lossland
