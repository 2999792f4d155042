#include "analysis/spectra/operators.hpp"

#include <algorithm>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/core/reals.hpp"

namespace lossland {
namespace {

constexpr Index kEntriesPerStream = Index{1} << 18;

// Long vectors are cut into streams so that threads can share them.
Random stream_from(Index begin, std::uint64_t seed, std::string_view purpose, Index number) {
  return {
      seed, purpose,
      static_cast<std::uint64_t>(number * (kMaxElements / kEntriesPerStream) + begin / kEntriesPerStream)};
}

template <class Fill>
void fill_randomly(Span values, std::uint64_t seed, std::string_view purpose, Index number, Fill fill) {
  parallel_ranges(std::ssize(values), kEntriesPerStream, [&](Index begin, Index end) {
    Random random = stream_from(begin, seed, purpose, number);
    fill(random, values.subspan(begin, end - begin));
  });
}

}  // namespace

void Counted::multiply(ConstSpan vectors, Span products) const {
  show_progress();
  matrix_.multiply(vectors, products);
  count(std::ssize(vectors) / size(), all_finite(products));
}

void Counted::multiply_floats(std::span<const float> vector, std::span<float> product) const {
  show_progress();
  float_products_of(matrix_)->multiply_floats(vector, product);
  count(1, std::isfinite(dot(std::span<const float>(product), std::span<const float>(product))));
}

void Counted::show_progress() const {
  const auto done = static_cast<double>(products_);
  runner_.step(name_, done, expected_ > 0 ? std::max(expected_, done + 1) : 0);
}

void Counted::count(Index products, bool finite) const {
  products_ += products;
  if (!finite) {
    throw NotFinite(
        "the curvature is infinite or NaN at this point: the loss overflows or has no second derivative "
        "here. "
        "Try another point, or --precision float64");
  }
}

Vector product(const SymmetricOperator& matrix, ConstSpan vectors) {
  Vector result(vectors.size());
  matrix.multiply(vectors, result);
  return result;
}

DenseMatrix dense_matrix(const SymmetricOperator& matrix) {
  const Index size = matrix.size();
  const DenseMatrix identity = DenseMatrix::identity(size);
  DenseMatrix result(size, size);
  for (Index first = 0; first < size; first += kMaxBlock) {
    const Index entries = std::min(kMaxBlock, size - first) * size;
    matrix.multiply(identity.entries().subspan(first * size, entries),
                    result.entries().subspan(first * size, entries));
  }
  return result;
}

Index block_size(Index size, Index vectors_each, Index memory) {
  return std::clamp<Index>(memory / (size * vectors_each * Index{sizeof(double)}), 1, kMaxBlock);
}

Vector random_unit_vector(Index size, std::uint64_t seed, std::string_view purpose, Index number) {
  Vector result(size);
  fill_randomly(result, seed, purpose, number, [](Random& random, Span part) { random.fill_normal(part); });
  normalize(result);
  return result;
}

Vector products_with_random_unit_vector(Index size, Index count,
                                        const std::function<Vector(Index first, ConstSpan piece)>& products,
                                        std::uint64_t seed, std::string_view purpose, Index number) {
  // Each stream's products, then its own squared length.
  std::vector<Vector> parts(ceil_div(size, kEntriesPerStream));
  parallel_ranges(size, kEntriesPerStream, [&](Index begin, Index end) {
    Vector& part = parts[begin / kEntriesPerStream];
    Vector piece(end - begin);
    stream_from(begin, seed, purpose, number).fill_normal(piece);
    part = products(begin, piece);
    part.push_back(dot(piece, piece));
  });
  Vector sums(count + 1);
  for (const Vector& part : parts) add_scaled(sums, 1, part);
  scale(sums, 1 / std::sqrt(sums.back()));
  sums.pop_back();
  return sums;
}

void fill_signs(Span probe, std::uint64_t seed, std::string_view purpose, Index number) {
  fill_randomly(probe, seed, purpose, number, [](Random& random, Span part) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < part.size(); ++i, bits >>= 1) {
      if (i % 64 == 0) bits = random.bits();
      part[i] = 2 * static_cast<double>(static_cast<int>(bits & 1)) - 1;
    }
  });
}

void fix_sign(Span vector) {
  const auto by_size = [](double a, double b) { return std::abs(a) < std::abs(b); };
  if (*std::max_element(vector.begin(), vector.end(), by_size) > 0) return;
  // Subtracting leaves no -0 to be printed.
  for (double& entry : vector) entry = 0 - entry;
}

double normalize(Span vector) {
  const double length = norm(vector);
  if (std::isfinite(1 / length)) {
    scale(vector, 1 / length);
  } else if (length > 0) {
    for (double& entry : vector) entry /= length;
  }
  return length;
}

}  // namespace lossland
