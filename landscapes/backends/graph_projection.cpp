// A projection as a graph whose samples are the blocks of its rows, and whose data are their random entries.
#include "landscapes/backends/graph_projection.hpp"

#include <algorithm>
#include <bit>

#include "landscapes/backends/projection_entries.hpp"
#include "landscapes/backends/vector_column.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"

namespace lossland {
namespace {

using graph::Tensor;

template <class T>
class DrawnColumn : public Column {
 public:
  DrawnColumn(Index blocks, Index size, std::function<void(Index block, std::span<T>)> draw)
      : blocks_(blocks), shape_{size}, draw_(std::move(draw)) {}

  Index samples() const override { return blocks_; }
  const Shape& sample_shape() const override { return shape_; }
  Dtype dtype() const override { return std::is_same_v<T, float> ? Dtype::float32 : Dtype::uint8; }
  Array read(std::span<const Index> blocks) const override {
    std::vector<T> entries(blocks.size() * shape_[0]);
    parallel_for(std::ssize(blocks),
                 [&](Index i) { draw_(blocks[i], std::span(entries).subspan(i * shape_[0], shape_[0])); });
    return {{std::ssize(blocks), shape_[0]}, std::move(entries)};
  }

 private:
  Index blocks_;
  Shape shape_;
  std::function<void(Index, std::span<T>)> draw_;
};

struct Blocks {
  ColumnPtr entries;
  // One block's rows of P z.
  std::function<Tensor(Tensor entries, Tensor z)> multiply;
};

// Along the first of two axes. The matrix is a Kronecker product of small ones.
Tensor hadamard(Tensor x) {
  constexpr Index kLargest = 16;
  const Shape shape = x.shape();
  for (Index done = 1, side = 1; done < shape[0]; done *= side) {
    side = std::min(kLargest, shape[0] / done);
    Doubles signs(side * side);
    for (Index i = 0; i < side * side; ++i)
      signs[i] = std::popcount(static_cast<unsigned>(i / side & i % side)) % 2 == 0 ? 1 : -1;
    x = einsum("ij,bja->bia", x.graph->constant(Array({side, side}, signs)), reshape(x, {done, side, -1}));
  }
  return reshape(x, shape);
}

Blocks fastfood_blocks(const ProjectionOptions& options) {
  const FastfoodEntries matrix(options);
  const auto draw = [matrix](Index block, std::span<float> entries) {
    std::vector<std::uint32_t> picks(matrix.side);
    matrix.draw(block, picks, entries.subspan(matrix.side));
    std::ranges::copy(picks, entries.begin());
  };
  const auto multiply = [matrix](Tensor entries, Tensor z) {
    const Tensor signed_z = z * z.graph->constant(Array(z.shape(), matrix.signs));
    const Tensor mixed = hadamard(reshape(pad(signed_z, {0}, {matrix.period - z.size()}), {-1, 1}));
    const Tensor gaussians = reshape(slice(entries, 0, matrix.side, matrix.height()), {matrix.side, -1});
    return hadamard(take(mixed, slice(entries, 0, 0, matrix.side), 0) * gaussians);
  };
  return {std::make_shared<DrawnColumn<float>>(ceil_div(options.rows, matrix.height()),
                                               matrix.side + matrix.height(), draw),
          multiply};
}

// A column has no signed bytes, so each is 128 too large.
Blocks dense_blocks(const ProjectionOptions& options) {
  const DenseEntries matrix(options);
  const auto draw = [matrix](Index block, std::span<std::uint8_t> entries) {
    matrix.draw(block, {reinterpret_cast<std::int8_t*>(entries.data()), entries.size()});
    for (std::uint8_t& entry : entries) entry ^= 128;
  };
  const auto multiply = [matrix](Tensor entries, Tensor z) {
    return sum((reshape(entries, {-1, matrix.height}) - 128) * reshape(z * matrix.unit, {-1, 1}), {0});
  };
  return {std::make_shared<DrawnColumn<std::uint8_t>>(ceil_div(options.rows, matrix.height),
                                                      matrix.height * options.columns, draw),
          multiply};
}

Blocks sparse_blocks(const ProjectionOptions& options) {
  const SparseEntries matrix(options);
  const Index columns = options.columns;
  const auto draw = [=](Index block, std::span<float> rows_then_values) {
    std::vector<SparseEntries::Entry> entries(columns);
    matrix.draw(block, entries);
    for (Index j = 0; j < columns; ++j) {
      rows_then_values[j] = static_cast<float>(entries[j].row);
      rows_then_values[columns + j] = entries[j].value;
    }
  };
  const auto multiply = [=](Tensor entries, Tensor z) {
    const Tensor terms = reshape(slice(entries, 0, columns, columns) * z, {-1, 1});
    return z.graph->add({.op = graph::Op::put,
                         .operands = {terms.id, slice(entries, 0, 0, columns).id},
                         .shape = {matrix.height, 1}});
  };
  return {std::make_shared<DrawnColumn<float>>(ceil_div(options.rows, matrix.height), 2 * columns, draw),
          multiply};
}

class GraphProjection : public Projection {
 public:
  GraphProjection(const Backend& backend, const ProjectionOptions& options, const Blocks& blocks)
      : backend_(backend), rows_(options.rows), columns_(options.columns) {
    const bool keeps = projection_column_bytes(options.kind, rows_) <= options.cache_bytes / columns_;
    samples_ = {{keeps ? backend.bind(blocks.entries) : blocks.entries},
                index_range(blocks.entries->samples())};
    graph::Graph graph;
    const Tensor entries = graph.sample_input(blocks.entries->sample_shape()),
                 z = graph.shared_input({columns_});
    const Tensor block = reshape(blocks.multiply(entries, z), {-1}), g = graph.sample_input(block.shape());
    const Tensor pulled = graph::vjp({block}, {g}, {z})[0];
    height_ = block.size();
    for (const Precision precision : {Precision::float32, Precision::float64}) {
      lifts_.push_back(backend.compile(
          graph, {.varying = {z.id}, .columns = {entries.id}, .outputs = {block.id}}, precision));
      adjoints_.push_back(
          backend.compile(graph, {.columns = {entries.id, g.id}, .outputs = {pulled.id}}, precision));
    }
  }

