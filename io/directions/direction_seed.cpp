#include "io/directions/direction_seed.hpp"

#include <algorithm>

#include "io/memory.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

Indices integers_of(const Report& group, std::string_view key) {
  const Array values = group.array(key).as(Dtype::int64);
  const auto numbers = std::get<std::span<const Index>>(values.numbers());
  return {numbers.begin(), numbers.end()};
}

// Each axis must lie within one step of the axis outside it.
bool axes_nest(std::vector<FilterAxis> axes, Index size) {
  std::ranges::sort(axes, std::greater(), &FilterAxis::stride);
  return std::ranges::all_of(axes, [&](const FilterAxis& axis) {
    const bool fits = axis.extent > 0 && axis.stride > 0 && size % axis.stride == 0 &&
                      size / axis.stride % axis.extent == 0;
    size = axis.stride;
    return fits;
  });
}

}  // namespace

Report seed_report(const DirectionSeed& seed) {
  Report::List tensors;
  for (std::size_t place = 0; place < seed.factors.size(); ++place) {
    const Parameter& tensor = seed.layout.tensors()[place];
    Indices extents, strides;
    for (const FilterAxis& axis : tensor.filter_axes) {
      extents.push_back(axis.extent);
      strides.push_back(axis.stride);
    }
    Report& entry = tensors.emplace_back();
    entry.set("name", tensor.name).set("shape", tensor.shape).set("factors", seed.factors[place]);
    entry.set("filter_extents", extents).set("filter_strides", strides);
  }
  Report report;
  report.set("seed", seed.seed).set("axis", seed.axis).set("draw", seed.draw);
  return report.set("is_float64", seed.precision == Precision::float64).set("tensors", tensors);
}

DirectionSeed read_seed(const Report& group, const std::string& source) try {
  DirectionSeed seed{static_cast<std::uint64_t>(group.integer("seed")), group.integer("axis"),
                     group.integer("draw"),
                     group.flag("is_float64") ? Precision::float64 : Precision::float32};
  std::vector<Parameter> tensors;
  for (const Report& entry : group.list("tensors")) {
    Parameter& tensor = tensors.emplace_back(Parameter{entry.text("name"), integers_of(entry, "shape")});
    const Indices extents = integers_of(entry, "filter_extents"),
                  strides = integers_of(entry, "filter_strides");
    for (std::size_t i = 0; i < std::min(extents.size(), strides.size()); ++i)
      tensor.filter_axes.push_back({extents[i], strides[i]});
    const Doubles& factors = seed.factors.emplace_back(entry.vector("factors"));
    if (tensor.size() > 0 &&
        !(axes_nest(tensor.filter_axes, tensor.size()) && std::ssize(factors) == tensor.filter_count()))
      refuse("the filters of {} do not fit its shape", tensor.name);
  }
  seed.layout = Layout(std::move(tensors));
  require_room(Space{nullptr, seed.layout.size(), seed.precision}.bytes(), "the direction");
  return seed;
} catch (const InputError& error) {
  refuse("{} cannot be drawn again: {}", source, error.what());
}

}  // namespace lossland
