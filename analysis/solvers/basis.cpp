#include "analysis/solvers/basis.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland {
namespace {

// A task works through pieces so short that those of all columns stay in the cache while the vectors pass by,
// yet long enough for the processor to fetch ahead.
constexpr Index kPiece = Index{1} << 12;
constexpr Index kTask = Index{1} << 14;
constexpr Index kLanes = 16;
// Columns added in one sweep over x.
constexpr Index kTogether = 4;

template <class Stored>
LOSSLAND_WIDE double inner_product(const Stored* v, const double* x, Index count) {
  std::array<double, kLanes> sums{};
  const Stored* const whole = v + count / kLanes * kLanes;
  for (; v != whole; v += kLanes, x += kLanes) {
    for (Index lane = 0; lane < kLanes; ++lane) sums[lane] += double{v[lane]} * x[lane];
  }
  double rest = 0;
  for (Index i = 0; i < count % kLanes; ++i) rest += double{v[i]} * x[i];
  return std::accumulate(sums.begin(), sums.end(), rest);
}

template <class Stored>
struct Terms {
  std::array<const Stored*, kTogether> columns{};
  std::array<double, kTogether> factors{};
};

template <class Stored>
LOSSLAND_WIDE void add_terms(double* __restrict x, Index count, Terms<Stored> terms) {
  const auto [a, b, c, d] = terms.columns;
  const auto [p, q, r, s] = terms.factors;
  for (Index i = 0; i < count; ++i) x[i] += (p * a[i] + q * b[i]) + (r * c[i] + s * d[i]);
}

// x += a Vc on the entries from `first`.
template <class Stored>
void add_combination(Span x, double a, const std::unique_ptr<Stored[]>* columns, Index first, ConstSpan c) {
  for (std::size_t next = 0; next < c.size();) {
    Terms<Stored> terms;
    Index used = 0;
    for (; next < c.size() && used < kTogether; ++next) {
      if (c[next] == 0) continue;
      terms.columns[used] = columns[next].get() + first;
      terms.factors[used++] = a * c[next];
    }
    if (used == 0) return;
    std::fill(terms.columns.begin() + used, terms.columns.end(), terms.columns[0]);
    add_terms(x.data(), std::ssize(x), terms);
  }
}

template <class Stored>
LOSSLAND_WIDE void store_quotients(double* __restrict x, double divisor, Stored* __restrict v, Index count) {
  for (Index i = 0; i < count; ++i) v[i] = static_cast<Stored>(x[i] / divisor);
  std::copy_n(v, count, x);
}

template <class Visit>
void for_pieces(Index length, Visit visit, Index piece = kPiece) {
  parallel_ranges(length, kTask, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += piece) visit(first, std::min(piece, end - first));
  });
}

// `add` adds a piece's terms to `width` sums.
template <class Add>
Vector sum_over_pieces(Index length, Index width, Add add) {
  Vector parts(ceil_div(length, kTask) * width);
  for_pieces(length,
             [&](Index first, Index count) { add(first, count, parts.data() + first / kTask * width); });
  Vector totals(width);
  for (Index at = 0; at < std::ssize(parts); at += width)
    add_scaled(totals, 1, Span(parts).subspan(at, width));
  return totals;
}

struct WidePiece : std::array<double, kPiece> {
  WidePiece(const float* values, Index count) { std::copy_n(values, count, data()); }
};

}  // namespace

template <class Stored>
Stored* Basis<Stored>::new_column() {
  if (size_ == std::ssize(columns_)) columns_.push_back(std::make_unique_for_overwrite<Stored[]>(length_));
  return columns_[size_++].get();
}

template <class Stored>
void Basis<Stored>::append(Span x, double divisor) {
  Stored* const column = new_column();
  for_pieces(length_,
             [&](Index first, Index count) { store_quotients(&x[first], divisor, column + first, count); });
}

template <class Stored>
void Basis<Stored>::append(std::span<float> x, double divisor) {
  Stored* const column = new_column();
  for_pieces(length_, [&](Index first, Index count) {
    WidePiece piece(&x[first], count);
    store_quotients(piece.data(), divisor, column + first, count);
  });
}

template <class Stored>
Vector Basis<Stored>::coordinates(ConstSpan vectors) const {
  return sum_over_pieces(length_, std::ssize(vectors) / length_ * size_,
                         [&](Index first, Index count, double* sum) {
                           for (Index at = first; at < std::ssize(vectors); at += length_) {
                             for (Index column = 0; column < size_; ++column)
                               *sum++ += inner_product(columns_[column].get() + first, &vectors[at], count);
                           }
                         });
}

template <class Stored>
Vector Basis<Stored>::coordinates(std::span<const float> x) const {
  return sum_over_pieces(length_, size_, [&](Index first, Index count, double* sum) {
    WidePiece piece(&x[first], count);
    for (Index column = 0; column < size_; ++column)
      *sum++ += inner_product(columns_[column].get() + first, piece.data(), count);
  });
}

template <class Stored>
Vector Basis<Stored>::coordinates_of_piece(Index first, ConstSpan piece) const {
  Vector products(size_);
  for (Index column = 0; column < size_; ++column)
    products[column] = inner_product(columns_[column].get() + first, piece.data(), std::ssize(piece));
  return products;
}

template <class Stored>
void Basis<Stored>::add_combinations(Span vectors, double a, ConstSpan coefficients) const {
  for_pieces(length_, [&](Index first, Index count) {
    for (Index i = 0; i * length_ < std::ssize(vectors); ++i) {
      add_combination(vectors.subspan(i * length_ + first, count), a, columns_.data(), first,
                      coefficients.subspan(i * size_, size_));
    }
  });
}

template <class Stored>
void Basis<Stored>::add_combinations(std::span<float> x, double a, ConstSpan coefficients) const {
  for_pieces(length_, [&](Index first, Index count) {
    WidePiece piece(&x[first], count);
    add_combination(Span(piece.data(), count), a, columns_.data(), first, coefficients);
    std::copy_n(piece.data(), count, &x[first]);
  });
}

template <class Stored>
void Basis<Stored>::recombine(const DenseMatrix& coefficients) {
  const auto recombine_piece = [&](Index first, Index count) {
    DenseMatrix pieces(coefficients.rows(), count);
    for (Index i = 0; i < pieces.rows(); ++i)
      add_combination(pieces.row(i), 1, columns_.data(), first, coefficients.row(i));
    for (Index i = 0; i < pieces.rows(); ++i) std::copy_n(pieces.row(i).data(), count, &columns_[i][first]);
  };
  // Each piece is read once for every row.
  for_pieces(length_, recombine_piece, kPiece / 8);
  size_ = coefficients.rows();
}

template class Basis<float>;
template class Basis<double>;

}  // namespace lossland