  Vector lift(ConstSpan z, const Vector& origin, Precision precision) const override {
    const Vector coordinates = Space{&backend_, columns_}.upload(z.first(columns_));
    Vector point = backend_.allocate(samples_.count() * height_, precision);
    lifts_[static_cast<int>(precision)]->start({}, samples_)->run({{coordinates.view()}, {point.edit()}});
    point = point.part(0, rows_);
    if (!origin.empty()) add_scaled(point, 1, origin);
    return point;
  }

  Doubles adjoint(const Vector& g) const override {
    const Space padded = g.space().resized(samples_.count() * height_);
    const std::array parts = {g, padded.resized(padded.size - rows_).zeros()};
    Samples samples = samples_;
    samples.columns.push_back(std::make_shared<VectorColumn>(joined(padded, parts), Shape{height_}));
    Vector pulled = backend_.allocate(columns_, Precision::float64);
    adjoints_[static_cast<int>(g.precision())]->start({}, std::move(samples))->run({{}, {pulled.edit()}});
    return pulled.to_doubles();
  }

 private:
  const Backend& backend_;
  Index rows_, columns_, height_ = 0;
  Samples samples_;
  // For each precision.
  std::vector<ProgramPtr> lifts_, adjoints_;
};

}  // namespace

std::unique_ptr<Projection> make_graph_projection(const Backend& backend, const ProjectionOptions& options) {
  if (options.columns > graph::kMaxTableRows) return nullptr;
  const auto blocks = options.kind == ProjectionKind::dense    ? dense_blocks
                      : options.kind == ProjectionKind::sparse ? sparse_blocks
                                                               : fastfood_blocks;
  return std::make_unique<GraphProjection>(backend, options, blocks(options));
}

}  // namespace lossland
