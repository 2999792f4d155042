#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/networks/objective/dataset.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/matrices.hpp"

using namespace lossland;
using namespace lossland::testing;
using graph::Tensor;
using graph::Tensors;

TEST_CASE("an entrywise formula works in place, also on a ragged last piece and on any number of threads") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(Precision::float32, Precision::float64);
  const Index piece = backend.entrywise_piece();
  for (const Index size : {Index{1}, piece - 1, piece, 2 * piece + 3}) {
    CAPTURE(backend.name(), precision, size);
    const Space space{&backend, size, precision};
    const Vector x = space.random({1, "x"}), y = space.in(Precision::float32).random({2, "y"});
    // Each output replaces an input that the other one needs.
    const Entrywise formula(space, 2, 2, [](const Tensors& v, const Tensors& s) {
      return Tensors{s[0] * v[0] - v[1], tanh(v[0] * v[1]) + s[1]};
    });
    const auto results = [&](int threads) {
      Vector first = x, second = y;
      const std::vector both = {first.edit(), second.edit()};
      with_threads(threads, [&] { formula.run(both, Doubles{0.5, -2}, both); });
      return std::pair(first.to_doubles(), second.to_doubles());
    };
    Doubles first = x.to_doubles(), second = y.to_doubles();
    for (Index i = 0; i < size; ++i)
      std::tie(first[i], second[i]) =
          std::pair(0.5 * first[i] - second[i], std::tanh(first[i] * second[i]) - 2);
    const auto found = results(1);
    CHECK(largest_difference(found.first, first) <= 4 * epsilon_of(precision));
    CHECK(largest_difference(found.second, second) <= 4 * epsilon_of(Precision::float32));
    CHECK((results(3) == found));
  }
}

TEST_CASE("an entrywise formula needs no scalars, and may return its inputs") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  Vector x = uploaded(backend, Doubles{1, 2, 3}), y = uploaded(backend, Doubles{4, 5, 6});
  CHECK(entrywise_product(x.space())({x, y}).to_doubles() == Doubles{4, 10, 18});
  const std::vector both = {x.edit(), y.edit()};
  Entrywise(x.space(), 2, 0, [](const Tensors& v, const Tensors&) {
    return Tensors{v[1], v[0]};
  }).run(both, {}, both);
  CHECK(x.to_doubles() == Doubles{4, 5, 6});
  CHECK(y.to_doubles() == Doubles{1, 2, 3});
}

TEST_CASE("a session reads the chosen rows of columns of any type, whether or not they are bound") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const Precision precision = GENERATE(Precision::float32, Precision::float64);
  const bool is_bound = GENERATE(true, false);
  graph::Graph graph;
  const Tensor x = graph.sample_input({2}), w = graph.shared_input({2}), shift = graph.shared_input({1});
  const Tensor y = sum_all(x * w + shift);
  const ProgramPtr program =
      backend.compile(graph, {{w.id}, {shift.id}, {x.id}, {y.id, batch_sum(y).id}}, precision);
  const Array pixels({4, 2}, std::vector<std::uint8_t>{0, 1, 2, 3, 4, 5, 6, 255});
  for (const Array& data :
       {pixels, pixels.as(Dtype::int64), pixels.as(Dtype::float32), pixels.as(Dtype::float64)}) {
    CAPTURE(backend.name(), data.dtype());
    const ColumnPtr column = is_bound ? backend.bind(column_in_memory(data)) : column_in_memory(data);
    CHECK((column->samples() == 4 && column->sample_shape() == Shape{2}));
    Vector weights = uploaded(backend, Doubles{10, 1});
    const auto session = program->start({weights}, {{column}, {3, 0, 3}});
    // The session keeps the numbers that it was started with.
    scale(weights, -1);

    const Vector shifts = uploaded(backend, Doubles{0, 0.5});
    Vector results = Space{&backend, 8, Precision::float32}.allocate();
    const View out = results.edit();
    session->run(std::vector<Call>{{{shifts.view().part(0, 1)}, {out.part(0, 3), out.part(3, 1)}},
                                   {{shifts.view().part(1, 1)}, {out.part(4, 3), out.part(7, 1)}}});
    CHECK(results.to_doubles() == Doubles{315, 1, 315, 631, 316, 2, 316, 634});
  }
}

TEST_CASE("a projection is the CPU's matrix, with its transpose as the adjoint") {
  const Backend& backend = *GENERATE(from_range(all_backends()));
  const ProjectionKind kind =
      GENERATE(ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse);
  const Precision precision = GENERATE(Precision::float32, Precision::float64);
  constexpr Index kRows = 1301, kColumns = 9;
  CAPTURE(backend.name(), kind, precision);
  const ProjectionOptions options{kind, kRows, kColumns, 4};
  DenseMatrix columns(kColumns, kRows);
  const auto reference = host_backend().projection(options);
  for (Index j = 0; j < kColumns; ++j) {
    const Vector column = reference->lift(DenseMatrix::identity(kColumns).row(j), {}, Precision::float64);
    std::ranges::copy(column.to_doubles(), columns.row(j).begin());
  }

  const auto projection = backend.projection(options);
  const DenseMatrix z = gaussian_matrix(1, kColumns, 1), step = z * columns;
  const double tolerance = 64 * epsilon_of(precision);
  CHECK(largest_difference(projection->lift(z.entries(), {}, precision).to_doubles(), step.entries()) <
        tolerance);
  for (const Precision of_origin : {Precision::float32, Precision::float64}) {
    const Vector origin = Space{&backend, kRows, of_origin}.random({2, "origin"});
    const Vector point = projection->lift(z.entries(), origin, precision);
    CHECK(&point.backend() == &backend);
    CHECK(largest_difference(point.to_doubles(), moved(origin.to_doubles(), 1, step.entries())) < tolerance);
  }
  const Vector g = Space{&backend, kRows, precision}.random({3, "gradient"});
  const DenseMatrix expected = columns * DenseMatrix(kRows, 1, g.to_doubles());
  CHECK(largest_difference(projection->adjoint(g), expected.entries()) < tolerance);
}
