#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/core/parallel.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;

namespace {

constexpr auto kDouble = Precision::float64;
constexpr auto kFloat = Precision::float32;
// Below, at and above the lengths at which a backend is likely to divide its work.
const Indices kSizes = {1, 15, 17, 2049, 16'384, 40'001};

double rounded(double value, Precision precision) {
  return precision == kFloat ? static_cast<float>(value) : value;
}

// A vector in the middle of a longer one, and its entries on the host.
struct Operand {
  Operand(const Backend& backend, Index size, Precision precision, std::uint64_t seed) : entries(size) {
    Random(seed, "operand").fill_normal(entries);
    for (double& entry : entries) entry = rounded(entry, precision);
    Vector whole = Space{&backend, size + 5, precision}.zeros();
    backend.write(whole.edit().part(3, size), ConstSpan(entries));
    vector = whole.part(3, size);
  }

  Doubles entries;
  Vector vector;
};

Precision either(Random& random) { return random.sign() > 0 ? kDouble : kFloat; }

}  // namespace

TEST_CASE("numbers of every type are written, uploaded and downloaded unchanged") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(kFloat, kDouble);
  CAPTURE(backend.name(), precision);
  for (const Array& values :
       {Array({2, 2}, std::vector<std::uint8_t>{0, 1, 128, 255}), Array({4}, Indices{-7, 0, 16'777'217, 3}),
        Array({4}, std::vector<float>{0.1F, -1e38F, INFINITY, 1e-37F}),
        Array({4}, Doubles{0.1, 1e-300, -3, 1e30})}) {
    Doubles expected = values.to_doubles();
    for (double& entry : expected) entry = rounded(entry, precision);
    const Vector vector = backend.upload(values, precision);
    CHECK((&vector.backend() == &backend && vector.precision() == precision));
    CHECK(vector.download().shape() == Shape{4});
    CHECK(vector.download().dtype() == (precision == kFloat ? Dtype::float32 : Dtype::float64));
    CHECK(vector.to_doubles() == expected);

    Vector longer = vector.space().resized(7).upload(Doubles(7, 9));
    backend.write(longer.edit().part(2, 4), values.numbers());
    CHECK(longer.to_doubles() == Doubles{9, 9, expected[0], expected[1], expected[2], expected[3], 9});
  }
  CHECK(Space{&backend, 0, precision}.zeros().to_doubles().empty());
}

TEST_CASE("a vector moves between any two backends and precisions") {
  const Backend& from = *GENERATE(from_range(all_backends()));
  const Backend& to = *GENERATE(from_range(all_backends()));
  const Operand x(from, 33, kFloat, 0);
  for (const Precision precision : {kFloat, kDouble}) {
    const Vector there = Space{&to, 33, precision}.adopt(x.vector);
    CHECK((&there.backend() == &to && there.precision() == precision));
    CHECK(there.to_doubles() == x.entries);
  }
  if (&from != &to) CHECK_THROWS_AS(dot(x.vector, Operand(to, 33, kFloat, 0).vector), std::logic_error);
}

TEST_CASE("combinations are computed in double, for mixed precisions and outputs that are also terms") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  for (std::uint64_t seed = 0; seed < 36; ++seed) {
    Random random(seed, "combination");
    const Index size = kSizes[seed % kSizes.size()], count = random.below(11), rows = 1 + random.below(3);
    CAPTURE(backend.name(), seed, size, count, rows);
    // The outputs are the last `rows` operands, and the terms are the first `count`.
    const Index all = std::max(rows, count + random.below(rows + 1));
    std::vector<Operand> operands;
    std::vector<View> views;
    for (Index i = 0; i < all; ++i)
      views.push_back(operands.emplace_back(backend, size, either(random), seed * 16 + i).vector.edit());
    Doubles factors(rows * count);
    for (double& factor : factors) factor = random.below(4) == 0 ? 0 : random.normal();

    backend.combine(std::span(views).last(rows), factors, std::span(views).first(count));
    for (Index row = 0; row < rows; ++row) {
      Doubles expected(size);
      for (Index j = 0; j < count; ++j) add_scaled(expected, factors[row * count + j], operands[j].entries);
      const Vector& out = operands[all - rows + row].vector;
      const Doubles found = out.to_doubles();
      // One rounding to the output's precision, and those of sums in double.
      Index wrong = 0;
      for (Index i = 0; i < size; ++i)
        wrong += !(std::abs(found[i] - expected[i]) <=
                   epsilon_of(out.precision()) / 2 * std::abs(expected[i]) + 2e-14);
      CHECK(wrong == 0);
    }
    for (Index i = 0; i < all - rows; ++i) CHECK((operands[i].vector.to_doubles() == operands[i].entries));
  }
}

