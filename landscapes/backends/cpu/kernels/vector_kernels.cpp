#include "landscapes/backends/cpu/kernels/vector_kernels.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland::cpu {
namespace {

// A task works through pieces so short that their sums stay in the cache while the terms pass by, yet long
// enough for the processor to fetch ahead.
constexpr Index kPiece = Index{1} << 11, kTask = Index{1} << 14;

template <class X, class Y>
LOSSLAND_WIDE double inner_product(const X* x, const Y* y, Index count) {
  constexpr Index kLanes = 16;
  std::array<double, kLanes> sums{};
  for (; count >= kLanes; count -= kLanes, x += kLanes, y += kLanes) {
    for (Index lane = 0; lane < kLanes; ++lane) sums[lane] += double{x[lane]} * y[lane];
  }
  double rest = 0;
  for (Index i = 0; i < count; ++i) rest += double{x[i]} * y[i];
  return std::accumulate(sums.begin(), sums.end(), rest);
}

// Terms of one type, of which up to four are added in one sweep.
template <class T>
struct Terms {
  std::array<const T*, 4> entries{};
  std::array<double, 4> factors{};
  int count = 0;
};

template <class T>
LOSSLAND_WIDE void add_terms(double* __restrict sums, Index length, Terms<T> terms) {
  const auto [a, b, c, d] = terms.entries;
  const auto [p, q, r, s] = terms.factors;
  if (terms.count == 4) {
    for (Index i = 0; i < length; ++i) sums[i] += (p * a[i] + q * b[i]) + (r * c[i] + s * d[i]);
    return;
  }
  if (terms.count == 1) {
    for (Index i = 0; i < length; ++i) sums[i] += p * a[i];
  } else if (terms.count > 1) {
    for (Index i = 0; i < length; ++i) sums[i] += p * a[i] + q * b[i];
  }
  for (Index i = 0; terms.count == 3 && i < length; ++i) sums[i] += r * c[i];
}

template <class T>
void add_terms_of_type(Span sums, Index first, const double* factors, std::span<const Reals> terms) {
  Terms<T> group;
  for (std::size_t j = 0; j < terms.size(); ++j) {
    const auto* term = std::get_if<std::span<T>>(&terms[j]);
    if (term == nullptr || factors[j] == 0) continue;
    group.entries[group.count] = term->data() + first;
    group.factors[group.count++] = factors[j];
    if (group.count == 4) add_terms(sums.data(), std::ssize(sums), std::exchange(group, {}));
  }
  if (group.count > 0) add_terms(sums.data(), std::ssize(sums), group);
}

template <class T>
LOSSLAND_WIDE void store(const double* sums, Index length, T* to) {
  std::copy_n(sums, length, to);
}

}  // namespace

void combine(std::span<const Reals> outs, ConstSpan factors, std::span<const Reals> terms) {
  const Index rows = std::ssize(outs), piece = rows > 1 ? kPiece / 4 : kPiece;
  parallel_ranges(length_of(outs.front()), kTask, [&](Index begin, Index end) {
    std::array<double, kPiece> one;
    Doubles several(rows > 1 ? rows * piece : 0);
    double* const all = rows > 1 ? several.data() : one.data();
    for (Index first = begin; first < end; first += piece) {
      const Index length = std::min(piece, end - first);
      for (Index row = 0; row < rows; ++row) {
        const Span sums(all + row * piece, length);
        std::ranges::fill(sums, 0);
        add_terms_of_type<double>(sums, first, factors.data() + row * terms.size(), terms);
        add_terms_of_type<float>(sums, first, factors.data() + row * terms.size(), terms);
      }
      // Nothing is stored until all terms have been read, since an output may be one of them.
      for (Index row = 0; row < rows; ++row)
        std::visit([&](auto out) { store(all + row * piece, length, out.data() + first); }, outs[row]);
    }
  });
}

Doubles dots(const Reals& x, std::span<const Reals> others) {
  const Index width = std::ssize(others), tasks = ceil_div(length_of(x), kTask);
  Doubles sums(tasks * width);
  parallel_ranges(length_of(x), kTask, [&](Index begin, Index end) {
    const auto of_range = [&](auto a, auto b) { return inner_product(&a[begin], &b[begin], end - begin); };
    for (Index j = 0; j < width; ++j) sums[begin / kTask * width + j] = std::visit(of_range, x, others[j]);
  });
  for (Index i = width; i < std::ssize(sums); ++i) sums[i % width] += sums[i];
  sums.resize(width);
  return sums;
}

}  // namespace lossland::cpu
