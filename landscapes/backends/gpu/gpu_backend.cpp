#include "landscapes/backends/gpu/gpu_backend.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "landscapes/backends/gpu/columns.hpp"
#include "landscapes/backends/gpu/gpu_program.hpp"
#include "landscapes/backends/gpu/kernels/vector_kernels.hpp"
#include "landscapes/backends/gpu/storage.hpp"
#include "landscapes/backends/graph_projection.hpp"

namespace lossland::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::unique_ptr<Runtime> runtime, const DeviceOptions& options)
      : device_(std::move(runtime), options) {}

  std::string name() const override {
    const DeviceDescription& description = device_.properties().description;
    return fmt::format("{} ({})", description.name, description.model);
  }

  Vector allocate(Index size, Precision precision) const override {
    return {std::make_shared<DeviceStorage>(*this, device_, size, precision), size};
  }

  // Numbers are converted in pieces, so that the host never holds a second copy of a large vector.
  void write(View to, const Numbers& from) const override {
    constexpr Index kPiece = Index{1} << 22;
    const Place start = place(to);
    for (Index first = 0; first < to.size; first += kPiece) {
      const Index count = std::min(kPiece, to.size - first);
      const Numbers piece = std::visit([&](auto all) { return Numbers(all.subspan(first, count)); }, from);
      device_.write(start + first, Array({count}, piece, nullptr).as(start.type).bytes());
    }
  }

  Array download(const Vector& vector) const override {
    const auto into = [&](auto numbers) {
      device_.read(place(vector.view()), std::as_writable_bytes(std::span(numbers)));
      return Array({vector.size()}, std::move(numbers));
    };
    return vector.precision() == Precision::float32 ? into(std::vector<float>(vector.size()))
                                                    : into(std::vector<double>(vector.size()));
  }

  void combine(std::span<const View> outs, ConstSpan factors, std::span<const View> terms) const override {
    if (outs.front().size > 0) gpu::combine(device_, places(outs), factors, places(terms), outs.front().size);
  }

  Doubles dots(View x, std::span<const View> others) const override {
    return gpu::dots(device_, place(x), places(others), x.size);
  }

  double largest(View x) const override { return gpu::largest(device_, place(x), x.size); }

  std::vector<RowSum> row_sums(const Vector& rows, ConstSpan weights, double total_weight) const override {
    return gpu::row_sums(device_, place(rows.view()), rows.size() / std::ssize(weights), weights,
                         total_weight);
  }

  ProgramPtr compile(const graph::Graph& graph, const Signature& signature,
                     Precision precision) const override {
    return std::make_shared<const GpuProgram>(device_, graph, signature, precision);
  }

  void fill_random(View out, const RandomKey& key, Distribution distribution) const override {
    gpu::fill_random(device_, place(out), out.size, key, distribution);
  }

  ColumnPtr bind(ColumnPtr column) const override { return resident_column(device_, std::move(column)); }

  ColumnPtr random_mask(const RandomMask& mask) const override {
    return mask_column(device_, mask, Backend::random_mask(mask));
  }

  std::unique_ptr<Projection> projection(const ProjectionOptions& options) const override {
    std::unique_ptr<Projection> own = make_graph_projection(*this, options);
    return own ? std::move(own) : Backend::projection(options);
  }

  // A piece has a dozen tensors or so, as inputs, outputs and temporaries.
  Index entrywise_piece() const override {
    return std::min(Index{1} << 22, device_.tuning().working_bytes / 128);
  }
  void release_idle_memory() const override { device_.release_idle_memory(); }
  std::optional<Index> own_memory() const override { return device_.capacity(); }
  Traffic traffic() const override { return device_.traffic(); }
  void wait() const override { device_.wait(); }

 private:
  Place place(View view) const { return place_of(view, device_); }

  std::vector<Place> places(std::span<const View> views) const {
    std::vector<Place> all;
    for (const View& view : views) all.push_back(place(view));
    return all;
  }

  mutable Device device_;
};

}  // namespace

const Backend& make_backend(std::unique_ptr<Runtime> runtime, const DeviceOptions& options) {
  return *new GpuBackend(std::move(runtime), options);
}

}  // namespace lossland::gpu
