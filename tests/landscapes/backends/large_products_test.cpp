#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/backends/cpu/plans/contraction_plan.hpp"
#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/objective/dataset.hpp"
#include "tests/landscapes/backends/experiment.hpp"
#include "tests/support/vectors.hpp"

using namespace lossland;
using namespace lossland::graph;
using testing::Experiment;

namespace {

constexpr Index kRows = 136, kColumns = 144, kDepth = 250;

// An entry of a or b from a normal number, its row or column, and its term.
using Entry = std::function<double(double normal, Index lane, Index term)>;

// Between 2^-octaves and 2^octaves, in no order.
double scattered(Index i, double octaves) {
  return std::exp2(octaves * std::sin(1.7 * static_cast<double>(i)));
}

Doubles matrix_of(const Entry& entry, Index lanes, std::uint64_t seed) {
  Doubles values(lanes * kDepth);
  Random(seed, "factor").fill_normal(values);
  for (Index i = 0; i < lanes * kDepth; ++i)
    values[i] = static_cast<float>(entry(values[i], i / kDepth, i % kDepth));
  return values;
}

Doubles product_of(const Doubles& a, const Doubles& b, Precision precision, bool exact) {
  Graph graph;
  const Tensor left = graph.shared_input({kRows, kDepth}), right = graph.shared_input({kColumns, kDepth});
  const std::vector<NodeId> outputs = {einsum("ik,jk->ij", left, right).id};
  const Signature signature{{}, {left.id, right.id}, {}, outputs, exact ? outputs : std::vector<NodeId>()};
  const std::vector inputs = testing::host_vectors({a, b});
  Vector result = host_backend().allocate(kRows * kColumns, Precision::float64);
  host_backend().compile(graph, signature, precision)->start({})->run({views_of(inputs), {result.edit()}});
  return result.to_doubles();
}

// The squared errors of each row, then of each column. Each entry counts in units of the length of its terms,
// so that small entries weigh as much as large ones.
Doubles errors_by_line(Doubles a, Doubles b, const Doubles& actual, const Doubles& expected) {
  for (Doubles* factor : {&a, &b}) {
    for (double& entry : *factor) entry *= entry;
  }
  const Doubles squared_lengths = product_of(a, b, Precision::float64, true);
  Doubles errors(kRows + kColumns);
  for (Index i = 0; i < kRows * kColumns; ++i) {
    const double error = actual[i] - expected[i],
                 square = error == 0 ? 0 : error * error / squared_lengths[i];
    errors[i / kColumns] += square;
    errors[kRows + i % kColumns] += square;
  }
  return errors;
}

double plain(double x, Index /*lane*/, Index /*term*/) { return x; }

}  // namespace

