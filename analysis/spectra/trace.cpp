#include "analysis/spectra/trace.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "analysis/solvers/operators.hpp"

namespace lossland {
namespace {

// Fewer probes than this give too rough an error, so they are served before the sketch.
constexpr Index kLeastProbes = 10;

// Multiplies vector(0), ..., vector(count - 1) in blocks. `use` gets each vector and its product.
void for_products(const SymmetricOperator& matrix, Index count, Index block,
                  const std::function<Vector(Index)>& vector,
                  const std::function<void(const Vector&, Vector)>& use) {
  for (Index first = 0; first < count; first += block) {
    std::vector<Vector> vectors;
    for (Index i = first; i < std::min(count, first + block); ++i) vectors.push_back(vector(i));
    for (auto next = vectors.begin(); Vector & product : matrix.multiply(vectors))
      use(*next++, std::move(product));
  }
}

// Gram-Schmidt, twice if the first removes much. A vector that the basis spans already is left out.
void extend_basis(std::vector<Vector>& basis, Vector vector) {
  normalize(vector);
  project_out(vector, basis);
  if (norm(vector) < 0.7) project_out(vector, basis);
  if (normalize(vector) > (vector.precision() == Precision::float32 ? 1e-5 : 1e-10))
    basis.push_back(std::move(vector));
}

}  // namespace

Trace estimate_trace(const SymmetricOperator& matrix, const TraceOptions& options, Runner& runner) {
  const Space space = matrix.space();
  const auto memory = static_cast<double>(options.memory);
  const Index size = space.size, block = block_size(space, 2, memory / 4);
  Counted counted(matrix, "trace", runner);
  counted.expect(static_cast<double>(std::min(size, options.products)));
  const auto quadratic_forms = [&](Index count, const std::function<Vector(Index)>& vector) {
    Doubles forms;
    for_products(counted, count, block, vector,
                 [&](const Vector& z, const Vector& az) { forms.push_back(dot(z, az)); });
    return forms;
  };
  if (size <= options.products)
    return {exact_trace(quadratic_forms(size, [&](Index i) { return axis_vector(space, i); })), size};

  const Index fitting = static_cast<Index>(memory / space.bytes()) - 2 * block - 1;
  const Index rank =
      std::max<Index>(0, std::min({options.products / 3, (options.products - kLeastProbes) / 2, fitting}));
  std::vector<Vector> basis;
  for_products(
      counted, rank, block,
      [&](std::uint64_t i) {
        return random_signs(space, {options.seed, "trace sketch", i});
      },
      [&](const Vector& /*probe*/, Vector image) { extend_basis(basis, std::move(image)); });
  const Doubles inside = quadratic_forms(std::ssize(basis), [&](Index i) { return basis[i]; });
  Doubles draws = quadratic_forms(options.products - counted.products(), [&](std::uint64_t i) {
    Vector probe = random_signs(space, {options.seed, "trace", i});
    project_out(probe, basis);
    return probe;
  });
  const double known = std::accumulate(inside.begin(), inside.end(), 0.0);
  for (double& draw : draws) draw += known;
  return {estimate_mean(draws), counted.products()};
}

Estimate exact_trace(ConstSpan eigenvalues) {
  return exactly(std::accumulate(eigenvalues.begin(), eigenvalues.end(), 0.0));
}

}  // namespace lossland
