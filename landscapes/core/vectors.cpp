#include "landscapes/core/vectors.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/reals.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland {
namespace {

constexpr Index kGrain = Index{1} << 14;

template <class T>
LOSSLAND_WIDE double serial_dot(const T* x, const T* y, Index count) {
  std::array<double, 8> sums{};
  Index i = 0;
  for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
    for (int lane = 0; lane < 8; ++lane) sums[lane] += double{x[i + lane]} * y[i + lane];
  }
  for (; i < count; ++i) sums[0] += double{x[i]} * y[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class T>
LOSSLAND_WIDE void serial_add_scaled(T* y, T a, const T* x, Index count) {
  for (Index i = 0; i < count; ++i) y[i] += a * x[i];
}

LOSSLAND_WIDE bool serial_all_finite(const double* x, Index count) {
  Index finite = 0;
  for (Index i = 0; i < count; ++i) finite += std::isfinite(x[i]) ? 1 : 0;
  return finite == count;
}

template <class T>
double parallel_dot(std::span<const T> x, std::span<const T> y) {
  const Index count = std::ssize(x);
  if (count <= kGrain) return serial_dot(x.data(), y.data(), count);
  Vector parts(ceil_div(count, kGrain));
  parallel_ranges(count, kGrain, [&](Index begin, Index end) {
    parts[begin / kGrain] = serial_dot(&x[begin], &y[begin], end - begin);
  });
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

template <class T>
void parallel_add_scaled(std::span<T> y, T a, std::span<const T> x) {
  parallel_ranges(std::ssize(y), kGrain,
                  [=](Index begin, Index end) { serial_add_scaled(&y[begin], a, &x[begin], end - begin); });
}

}  // namespace

double dot(ConstSpan x, ConstSpan y) { return parallel_dot(x, y); }
double dot(std::span<const float> x, std::span<const float> y) { return parallel_dot(x, y); }

double norm(ConstSpan x) {
  const double squares = dot(x, x);
  if (std::isnan(squares) || (squares > 1e-280 && squares < 1e280)) return std::sqrt(squares);
  // The squares left the range of double; the norm itself may not have.
  return std::accumulate(x.begin(), x.end(), 0.0, [](double total, double entry) {
    return entry == 0 ? total : std::hypot(total, entry);
  });
}

void add_scaled(Span y, double a, ConstSpan x) { parallel_add_scaled(y, a, x); }
void add_scaled(std::span<float> y, double a, std::span<const float> x) {
  parallel_add_scaled(y, static_cast<float>(a), x);
}

void scale(Span x, double a) {
  parallel_ranges(std::ssize(x), kGrain, [=](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) x[i] *= a;
  });
}

Vector moved(ConstSpan x, double a, ConstSpan d) {
  Vector result(x.begin(), x.end());
  add_scaled(result, a, d);
  return result;
}

bool all_finite(ConstSpan x) {
  std::atomic<bool> finite = true;
  parallel_ranges(std::ssize(x), kGrain, [&](Index begin, Index end) {
    if (!serial_all_finite(&x[begin], end - begin)) finite = false;
  });
  return finite;
}

}  // namespace lossland