TEST_CASE("Winograd's inner product errs at most four times as much as the plain one, however badly scaled") {
  struct Case {
    std::string name;
    Entry a, b;
    bool is_paired;
  };
  const auto by_lane = [](double x, Index lane, Index) { return x * scattered(lane, 20); };
  const auto rectified = [](double x, Index, Index) { return std::max(x, 0.0); };
  const auto like_one_row = [](double x, Index, Index term) { return scattered(term, 1) + 0.05 * x; };
  const auto by_term = [](double octaves) -> Entry {
    return [=](double x, Index, Index term) { return x * scattered(term, octaves); };
  };
  const auto one_term = [](double factor) -> Entry {
    return [=](double x, Index, Index term) { return term == 7 ? x * factor : x; };
  };
  const auto times = [](double factor) -> Entry {
    return [=](double x, Index, Index) { return x * factor; };
  };
  const std::vector<Case> cases = {
      {"alike", plain, plain, true},
      {"small weights", times(1e-6), times(300), true},
      {"rows and columns of all sizes", by_lane, by_lane, true},
      {"rectified inputs", plain, rectified, true},
      {"inputs far from 0", plain, [](double x, Index, Index) { return 100 + x; }, false},
      {"rows that are nearly the same", like_one_row, plain, true},
      {"such rows, and columns that cancel them", like_one_row,
       [](double x, Index, Index term) { return (term % 2 == 0 ? 1 : -1) / scattered(term, 1) + 0.01 * x; },
       false},
      {"such rows, on one huge feature", like_one_row, one_term(1e4), false},
      {"eight rows that ignore a feature which some columns are made of",
       [](double x, Index row, Index term) { return term != 7          ? x
                                                    : row / 8 % 2 == 1 ? 0
                                                                       : 2; },
       [](double x, Index column, Index term) { return term == 7 && column % 4 == 0 ? 1e4 : x; }, false},
      {"such rows, before some whose squares underflow",
       [](double x, Index row, Index term) {
         return row == 20 ? 1e-25 * x : term != 7 ? x : row < 16 ? 0 : 2;
       },
       [](double x, Index column, Index term) { return term == 7 && column % 4 == 0 ? 1e4 : x; }, false},
      {"both positive", rectified, rectified, true},
      {"dead units", [](double x, Index row, Index) { return row % 5 == 0 ? 0 : x; },
       [](double x, Index column, Index) { return column % 3 == 0 ? 0 : x; }, true},
      {"features of all sizes", plain, by_term(10), false},
      {"weights that make up for them", by_term(-10), by_term(10), false},
      {"the same, mildly", by_term(-1.5), by_term(1.5), false},
      {"one huge feature", plain, one_term(1e5), false},
      {"a tiny weight on it", one_term(1e-5), one_term(1e5), false},
      {"a huge pair", plain, [](double x, Index, Index term) { return term / 2 == 3 ? 1e4 * x : x; }, false},
      {"blocks", [](double x, Index row, Index term) { return row % 2 == term / 50 % 2 ? x : 0; },
       [](double x, Index, Index term) { return term / 50 % 2 == 0 ? 1e4 * x : x; }, false},
      {"a tangent in one weight of each row",
       [](double x, Index row, Index term) { return row == term ? x : 0; }, by_term(10), false},
      {"squares that underflow and overflow", times(1e-25), times(1e25), false}};
  for (const Case& one : cases) {
    INFO(one.name);
    const Doubles a = matrix_of(one.a, kRows, 0), b = matrix_of(one.b, kColumns, 1);
    const Doubles expected = product_of(a, b, Precision::float64, true);
    for (const Index i : {Index{1}, kRows - 1}) {
      const double entry =
          dot(ConstSpan(a).subspan(i * kDepth, kDepth), ConstSpan(b).subspan(i * kDepth, kDepth));
      REQUIRE(expected[i * kColumns + i] == Approx(entry).epsilon(1e-10));
    }
    const Doubles fast = product_of(a, b, Precision::float32, false),
                  exact = product_of(a, b, Precision::float32, true);
    if (one.is_paired) CHECK((fast != exact) == cpu::simd_for(Precision::float32).pairs);
    const Doubles errors = errors_by_line(a, b, fast, expected),
                  bounds = errors_by_line(a, b, exact, expected);
    double worst = 0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      REQUIRE(std::isfinite(errors[i]));
      if (errors[i] > 0) worst = std::max(worst, std::sqrt(errors[i] / bounds[i]));
    }
    CHECK(worst <= 4);
  }
}

TEST_CASE("Winograd's inner product keeps exact zeros, and infinities where they belong") {
  const auto on_side = [](Index period) -> Entry {
    return [=](double x, Index lane, Index term) {
      return lane % period != 0 || term % 2 == period % 2 ? x : 0;
    };
  };
  Doubles a = matrix_of(on_side(4), kRows, 0), b = matrix_of(on_side(5), kColumns, 1);
  a[21 * kDepth + 3] = HUGE_VAL;
  b[41 * kDepth + 9] = std::nan("");
  const Doubles fast = product_of(a, b, Precision::float32, false),
                exact = product_of(a, b, Precision::float32, true);
  REQUIRE(exact[4 * kColumns + 5] == 0);
  Index differing = 0;
  for (std::size_t i = 0; i < fast.size(); ++i)
    differing += std::fpclassify(fast[i]) != std::fpclassify(exact[i]);
  CHECK(differing == 0);
}

