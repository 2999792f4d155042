#include "landscapes/backends/cpu/cpu_backend.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "landscapes/backends/cpu/copies.hpp"
#include "landscapes/backends/cpu/kernels/peak.hpp"
#include "landscapes/backends/cpu/kernels/vector_kernels.hpp"
#include "landscapes/backends/cpu/normals.hpp"
#include "landscapes/backends/cpu/plans/tile_program.hpp"
#include "landscapes/backends/cpu/rewrites/joined_maps.hpp"
#include "landscapes/backends/cpu/rewrites/padding.hpp"
#include "landscapes/backends/cpu/rewrites/recomputation.hpp"

namespace lossland::cpu {
namespace {

struct HostStorage : Storage {
  HostStorage(Index size, Precision type)
      : Storage(cpu::backend(), type), block(size * bytes_per_number(type)), data(block.as<void>()) {}
  HostStorage(const Array& values, Precision type)
      : Storage(cpu::backend(), type, true), lender(values), data(values.bytes().data()) {}

  Block block;
  std::optional<Array> lender;
  const void* data;
};

std::vector<Reals> all_reals(std::span<const View> views) {
  std::vector<Reals> all(views.size());
  std::ranges::transform(views, all.begin(), reals_of);
  return all;
}

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu (" + std::string(simd_target_name()) + ")"; }

  Vector allocate(Index size, Precision precision) const override {
    return {std::make_shared<HostStorage>(size, precision), size};
  }

  void write(View to, const Numbers& from) const override {
    Copies copies;
    copies.add(from, reals_of(to));
    copies.run();
  }

  Vector upload(const Array& values, Precision precision) const override {
    if (values.dtype() != (precision == Precision::float32 ? Dtype::float32 : Dtype::float64))
      return Backend::upload(values, precision);
    return {std::make_shared<HostStorage>(values, precision), values.size()};
  }

  Array download(const Vector& vector) const override {
    return {{vector.size()}, numbers_of(vector.view()), std::make_shared<const Vector>(vector)};
  }

  void combine(std::span<const View> outs, ConstSpan factors, std::span<const View> terms) const override {
    cpu::combine(all_reals(outs), factors, all_reals(terms));
  }

  Doubles dots(View x, std::span<const View> others) const override {
    return cpu::dots(reals_of(x), all_reals(others));
  }

  double largest(View x) const override { return cpu::largest(reals_of(x)); }

  void fill_random(View out, const RandomKey& key, Distribution distribution) const override {
    if (distribution != Distribution::normal || out.size == 0 || out.storage->precision != Precision::float32)
      return Backend::fill_random(out, key, distribution);
    fill_normal(std::get<std::span<float>>(reals_of(out)), key);
  }

  ProgramPtr compile(const graph::Graph& graph, const Signature& signature,
                     Precision precision) const override {
    const ContractionRule winograd = winograd_rule(signature);
    const auto rule = [&](const auto& loops, const ContractStep& step, Stage stage,
                          ScheduleBuilder& schedule) {
      return winograd(loops, step, stage, schedule) ||
             append_padded(loops, step, stage, signature.few_samples, schedule);
    };
    Schedule schedule = make_schedule(graph, signature, rule);
    if (signature.few_samples) delay_weights(schedule);
    recompute_carried(schedule);
    join_maps(schedule, signature.few_samples);
    return std::make_shared<const CpuProgram>(std::move(schedule), precision);
  }

  std::unique_ptr<Projection> projection(const ProjectionOptions& options) const override {
    return make_projection(options);
  }
  // A formula's intermediate results then stay in the second-level cache.
  Index entrywise_piece() const override { return Index{1} << 14; }
  void release_idle_memory() const override { release_idle_blocks(); }
  Index multiplications_performed() const override { return cpu::multiplications_performed(); }
  Index run_at_peak(Precision precision) const override { return cpu::run_at_peak(precision); }
};

}  // namespace

const Backend& backend() {
  // It is never destroyed, since a thread may free a vector while the process exits.
  static const Backend& instance = *new CpuBackend;
  return instance;
}

Reals reals_of(View view) {
  if (view.size == 0) return Span();
  if (&view.storage->backend != &backend()) throw std::logic_error("a vector is not on the CPU");
  // Vector never hands out a borrowed range for writing.
  void* const data = const_cast<void*>(static_cast<HostStorage*>(view.storage)->data);
  if (view.storage->precision == Precision::float32)
    return std::span(static_cast<float*>(data) + view.offset, view.size);
  return Span(static_cast<double*>(data) + view.offset, view.size);
}

Numbers numbers_of(View view) {
  return std::visit([]<class T>(std::span<T> values) { return Numbers(std::span<const T>(values)); },
                    reals_of(view));
}

}  // namespace lossland::cpu
