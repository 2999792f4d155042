#include "analysis/slices/directions.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

template <class T>
std::span<T> entries_of(const Parameter& tensor, std::span<T> vector) {
  return vector.subspan(tensor.offset, tensor.size());
}

// Calls visit(filter, i) for each entry in order. Filters change only between runs and repeat after a period,
// which saves the divisions of filter_of() for all but one period's runs.
template <class Visit>
void for_each_entry(const Parameter& tensor, Visit visit) {
  const Index size = tensor.size();
  Index run = size, period = 1;
  for (const FilterAxis& axis : tensor.filter_axes) {
    run = std::gcd(run, axis.stride);
    period = std::min(size, std::lcm(period, axis.extent * axis.stride));
  }
  Indices filters;
  for (Index first = 0; first < std::min(period, size); first += run)
    filters.push_back(tensor.filter_of(first));
  for (Index i = 0; i < size;) {
    for (auto filter = filters.begin(); filter != filters.end() && i < size; ++filter) {
      for (const Index end = i + run; i < end; ++i) visit(*filter, i);
    }
  }
}

Vector filter_lengths(const Parameter& tensor, ConstSpan entries) {
  Vector lengths(tensor.filter_count());
  for_each_entry(tensor, [&](Index filter, Index i) { lengths[filter] += entries[i] * entries[i]; });
  for (double& length : lengths) length = std::sqrt(length);
  return lengths;
}

void normalise_tensor(Parameter tensor, Span direction, ConstSpan weights, Norm norm) {
  if (norm == Norm::weight) {
    for (std::size_t i = 0; i < direction.size(); ++i) direction[i] *= weights[i];
    return;
  }
  if (norm == Norm::layer || norm == Norm::dlayer) tensor.filter_axes.clear();
  const bool to_unit_length = norm == Norm::dfilter || norm == Norm::dlayer;
  Vector factors = to_unit_length ? Vector(tensor.filter_count(), 1) : filter_lengths(tensor, weights);
  const Vector lengths = filter_lengths(tensor, direction);
  for (std::size_t f = 0; f < factors.size(); ++f) factors[f] = lengths[f] > 0 ? factors[f] / lengths[f] : 0;
  for_each_entry(tensor, [&](Index filter, Index i) { direction[i] *= factors[filter]; });
}

}  // namespace

Vector random_direction(const Layout& layout, std::uint64_t seed, Index axis, Index draw) {
  Vector direction(layout.size());
  parallel_for(std::ssize(layout.tensors()), [&](Index place) {
    const Parameter& tensor = layout.tensors()[place];
    Random(seed, "direction " + std::to_string(axis) + " " + tensor.name, draw)
        .fill_normal(entries_of(tensor, Span(direction)));
  });
  return direction;
}

void normalise(Span direction, const Layout& layout, ConstSpan weights, Norm norm) {
  if (norm == Norm::none) return;
  parallel_for(std::ssize(layout.tensors()), [&](Index place) {
    const Parameter& tensor = layout.tensors()[place];
    normalise_tensor(tensor, entries_of(tensor, direction), entries_of(tensor, weights), norm);
  });
}

void hold_biases(Span direction, const Layout& layout) {
  for (const Parameter& tensor : layout.tensors()) {
    if (tensor.role != Role::weight) std::ranges::fill(entries_of(tensor, direction), 0);
  }
}

FilterCount count_filters(ConstSpan direction, const Layout& layout, bool with_biases) {
  FilterCount count;
  for (const Parameter& tensor : layout.tensors()) {
    if (tensor.role != Role::weight && !with_biases) continue;
    count.all += tensor.filter_count();
    count.zero += std::ranges::count(filter_lengths(tensor, entries_of(tensor, direction)), 0.0);
  }
  return count;
}

}  // namespace lossland
