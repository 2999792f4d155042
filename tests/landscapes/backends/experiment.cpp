#include "tests/landscapes/backends/experiment.hpp"

#include "landscapes/backends/cpu/kernels/targets.hpp"
// Keep the line above first.
#include <hwy/targets.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"
#include "landscapes/networks/model/expansion.hpp"

namespace lossland::testing {
namespace {

using graph::Tensor;
using graph::Tensors;

Vector joined(const std::vector<Vector>& parts, std::size_t first, std::size_t count) {
  Vector all;
  for (std::size_t i = first; i < first + count; ++i) all.insert(all.end(), parts[i].begin(), parts[i].end());
  return all;
}

void require_close(const Vector& actual, const Vector& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  REQUIRE(norm(moved(actual, -1, expected)) <= tolerance * (1 + norm(expected)));
}

}  // namespace

void for_each_target(const std::function<void()>& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    INFO(hwy::TargetName(target));
    body();
  }
}

// Values that float holds exactly, so that both precisions see the same input.
void Experiment::fill(Tensor input, double low, double high) {
  Vector& values = values_[input.id];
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

std::vector<Vector> Experiment::run(const Tensors& outputs, Precision precision, double step,
                                    Index memory) const {
  std::vector<Array> fixed;
  cpu::Call call;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Vector& direction = values_.at(directions_[i].id);
    fixed.emplace_back(variables_[i].shape(), moved(values_.at(variables_[i].id), step, direction));
    call.inputs.emplace_back(ConstSpan(direction));
  }
  std::vector<Vector> results;
  for (const Tensor output : outputs)
    results.emplace_back(output.size() * (output.per_sample() ? samples_ : 1));
  call.outputs.assign(results.begin(), results.end());
  const auto read = [&](Index column, Index first, Index count) {
    const Index size = columns_[column].size();
    const auto start = values_.at(columns_[column].id).begin() + first * size;
    return Array({count, size}, Vector(start, start + count * size));
  };
  const cpu::Signature signature{ids_of(variables_), ids_of(directions_), ids_of(columns_), ids_of(outputs)};
  start_session(cpu::compile(graph, signature, precision), fixed, {samples_, read}, memory)->run(call);
  return results;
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
  const auto ahead = run(first_order, Precision::float64, kStep),
             behind = run(first_order, Precision::float64, -kStep);
  Vector bend = moved(joined(ahead, 0, count), -1, joined(behind, 0, count)), direction;
  scale(bend, 0.5 / kStep);
  for (const Tensor part : directions_)
    direction.insert(direction.end(), values_[part.id].begin(), values_[part.id].end());
  const double slope = (ahead[count][0] - behind[count][0]) / (2 * kStep);
  const Vector expected = reference_run({result}, values_, samples_)[0];

  for_each_target([&] {
    for (const Precision precision : {Precision::float64, Precision::float32}) {
      const bool wide = precision == Precision::float64;
      CAPTURE(wide, samples_);
      require_close(run({result}, precision)[0], expected, wide ? 1e-13 : 1e-5);
      const Vector gradient = joined(run(first_order, precision), 0, count);
      require_close(gradient, joined(ahead, 0, count), 1e-4);
      REQUIRE(std::abs(dot(gradient, direction) - slope) <=
              (wide ? 1e-5 : 1e-4) * (1 + norm(gradient) + std::abs(slope)));
      require_close(joined(run(product, precision, 0, wide ? 1 << 20 : 0), 0, count), bend,
                    wide ? 1e-6 : 1e-4);
    }
  });
}

}  // namespace lossland::testing