TEST_CASE("large products of either layout, with ragged edges and epilogues") {
  for (const Index samples : {1, 4, 3, 48}) {
    Experiment e(samples, samples);
    const Index tokens = samples == 48 ? 1 : 52 / samples, in = samples == 4 ? 259 : 101, out = 45;
    const Tensor x = e.activations({tokens, in}), skip = e.activations({tokens, out});
    const Tensor y = samples % 2 == 0 ? einsum("tk,nk->tn", x, e.weights({out, in}, -0.1, 0.1))
                                      : einsum("tk,kn->tn", x, e.weights({in, out}, -0.1, 0.1));
    e.check(relu(y + e.weights({out}) + skip));
  }
}

TEST_CASE(
    "a large model's results go to the caller's vectors, whatever they are and on any number of threads") {
  constexpr Index kSide = 2100, kSamples = 3;
  Graph graph;
  const Tensor w = graph.shared_input({kSide, kSide}), x = graph.sample_input({kSide});
  const Tensor y = einsum("k,nk->n", x, w * 0.5);
  // The gradient of |y|^2 / 2 is the sum of y x' / 2.
  const Tensor slope = gradient(batch_sum(sum_all(y * y)) * 0.5, {w})[0];
  const Tensor outer = batch_sum(einsum("n,k->nk", y, x));
  const ProgramPtr program = host_backend().compile(
      graph, {{}, {w.id}, {x.id}, {slope.id, outer.id, y.id}, {}, true}, Precision::float32);

  const Space space{&host_backend(), kSide * kSide, Precision::float32};
  const Vector weights = space.random({0, "weights"}),
               data = space.resized(kSamples * kSide).random({0, "data"});
  const Doubles inputs = data.to_doubles();
  const auto session = program->start({}, {{column_in_memory({{kSamples, kSide}, inputs})}, {0, 1, 2}});
  Vector first = space.random({1, "junk"}), second = space.random({2, "junk"}), ys = data.space().allocate();
  with_threads(1, [&] { session->run({{weights.view()}, {first.edit(), second.edit(), ys.edit()}}); });
  const Doubles outputs = ys.to_doubles();
  for (const Index row : {Index{0}, Index{1234}, kSide - 1}) {
    const Doubles line = weights.part(row * kSide, kSide).to_doubles();
    Doubles expected(kSide);
    for (Index sample = 0; sample < kSamples; ++sample) {
      const ConstSpan input = ConstSpan(inputs).subspan(sample * kSide, kSide);
      CHECK(outputs[sample * kSide + row] == Approx(dot(line, input) / 2).margin(1e-4));
      add_scaled(expected, dot(line, input) / 4, input);
    }
    CHECK(norm(moved(first.part(row * kSide, kSide).to_doubles(), -1, expected)) < 1e-5 * norm(expected));
  }
  CHECK(norm(moved(second, -2, first)) == 0);

  // One output is the input too, and the other has the wrong precision.
  Vector both = scaled(1, weights), wide = space.in(Precision::float64).allocate();
  const View shared = both.edit();
  with_threads(3, [&] { session->run({{shared}, {wide.edit(), shared, ys.edit()}}); });
  CHECK(norm(moved(wide, -1, first)) == 0);
  CHECK(norm(moved(both, -1, second)) == 0);
}

TEST_CASE("an output overwrites an input only once nothing needs that input") {
  const Space space{&host_backend(), 20000, Precision::float64};
  const Entrywise formula(space, 3, 0, [](const auto& x, const auto& /*scalars*/) {
    return Tensors{x[0] + x[1], x[0] * x[1], x[2], x[2] - 1.0};
  });
  std::vector<Vector> vectors;
  std::vector<Doubles> before;
  std::vector<View> views;
  for (std::uint64_t i = 0; i < 4; ++i) {
    before.push_back(vectors.emplace_back(space.random({i, "entries"})).to_doubles());
    views.push_back(vectors.back().edit());
  }
  formula.run(std::span(views).first(3), {}, std::vector{views[0], views[1], views[3], views[2]});
  for (const Index i : {0, 16383, 19999}) {
    CHECK(vectors[0].to_doubles()[i] == before[0][i] + before[1][i]);
    CHECK(vectors[1].to_doubles()[i] == before[0][i] * before[1][i]);
    CHECK(vectors[2].to_doubles()[i] == before[2][i] - 1);
    CHECK(vectors[3].to_doubles()[i] == before[2][i]);
  }
}