TEST_CASE("a term whose factor is zero is not read") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Operand x(backend, 37, GENERATE(kFloat, kDouble), 0);
  Vector spoilt = x.vector.space().upload(Doubles(37, NAN));
  CHECK(combination(Doubles{0, 1}, std::vector{spoilt, x.vector}).to_doubles() == x.entries);
  CHECK(std::isnan(combination(Doubles{1e-30, 1}, std::vector{spoilt, x.vector}).download()[36]));
  add_scaled(spoilt, 1, x.vector, 0);
  CHECK(spoilt.to_doubles() == x.entries);
}

TEST_CASE("inner products are summed in double") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(kFloat, kDouble);
  for (const Index size : kSizes) {
    CAPTURE(backend.name(), size);
    const Operand x(backend, size, precision, 0), y(backend, size, kFloat, 1), z(backend, size, kDouble, 2);
    const Doubles expected = {dot(x.entries, y.entries), dot(x.entries, x.entries),
                              dot(x.entries, z.entries)};
    CHECK(largest_difference(dots(x.vector, std::vector{y.vector, x.vector, z.vector}), expected) <=
          1e-14 * static_cast<double>(size));
    // Neighbours of one precision are taken several at a time.
    std::vector<Vector> many;
    Doubles products;
    for (std::uint64_t i = 0; i < 12; ++i) {
      const Operand other(backend, size, i < 7 || i > 8 ? kFloat : kDouble, i);
      many.push_back(other.vector);
      products.push_back(dot(x.entries, other.entries));
    }
    CHECK(largest_difference(dots(x.vector, many), products) <= 1e-14 * static_cast<double>(size));
  }
  CHECK_THROWS_AS(dot(uploaded(backend, Doubles(2)), uploaded(backend, Doubles(3))), std::invalid_argument);
}

TEST_CASE("the largest entry is the first of the greatest magnitude") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(kFloat, kDouble);
  for (const Index size : kSizes) {
    for (const double peak : {8.0, -8.0}) {
      Doubles entries = Operand(backend, size, precision, 0).entries;
      entries.back() = -peak;
      entries[size / 3] = peak;
      CHECK(backend.largest(Space{&backend, size, precision}.upload(entries).view()) == peak);
    }
  }
}

TEST_CASE("lengths are right at any scale") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const auto [precision, unit] = GENERATE(table<Precision, double>({{kDouble, 0x1p-1060},
                                                                    {kDouble, 0x1p-600},
                                                                    {kDouble, 1},
                                                                    {kDouble, 0x1p600},
                                                                    {kDouble, 0x1p1020},
                                                                    {kFloat, 0x1p-120},
                                                                    {kFloat, 0x1p120}}));
  CAPTURE(backend.name(), unit);
  const Space space{&backend, 3, precision};
  Vector x = space.upload(Doubles{3 * unit, 0, -4 * unit});
  CHECK(all_finite(x));
  CHECK(normalize(x) == 5 * unit);
  CHECK(largest_difference(x.to_doubles(), Doubles{0.6, 0, -0.8}) <= epsilon_of(precision));

  Vector zero = space.zeros();
  CHECK(normalize(zero) == 0);
  CHECK(zero.to_doubles() == Doubles(3));
  const Vector infinite = space.upload(Doubles{unit, -HUGE_VAL, 0}),
               undefined = space.upload(Doubles{unit, HUGE_VAL, NAN});
  CHECK((norm(infinite) == HUGE_VAL && std::isnan(norm(undefined))));
  CHECK((!all_finite(infinite) && !all_finite(undefined)));
}

