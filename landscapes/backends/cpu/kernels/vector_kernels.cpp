#include "landscapes/backends/cpu/kernels/vector_kernels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland::cpu {
namespace {

// A task works through pieces so short that their sums stay in the cache while the terms pass by, yet long
// enough for the processor to fetch ahead.
constexpr Index kPiece = Index{1} << 11, kTask = Index{1} << 14;

// Main memory delivers several streams at once faster than one after the other.
constexpr int kStreams = 4;

template <int kCount, class X, class Y>
LOSSLAND_WIDE void inner_products(const X* x, const std::array<const Y*, kStreams>& ys, Index count,
                                  double* results) {
  constexpr Index kLanes = 16;
  double sums[kCount][kLanes] = {};
  const Index whole = count - count % kLanes;
  for (Index i = 0; i < whole; i += kLanes) {
#pragma GCC unroll 4
    for (int j = 0; j < kCount; ++j) {
      for (Index lane = 0; lane < kLanes; ++lane) sums[j][lane] += double{x[i + lane]} * ys[j][i + lane];
    }
  }
  for (int j = 0; j < kCount; ++j) {
    double rest = 0;
    for (Index i = whole; i < count; ++i) rest += double{x[i]} * ys[j][i];
    results[j] = std::accumulate(sums[j], sums[j] + kLanes, rest);
  }
}

// Of entries [begin, end) of x with those of the first few others. Returns how many it has taken.
template <class X, class Y>
int first_products(std::span<X> x, std::span<const Reals> others, Index begin, Index end, double* results) {
  std::array<const Y*, kStreams> ys{};
  int count = 0;
  for (; count < std::min<Index>(kStreams, std::ssize(others)); ++count) {
    const auto* other = std::get_if<std::span<Y>>(&others[count]);
    if (other == nullptr) break;
    ys[count] = other->data() + begin;
  }
  constexpr std::array kKernels = {inner_products<1, X, Y>, inner_products<2, X, Y>, inner_products<3, X, Y>,
                                   inner_products<4, X, Y>};
  kKernels[count - 1](&x[begin], ys, end - begin, results);
  return count;
}

// The first entry of the largest magnitude.
template <class T>
double largest_of(const T* x, Index count) {
  T most = x[0], size = std::abs(most);
  for (const T entry : std::span(x, count)) {
    if (std::abs(entry) > size) [[unlikely]]
      size = std::abs(most = entry);
  }
  return most;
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

double largest(const Reals& x) {
  const auto by_magnitude = [](double a, double b) { return std::abs(a) < std::abs(b); };
  Doubles found(ceil_div(length_of(x), kTask));
  parallel_ranges(length_of(x), kTask, [&](Index begin, Index end) {
    found[begin / kTask] = std::visit([&](auto all) { return largest_of(&all[begin], end - begin); }, x);
  });
  return *std::ranges::max_element(found, by_magnitude);
}

Doubles dots(const Reals& x, std::span<const Reals> others) {
  const Index width = std::ssize(others), tasks = ceil_div(length_of(x), kTask);
  Doubles sums(tasks * width);
  parallel_ranges(length_of(x), kTask, [&](Index begin, Index end) {
    for (Index j = 0; j < width;) {
      const auto from_here = [&]<class X, class Y>(std::span<X> all, std::span<Y> /*other*/) {
        return first_products<X, Y>(all, others.subspan(j), begin, end, &sums[begin / kTask * width + j]);
      };
      j += std::visit(from_here, x, others[j]);
    }
  });
  for (Index i = width; i < std::ssize(sums); ++i) sums[i % width] += sums[i];
  sums.resize(width);
  return sums;
}

}  // namespace lossland::cpu
