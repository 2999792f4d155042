#include "landscapes/networks/layers/resampling.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "landscapes/core/error.hpp"
#include "landscapes/graph/allowance.hpp"
#include "landscapes/networks/layers/layers.hpp"

namespace lossland::layers {
namespace {

// Beyond this many runs, one take is cheaper than joining views.
constexpr std::size_t kMaxRuns = 8;

struct Run {
  Index start, count, step;
};

std::vector<Run> runs_of(const Indices& indices) {
  std::vector<Run> runs;
  for (const Index index : indices) {
    if (!runs.empty() && runs.back().count == 1) runs.back().step = index - runs.back().start;
    if (!runs.empty() && runs.back().start + runs.back().count * runs.back().step == index) {
      ++runs.back().count;
    } else {
      runs.push_back({index, 1, 1});
    }
  }
  return runs;
}

Tensor read_run(Tensor x, Index axis, Run run) {
  if (run.step != 0) return slice(x, axis, run.start, run.count, run.step);
  return repeat(slice(x, axis, run.start, 1), axis, run.count);
}

bool repeats_each_entry(const Indices& indices, Index extent) {
  const Index count = std::ssize(indices);
  if (count % extent != 0) return false;
  for (Index i = 0; i < count; ++i)
    if (indices[i] != i / (count / extent)) return false;
  return true;
}

void require_axis_length(Index length) {
  if (length < 1 || length > graph::kMaxTableRows)
    refuse("an axis of {} entries cannot be resampled or extended; the limits are 1 and {}", length,
           graph::kMaxTableRows);
  graph::Allowance::spend_numbers(2 * static_cast<double>(length));
}

Index within(Index position, Index extent, Border border) {
  if (border == Border::edge || extent == 1) return std::clamp<Index>(position, 0, extent - 1);
  const Index period =
      border == Border::wrap ? extent : 2 * (border == Border::reflect ? extent - 1 : extent);
  const Index phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase - (border == Border::symmetric ? 1 : 0);
}

struct Geometry {
  Index source, target;
  double scale;
};

double source_position(Index entry, Geometry axis, Alignment alignment) {
  const auto i = static_cast<double>(entry);
  const auto n = static_cast<double>(axis.source), m = static_cast<double>(axis.target);
  const double centred = (i + 0.5) / axis.scale - 0.5;
  switch (alignment) {
    case Alignment::half_pixel:
      return centred;
    case Alignment::half_pixel_symmetric:
      return centred + n / 2 * (1 - m / (n * axis.scale));
    case Alignment::pytorch_half_pixel:
      return axis.target > 1 ? centred : 0;
    case Alignment::half_pixel_unshifted:
      return centred + 0.5;
    case Alignment::corners:
      return axis.target > 1 ? i * (n - 1) / (m - 1) : 0;
    case Alignment::asymmetric:
      break;
  }
  return i / axis.scale;
}

Index rounded(double position, Rounding rounding) {
  // A position that is whole or a half in exact arithmetic must not fall to the wrong side.
  constexpr double kSlack = 1e-9;
  const bool up = rounding == Rounding::ceil || rounding == Rounding::half_down;
  const double shift = rounding == Rounding::half_down || rounding == Rounding::half_up ? 0.5 : 0;
  return static_cast<Index>(up ? std::ceil(position - shift - kSlack)
                               : std::floor(position + shift + kSlack));
}

double kernel_radius(Interpolation interpolation) {
  if (interpolation == Interpolation::linear) return 1;
  if (interpolation == Interpolation::cubic) return 2;
  return interpolation == Interpolation::lanczos3 ? 3 : 5;
}

double kernel_weight(double distance, const Resampling& resampling) {
  const double d = std::abs(distance), radius = kernel_radius(resampling.interpolation);
  if (d >= radius) return 0;
  if (resampling.interpolation == Interpolation::linear) return 1 - d;
  if (resampling.interpolation == Interpolation::cubic) {
    const double a = resampling.cubic_coefficient;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
  }
  const double angle = std::numbers::pi * d;
  return d < 1e-9 ? 1 : radius * std::sin(angle) * std::sin(angle / radius) / (angle * angle);
}

// One term of the weighted sum, for every entry of the result.
struct Tap {
  Indices positions;
  std::vector<double> weights;
};

std::vector<Tap> taps_of(Geometry axis, const Resampling& resampling) {
  const double squeeze = resampling.antialias ? std::min(axis.scale, 1.0) : 1.0;
  const auto reach = static_cast<Index>(std::ceil(kernel_radius(resampling.interpolation) / squeeze));
  // A tap costs about ten times what a number of a range does.
  graph::Allowance::spend_numbers(20.0 * static_cast<double>(reach) * static_cast<double>(axis.target + 10));
  std::vector<Tap> taps(2 * reach);
  for (Index entry = 0; entry < axis.target; ++entry) {
    const double centre = source_position(entry, axis, resampling.alignment);
    Index position = static_cast<Index>(std::floor(centre)) - reach;
    double total = 0;
    for (Tap& tap : taps) {
      ++position;
      tap.positions.push_back(within(position, axis.source, Border::edge));
      const bool excluded = resampling.exclude_outside && tap.positions.back() != position;
      const double distance = (static_cast<double>(position) - centre) * squeeze;
      total += tap.weights.emplace_back(excluded ? 0 : kernel_weight(distance, resampling));
    }
    for (Tap& tap : taps) tap.weights.back() /= total;
  }
  return taps;
}

Tensor by_matrix(Tensor x, Index axis, Geometry geometry, const std::vector<Tap>& taps) {
  const Shape shape{geometry.source, geometry.target};
  graph::Allowance::spend_numbers(static_cast<double>(element_count(shape)));
  std::vector<double> matrix(element_count(shape));
  for (const Tap& tap : taps)
    for (Index entry = 0; entry < geometry.target; ++entry)
      matrix[tap.positions[entry] * geometry.target + entry] += tap.weights[entry];
  const Tensor weights = x.graph->constant({shape, std::move(matrix)});
  return move_axis(matmul(move_axis(x, axis, -1), weights), -1, axis);
}

}  // namespace

Tensor repeat(Tensor x, Index axis, Index times) {
  axis = graph::normalize_axis(axis, x.rank());
  Shape split = x.shape(), merged = x.shape();
  split.insert(split.begin() + axis + 1, 1);
  x = reshape(x, split);
  split[axis + 1] = times;
  merged[axis] = element_count({merged[axis], times});
  return reshape(broadcast_to(x, split), merged);
}

Tensor pick(Tensor x, Index axis, const Indices& indices) {
  const Index extent = x.extent(axis), count = std::ssize(indices);
  for (const Index index : indices)
    if (index < 0 || index >= extent)
      refuse("the index {} lies outside an axis of {} entries", index, extent);
  if (count == 0) return slice(x, axis, 0, 0);
  if (repeats_each_entry(indices, extent)) return count == extent ? x : repeat(x, axis, count / extent);
  const std::vector<Run> runs = runs_of(indices);
  if (runs.size() > kMaxRuns) return take(x, x.graph->constant({{count}, indices}), axis);
  std::vector<Tensor> parts;
  for (const Run run : runs) parts.push_back(read_run(x, axis, run));
  return parts.size() == 1 ? parts.front() : concatenate(parts, axis);
}

Tensor extend(Tensor x, const Indices& before, const Indices& after, Border border) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank())
    refuse("padding needs two amounts for each axis of {}", to_string(x.shape()));
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const auto amount = [](Index given) { return std::clamp(given, -kMaxElements, kMaxElements); };
    const Index left = amount(before[axis]), right = amount(after[axis]);
    const Index first = std::max<Index>(-left, 0), kept = x.extent(axis) - first + std::min<Index>(right, 0);
    const Index length = x.extent(axis) + left + right;
    require_axis_length(kept);
    require_axis_length(length);
    Indices indices = index_range(length);
    for (Index& index : indices) index = first + within(index - left - first, kept, border);
    x = pick(x, axis, indices);
  }
  return x;
}

