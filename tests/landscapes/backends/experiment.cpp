#include "tests/landscapes/backends/experiment.hpp"

#include "landscapes/backends/cpu/kernels/targets.hpp"
// Keep the line above first.
#include <hwy/targets.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"
#include "landscapes/networks/objective/dataset.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/vectors.hpp"

namespace lossland::testing {
namespace {

using graph::Tensor;
using graph::Tensors;

Doubles joined(const std::vector<Doubles>& parts, std::size_t first, std::size_t count) {
  Doubles all;
  for (std::size_t i = first; i < first + count; ++i) all.insert(all.end(), parts[i].begin(), parts[i].end());
  return all;
}

void require_close(const Doubles& actual, const Doubles& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  REQUIRE(norm(moved(actual, -1, expected)) <= tolerance * (1 + norm(expected)));
}

}  // namespace

void for_each_backend(const std::function<void(const Backend&)>& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  };
  for (const Backend* backend : all_backends()) {
    const Restore restore;
    const bool is_cpu = backend == &host_backend();
    for (const auto target : is_cpu ? hwy::SupportedAndGeneratedTargets() : std::vector<std::int64_t>{0}) {
      hwy::SetSupportedTargetsForTest(target);
      INFO(backend->name());
      body(*backend);
    }
  }
}

// Values that float holds exactly, so that both precisions see the same input.
void Experiment::fill(Tensor input, double low, double high) {
  Doubles& values = values_[input.id];
  values.resize(input.size() * (input.per_sample() ? samples_ : 1));
  for (double& value : values) value = static_cast<float>(low + (high - low) * random.uniform());
}

Tensor Experiment::weights(const Shape& shape, double low, double high) {
  fill(directions_.emplace_back(graph.shared_input(shape)), -1, 1);
  fill(variables_.emplace_back(graph.shared_input(shape)), low, high);
  return variables_.back();
}

Tensor Experiment::data(const Shape& shape, double low, double high) {
  fill(columns_.emplace_back(graph.sample_input(shape)), low, high);
  return columns_.back();
}

Tensor Experiment::data_plus(Tensor shared) { return data(shared.shape()) + shared; }

std::vector<Doubles> Experiment::run(const Backend& backend, const Tensors& outputs, Precision precision,
                                     double step, Index memory) const {
  std::vector<Vector> fixed, varying, results;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Doubles& direction = values_.at(directions_[i].id);
    fixed.push_back(uploaded(backend, moved(values_.at(variables_[i].id), step, direction)));
    varying.push_back(uploaded(backend, direction));
  }
  for (const Tensor output : outputs)
    results.push_back(
        backend.allocate(output.size() * (output.per_sample() ? samples_ : 1), Precision::float64));
  Samples samples{.rows = index_range(samples_)};
  for (const Tensor column : columns_)
    samples.columns.push_back(
        backend.bind(column_in_memory({{samples_, column.size()}, values_.at(column.id)})));
  Signature signature{ids_of(variables_),    ids_of(directions_), ids_of(columns_), ids_of(outputs), {},
                      samples_ < kFewSamples};
  if (variables_vary) {
    std::swap(signature.fixed, signature.varying);
    std::swap(fixed, varying);
  }
  backend.compile(graph, signature, precision)
      ->start(fixed, samples, memory)
      ->run({views_of(varying), views_of(results)});
  std::vector<Doubles> values;
  for (const Vector& result : results) values.push_back(result.to_doubles());
  return values;
}

void Experiment::check(Tensor result) {
  result = expand_layers(graph, std::vector{result.id}, {}, graph).results[0];
  const Tensor bent = sum_all(apply(graph::Op::sin, {result * 0.5 + 0.3}));
  const Tensor scalar = bent.per_sample() ? batch_sum(bent) : bent;
  const std::size_t count = variables_.size();
  Tensors first_order = gradient(scalar, variables_);
  first_order.push_back(scalar);
  const Tensors product = hessian_product(scalar, variables_, directions_);

  constexpr double kStep = 1e-7;
  const auto ahead = run(host_backend(), first_order, Precision::float64, kStep),
             behind = run(host_backend(), first_order, Precision::float64, -kStep);
  Doubles bend = moved(joined(ahead, 0, count), -1, joined(behind, 0, count)), direction;
  scale(bend, 0.5 / kStep);
  for (const Tensor part : directions_)
    direction.insert(direction.end(), values_[part.id].begin(), values_[part.id].end());
  const double slope = (ahead[count][0] - behind[count][0]) / (2 * kStep);
  const Doubles expected = reference({result})[0];

  for_each_backend([&](const Backend& backend) {
    for (const Precision precision : {Precision::float64, Precision::float32}) {
      const bool wide = precision == Precision::float64;
      CAPTURE(wide, samples_);
      require_close(run(backend, {result}, precision)[0], expected, wide ? 1e-13 : 1e-5);
      const Doubles gradient = joined(run(backend, first_order, precision), 0, count);
      require_close(gradient, joined(ahead, 0, count), 1e-4);
      REQUIRE(std::abs(dot(gradient, direction) - slope) <=
              (wide ? 1e-5 : 1e-4) * (1 + norm(gradient) + std::abs(slope)));
      require_close(joined(run(backend, product, precision, 0, wide ? 1 << 20 : 0), 0, count), bend,
                    wide ? 1e-6 : 1e-4);
    }
  });
}

}  // namespace lossland::testing
