#include "analysis/spectra/trace.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "analysis/solvers/basis.hpp"
#include "analysis/spectra/operators.hpp"

namespace lossland {
namespace {

// Fewer probes than this give too rough an error, so they are served before the sketch.
constexpr Index kLeastProbes = 10;

using Fill = std::function<void(Index first, Span vectors)>;

// Multiplies `count` vectors in blocks. `fill` writes a block; `use` gets each vector and its product.
void for_products(const SymmetricOperator& matrix, Index count, Index block, const Fill& fill,
                  const std::function<void(ConstSpan, Span)>& use) {
  const Index size = matrix.size();
  Vector vectors, products;
  for (Index first = 0; first < count; first += block) {
    vectors.resize(std::min(block, count - first) * size);
    products.resize(vectors.size());
    fill(first, vectors);
    matrix.multiply(vectors, products);
    for (Index at = 0; at < std::ssize(vectors); at += size)
      use(Span(vectors).subspan(at, size), Span(products).subspan(at, size));
  }
}

// Rows of the identity of this size, from `first`.
void fill_axes(Span rows, Index size, Index first) {
  std::ranges::fill(rows, 0);
  for (Index i = 0; i * size < std::ssize(rows); ++i) rows[i * size + first + i] = 1;
}

void project_out_all(Span vectors, const Basis<double>& basis) {
  basis.add_combinations(vectors, -1, basis.coordinates(vectors));
}

// Gram-Schmidt, twice if the first removes much. A vector that the basis spans already is left out.
void extend_basis(Basis<double>& basis, Span vector) {
  normalize(vector);
  project_out_all(vector, basis);
  if (norm(vector) < 0.7) project_out_all(vector, basis);
  if (const double length = norm(vector); length > 1e-10) basis.append(vector, length);
}

}  // namespace

Trace estimate_trace(const SymmetricOperator& matrix, const TraceOptions& options, Runner& runner) {
  const Index size = matrix.size(), block = block_size(size, 2, options.memory / 4);
  Counted counted(matrix, "trace", runner);
  counted.expect(static_cast<double>(std::min(size, options.products)));
  const auto quadratic_forms = [&](Index count, const Fill& fill) {
    Vector forms;
    for_products(counted, count, block, fill,
                 [&](ConstSpan z, ConstSpan az) { forms.push_back(dot(z, az)); });
    return forms;
  };
  if (size <= options.products) {
    return {exact_trace(quadratic_forms(size, [&](Index first, Span axes) { fill_axes(axes, size, first); })),
            size};
  }

  const Index fitting = options.memory / (size * Index{sizeof(double)}) - 2 * block - 1;
  const Index rank =
      std::max<Index>(0, std::min({options.products / 3, (options.products - kLeastProbes) / 2, fitting}));
  const auto fill_probes = [&](Span probes, std::string_view purpose, Index first) {
    for (Index i = 0; i * size < std::ssize(probes); ++i)
      fill_signs(probes.subspan(i * size, size), options.seed, purpose, first + i);
  };
  Basis<double> basis(size);
  for_products(
      counted, rank, block, [&](Index first, Span probes) { fill_probes(probes, "trace sketch", first); },
      [&](ConstSpan /*probe*/, Span image) { extend_basis(basis, image); });
  const Vector inside = quadratic_forms(basis.size(), [&](Index first, Span units) {
    Vector choices(std::ssize(units) / size * basis.size());
    fill_axes(choices, basis.size(), first);
    std::ranges::fill(units, 0);
    basis.add_combinations(units, 1, choices);
  });
  Vector draws = quadratic_forms(options.products - counted.products(), [&](Index first, Span probes) {
    fill_probes(probes, "trace", first);
    project_out_all(probes, basis);
  });
  const double known = std::accumulate(inside.begin(), inside.end(), 0.0);
  for (double& draw : draws) draw += known;
  return {estimate_mean(draws), counted.products()};
}

Estimate exact_trace(ConstSpan eigenvalues) {
  return exactly(std::accumulate(eigenvalues.begin(), eigenvalues.end(), 0.0));
}

}  // namespace lossland