Tensor resample(Tensor x, Index axis, Index extent, const Resampling& resampling,
                std::optional<double> scale) {
  const Index source = x.extent(axis);
  require_axis_length(source);
  require_axis_length(extent);
  const Geometry geometry{source, extent,
                          scale.value_or(static_cast<double>(extent) / static_cast<double>(source))};
  if (!(geometry.scale * static_cast<double>(source) >= 0.5 && std::isfinite(geometry.scale)))
    refuse("the scale {} leaves nothing of {} entries", geometry.scale, source);
  if (extent == source && geometry.scale == 1) return x;

  if (resampling.interpolation == Interpolation::nearest) {
    Indices indices = index_range(extent);
    for (Index& index : indices)
      index = within(rounded(source_position(index, geometry, resampling.alignment), resampling.rounding),
                     source, Border::edge);
    return pick(x, axis, indices);
  }

  const std::vector<Tap> taps = taps_of(geometry, resampling);
  // On a short axis, multiplying by a mostly empty matrix is quicker than a pass over memory per tap.
  if (source <= 32 * std::ssize(taps)) return by_matrix(x, axis, geometry, taps);
  Tensor total;
  for (const Tap& tap : taps) {
    const Tensor read = pick(x, axis, tap.positions);
    const Tensor term = read * along_axis(x.graph->constant({{extent}, tap.weights}), read, axis);
    total = total ? total + term : term;
  }
  return total;
}

}  // namespace lossland::layers