TEST_CASE("random vectors hold the numbers of Random, wherever they start") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(kFloat, kDouble);
  const Distribution distribution = GENERATE(Distribution::normal, Distribution::signs);
  for (const auto& [offset, size] : {std::pair<Index, Index>{0, 1}, {3, 65}, {0, 16'385}, {77, 40'001}}) {
    CAPTURE(backend.name(), offset, size);
    Random random(5, "stream", 2);
    Doubles expected(offset + size + 1);
    Random(5, "stream", 2).fill_normal(Span(expected).subspan(offset, size));
    std::uint64_t bits = 0;
    for (Index i = 0; i < size; ++i, bits >>= 1) {
      // Each call of bits() gives 64 signs, from its lowest bit up.
      if (distribution == Distribution::signs && i % 64 == 0) bits = random.bits();
      expected[offset + i] = distribution == Distribution::signs ? (bits % 2 == 1 ? 1 : -1)
                                                                 : rounded(expected[offset + i], precision);
    }
    Vector vector = Space{&backend, offset + size + 1, precision}.zeros();
    backend.fill_random(vector.edit().part(offset, size), {5, "stream", 2}, distribution);
    // A device has its own log, sin and cos, which OpenCL allows 3, 4 and 4 units in the last place of a
    // double.
    const bool rounds_itself =
        backend.own_memory() && distribution == Distribution::normal && precision == kDouble;
    const Doubles found = vector.to_doubles();
    Index wrong = 0;
    for (std::size_t i = 0; i < found.size(); ++i)
      wrong +=
          !(std::abs(found[i] - expected[i]) <= (rounds_itself ? 8 * 0x1p-52 * std::abs(expected[i]) : 0));
    CHECK(wrong == 0);
  }
}

TEST_CASE("a change to a vector reaches none of its copies, parts, downloads or sources") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Array source({4}, Doubles{1, 2, 3, 4});
  Vector x = backend.upload(source, kDouble);
  scale(x, 2);
  CHECK(source.to_doubles() == Doubles{1, 2, 3, 4});

  const Storage* const own = x.view().storage;
  scale(x, 0.5);
  CHECK(x.edit().storage == own);

  const Array downloaded = x.download();
  scale(x, 3);
  CHECK(downloaded.to_doubles() == Doubles{1, 2, 3, 4});

  const Vector copy = x;
  Vector part = x.part(1, 3).part(1, 2);
  CHECK((copy.view().storage == x.view().storage && part.view().storage == x.view().storage));
  backend.write(part.edit().part(0, 1), ConstSpan(Doubles{-1}));
  add_scaled(x, 1, x);
  CHECK(part.to_doubles() == Doubles{-1, 12});
  CHECK(x.to_doubles() == Doubles{6, 12, 18, 24});
  CHECK(copy.to_doubles() == Doubles{3, 6, 9, 12});
  CHECK(joined(x.space(), std::vector{part, copy.part(0, 2).in(kFloat)}).to_doubles() ==
        Doubles{-1, 12, 3, 6});
  CHECK_THROWS_AS(x.part(2, 3), std::invalid_argument);
}

TEST_CASE("a new vector has the widest precision of its operands, and a changed one keeps its own") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  Vector narrow = Space{&backend, 1, kFloat}.upload(Doubles{1});
  const Vector wide = uploaded(backend, Doubles{0x1p-40});
  CHECK(moved(narrow, 1, wide).to_doubles() == Doubles{1 + 0x1p-40});
  CHECK(scaled(2, narrow).precision() == kFloat);
  add_scaled(narrow, 1, wide);
  CHECK((narrow.precision() == kFloat && narrow.to_doubles() == Doubles{1}));
}

TEST_CASE("vector operations do not depend on the number of threads") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const auto results = [&](int threads) {
    Doubles all;
    with_threads(threads, [&] {
      const Space space{&backend, 150'001};
      const std::vector terms = {space.random({1, "x"}), space.in(kFloat).random({2, "x"})};
      const Vector sum = combination(Doubles{0.3, -1.7}, terms);
      all = dots(sum, terms);
      std::ranges::copy(sum.to_doubles(), std::back_inserter(all));
    });
    return all;
  };
  const Doubles expected = results(1);
  for (const int threads : {2, 5}) CHECK(largest_difference(results(threads), expected) == 0);
}
