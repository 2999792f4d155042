#include "analysis/slices/directions.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "landscapes/backends/backend.hpp"
#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland {
namespace {

using graph::Tensor;

View entries_of(const Parameter& tensor, View vector) { return vector.part(tensor.offset, tensor.size()); }

// A tensor as nested loops, each of which runs either across its filters or within them. It is worked on in
// float64, a few turns of the outermost loop at a time, so that no large copy is made.
class Filters {
 public:
  Filters(const Parameter& tensor, const Backend& backend)
      : backend_(backend), count_(tensor.filter_count()) {
    std::vector<FilterAxis> axes = tensor.filter_axes;
    std::ranges::sort(axes, std::greater(), &FilterAxis::stride);
    Index rest = tensor.size();
    const auto add_loop = [&](Index extent, bool across) {
      if (extent > 1) {
        loops_.push_back(extent);
        filter_loops_.push_back(across ? extent : 1);
      }
      rest /= std::max<Index>(extent, 1);
    };
    for (const FilterAxis& axis : axes) {
      add_loop(rest / (axis.extent * axis.stride), false);
      add_loop(axis.extent, true);
    }
    loops_.push_back(rest);
    filter_loops_.push_back(1);
  }

  Doubles lengths(View entries) const {
    Vector squares = Space{&backend_, count_}.zeros();
    for_blocks(entries, squares.edit(), true, [&](Tensor x, Tensor sums) {
      Indices within;
      for (Index axis = 0; axis < x.rank(); ++axis) {
        if (sums.extent(axis) == 1) within.push_back(axis);
      }
      return sums + sum(x * x, within, true);
    });
    Doubles result = squares.to_doubles();
    for (double& length : result) length = std::sqrt(length);
    return result;
  }

  void scale(View entries, ConstSpan factors) const {
    for_blocks(entries, Space{&backend_, count_}.upload(factors).view(), false, std::multiplies());
  }

 private:
  // The formula's result replaces the filters' numbers, or else the entries.
  void for_blocks(View entries, View numbers, bool writes_numbers,
                  const std::function<Tensor(Tensor entries, Tensor numbers)>& formula) const {
    constexpr Index kBlock = Index{1} << 17;
    if (entries.size == 0) return;
    const Index row = entries.size / loops_[0], numbers_per_row = count_ / filter_loops_[0];
    Shape shape = loops_, filter_shape = filter_loops_;
    std::unique_ptr<Session> session;
    for (Index first = 0; first < loops_[0]; first += shape[0]) {
      const Index rows = std::min(ceil_div(kBlock, row), loops_[0] - first);
      if (!session || rows != shape[0]) {
        shape[0] = rows;
        if (filter_loops_[0] > 1) filter_shape[0] = rows;
        graph::Graph graph;
        const Tensor x = graph.shared_input(shape), y = graph.shared_input(filter_shape);
        session =
            backend_
                .compile(graph, {.varying = {x.id, y.id}, .outputs = {formula(x, y).id}}, Precision::float64)
                ->start({});
      }
      const View block = entries.part(first * row, rows * row);
      const View own =
          filter_loops_[0] > 1 ? numbers.part(first * numbers_per_row, rows * numbers_per_row) : numbers;
      session->run({{block, own}, {writes_numbers ? own : block}});
    }
  }

  const Backend& backend_;
  Index count_;
  // The extent of each loop, and the same with 1 for those within a filter.
  Shape loops_, filter_loops_;
};

Doubles normalise_tensor(Parameter tensor, View direction, View weights, Norm norm) {
  const Index count = tensor.filter_count();
  if (norm == Norm::layer || norm == Norm::dlayer) tensor.filter_axes.clear();
  const Filters filters(tensor, direction.storage->backend);
  const bool to_unit_length = norm == Norm::dfilter || norm == Norm::dlayer;
  Doubles factors = to_unit_length ? Doubles(tensor.filter_count(), 1) : filters.lengths(weights);
  const Doubles lengths = filters.lengths(direction);
  for (std::size_t f = 0; f < factors.size(); ++f) factors[f] = lengths[f] > 0 ? factors[f] / lengths[f] : 0;
  filters.scale(direction, factors);
  return std::ssize(factors) == count ? factors : Doubles(count, factors.front());
}

void draw_tensor(View entries, const Parameter& tensor, std::uint64_t seed, Index axis, Index draw) {
  const RandomKey key{seed, "direction " + std::to_string(axis) + " " + tensor.name,
                      static_cast<std::uint64_t>(draw)};
  entries.storage->backend.fill_random(entries, key, Distribution::normal);
}

}  // namespace

Vector random_direction(const Layout& layout, const Space& space, std::uint64_t seed, Index axis,
                        Index draw) {
  Vector direction = space.allocate();
  const View all = direction.edit();
  parallel_for(std::ssize(layout.tensors()), [&](Index place) {
    const Parameter& tensor = layout.tensors()[place];
    draw_tensor(entries_of(tensor, all), tensor, seed, axis, draw);
  });
  return direction;
}

std::vector<Doubles> normalise(Vector& direction, const Layout& layout, const Vector& weights, Norm norm) {
  if (norm == Norm::none) return {};
  const View all = direction.edit();
  if (norm == Norm::weight) {
    entrywise_product(direction.space()).run(std::array{all, weights.view()}, {}, {&all, 1});
    return {};
  }
  std::vector<Doubles> factors(layout.tensors().size());
  parallel_for(std::ssize(factors), [&](Index place) {
    const Parameter& tensor = layout.tensors()[place];
    factors[place] =
        normalise_tensor(tensor, entries_of(tensor, all), entries_of(tensor, weights.view()), norm);
  });
  return factors;
}

Array DirectionSeed::tensor(Index place) const {
  const Parameter& tensor = layout.tensors()[place];
  Vector entries = host_backend().allocate(tensor.size(), precision);
  draw_tensor(entries.edit(), tensor, seed, axis, draw);
  if (!entries.empty()) Filters(tensor, host_backend()).scale(entries.edit(), factors[place]);
  return entries.download().reshaped(tensor.shape);
}

void hold_biases(Vector& direction, const Layout& layout) {
  for (const Parameter& tensor : layout.tensors()) {
    if (tensor.role != Role::weight)
      direction.backend().combine(std::array{entries_of(tensor, direction.edit())}, {}, {});
  }
}

FilterCount count_filters(const Vector& direction, const Layout& layout, bool with_biases,
                          const std::vector<Doubles>& factors) {
  FilterCount count;
  for (std::size_t place = 0; place < layout.tensors().size(); ++place) {
    const Parameter& tensor = layout.tensors()[place];
    if (tensor.role != Role::weight && !with_biases) continue;
    count.all += tensor.filter_count();
    count.zero += std::ranges::count(
        factors.empty() ? Filters(tensor, direction.backend()).lengths(entries_of(tensor, direction.view()))
                        : factors[place],
        0.0);
  }
  return count;
}

}  // namespace lossland
