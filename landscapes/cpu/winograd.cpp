#include "landscapes/cpu/winograd.hpp"

#include <algorithm>

#include "landscapes/cpu/boxes.hpp"
#include "landscapes/cpu/windows.hpp"

namespace lossland::cpu {
namespace {

// G (x) G, as (36, 3, 3).
Array filter_coefficients() {
  constexpr double kG[kPatch][3] = {{1. / 4, 0, 0},
                                    {-1. / 6, -1. / 6, -1. / 6},
                                    {-1. / 6, 1. / 6, -1. / 6},
                                    {1. / 24, 1. / 12, 1. / 6},
                                    {1. / 24, -1. / 12, 1. / 6},
                                    {0, 0, 1}};
  Vector values;
  for (Index i = 0; i < kPatchEntries * 9; ++i)
    values.push_back(kG[i / 9 / kPatch][i % 9 / 3] * kG[i / 9 % kPatch][i % 3]);
  return {{kPatchEntries, 3, 3}, std::move(values)};
}

int tensor_moved_by(const graph::LoopAxis& axis) {
  return axis.strides[0] != 0 ? 0 : axis.strides[1] != 0 ? 1 : 2;
}

// Which tensor of a convolution is which, and the loops over each one's (channel, y, x).
struct Roles {
  int filter, image, positions;
  Indices image_loops{-1}, position_loops{-1}, taps;
  std::array<Index, 2> padding;
};

std::optional<Roles> roles_of(const graph::Contraction& loops) {
  if (loops.windows.size() != 2) return std::nullopt;
  const auto& axes = loops.axes;
  const graph::Window &y = loops.windows[0], &x = loops.windows[1];
  Roles roles{tensor_moved_by(axes[y.tap]), tensor_moved_by(axes[y.image]),
              tensor_moved_by(axes[y.position])};
  roles.padding = {y.padding, x.padding};
  for (const graph::Window& window : loops.windows) {
    if (window.stride != 1 || window.dilation != 1 || axes[window.tap].extent != 3 ||
        tensor_moved_by(axes[window.tap]) != roles.filter ||
        tensor_moved_by(axes[window.image]) != roles.image) {
      return std::nullopt;
    }
    roles.image_loops.push_back(window.image);
    roles.position_loops.push_back(window.position);
    roles.taps.push_back(window.tap);
  }
  for (Index axis = 0; axis < std::ssize(axes); ++axis) {
    const auto& [extent, strides] = axes[axis];
    if (extent == 1 || std::count(strides.begin(), strides.end(), 0) == 2) continue;
    Index& channel = (strides[roles.image] != 0 ? roles.image_loops : roles.position_loops)[0];
    if (channel >= 0 || strides[roles.filter] == 0 ||
        (strides[roles.image] != 0) == (strides[roles.positions] != 0)) {
      return std::nullopt;
    }
    channel = axis;
  }
  if (roles.image_loops[0] < 0 || roles.position_loops[0] < 0) return std::nullopt;
  return roles;
}

Operand over_loops(const Operand& operand, const Shape& extents, const Indices& loops) {
  Operand result{operand.buffer, {{}, {}, operand.map.offset}};
  for (const Index loop : loops) {
    result.map.shape.push_back(extents[loop]);
    result.map.strides.push_back(operand.map.strides[loop]);
  }
  return result;
}

bool is_cheaper(const WinogradStep& step, double direct_multiplications) {
  const Shape& target = step.target.map.shape;
  const auto patches =
      static_cast<double>(ceil_div(target[1], kPatchResults) * ceil_div(target[2], kPatchResults));
  const auto in = static_cast<double>(step.source.map.shape[0]), out = static_cast<double>(target[0]);
  // The transformed filters are four times as large, and a few samples must repay making and reading them.
  if (patches < (in * out > 256 * 256 ? 16 : 4)) return false;
  // In multiply-adds of the direct kernel; transforming a patch was measured at about 200 of them.
  return patches * (1.3 * kPatchEntries * in * out + 200 * (in + out)) < 0.9 * direct_multiplications;
}

// In the transformed filters, between the 36 entries and between target channels. Each entry's matrix is
// best read whole, but long rows read as well apart, and are written faster with a filter's entries close.
std::pair<Index, Index> filter_strides(Index in, Index out) {
  return in >= 128 ? std::pair(in, kPatchEntries * in) : std::pair(out * in, in);
}

// An odd number of cache lines, so that the 36 entries of a patch fall on different cache sets.
Index pitch_for(Index size) { return (ceil_div(size, 16) | 1) * 16; }

WinogradPlan::Unit unit_at(const Access& image, Index top, Index left, Index sample) {
  WinogradPlan::Unit unit{.rows = static_cast<int>(std::min(kPatchResults, image.shape[1] - top))};
  for (Index i = 0; i < kPatch; ++i) {
    for (Index j = 0; j < kPatch; ++j) {
      const Index y = top + i, x = left + j;
      const bool inside = y >= 0 && y < image.shape[1] && x >= 0 && x < image.shape[2];
      unit.offsets[i][j] = inside ? y * image.strides[1] + x * image.strides[2] + sample : -1;
    }
  }
  for (Index j = 0; j < kPatchResults; ++j)
    unit.columns_backwards[j] = std::min(kPatchResults - 1 - j, image.shape[2] - 1 - left) * image.strides[2];
  return unit;
}

Indices channel_offsets(const Access& image) {
  Indices offsets = index_range(image.shape[0]);
  for (Index& offset : offsets) offset *= image.strides[0];
  return offsets;
}

ContractionPlan plan_chunk(const WinogradPlan& plan, Index units, const Simd& simd) {
  const Index in = plan.source.shape[0], out = plan.target.shape[0], row = plan.chunk_units * plan.width;
  const auto [entry_stride, output_stride] = filter_strides(in, out);
  // Strides in the filters, the source and the target.
  Loop entries{kPatchEntries, {entry_stride, plan.source.pitch, plan.target.pitch}},
      outputs{out, {output_stride, 0, row}}, inputs{in, {1, row, 0}}, columns{units * plan.width, {0, 1, 1}};
  Box box{{Address{WinogradPlan::kFilters}, {WinogradPlan::kSource}, {WinogradPlan::kTarget}},
          {entries},
          {outputs},
          {columns},
          {inputs}};
  if (plan.gradient) {
    std::swap(box.columns, box.depth);
    std::swap(box.starts[kA], box.starts[kC]);
    for (Loops* loops : {&box.batches, &box.rows, &box.columns, &box.depth})
      std::swap(loops->front().strides[kA], loops->front().strides[kC]);
  }
  box.is_compact = true;
  return plan_box(box, plan.gradient, simd);
}

// Measured: the cache level that a chunk stays in matters less than using each filter several times.
Index chunk_columns(const WinogradPlan& plan, const Simd& simd) {
  const bool wide = plan.source.shape[0] * plan.target.shape[0] > 32 * 32;
  // A gradient sums over the columns, so it needs many before it pays for touching its result.
  if (plan.gradient) return wide ? 128 : 64;
  return std::max<Index>(wide ? 64 : 32, simd.tile_columns());
}

}  // namespace

std::optional<WinogradSteps> as_winograd(const graph::Contraction& loops, const ContractStep& step,
                                         const std::vector<Buffer>& buffers) {
  std::optional<Roles> roles = roles_of(loops);
  if (!roles) return std::nullopt;
  const auto buffer = [&](int tensor) -> const Buffer& { return buffers[step.tensors[tensor].buffer]; };
  const bool gradient = roles->filter == kC, backward = roles->image == kC;
  if (buffer(roles->filter).per_sample || !buffer(roles->image).per_sample ||
      !buffer(roles->positions).per_sample) {
    return std::nullopt;
  }
  // Towards the image it is the same convolution with the filter turned by half a circle.
  if (backward) {
    std::swap(roles->image, roles->positions);
    std::swap(roles->image_loops, roles->position_loops);
    for (Index& padding : roles->padding) padding = 2 - padding;
  }
  WinogradStep samples{
      .gradient = gradient,
      .source = over_loops(step.tensors[roles->image], step.extents, roles->image_loops),
      .target = over_loops(step.tensors[roles->positions], step.extents, roles->position_loops),
      .padding = roles->padding,
      .accumulate = step.accumulate,
      .finishing_pass = step.finishing_pass};
  for (const Operand* image : {&samples.source, &samples.target}) {
    if (image->map.strides[1] < 0 || image->map.strides[2] < 0) return std::nullopt;
  }
  if (!is_cheaper(samples, count_multiplications(loops))) return std::nullopt;
  for (const Finish& finish : step.finishes) {
    samples.finishes.push_back({finish.op, over_loops(finish.operand, step.extents, roles->position_loops)});
  }

  const Index in = samples.source.map.shape[0], out = samples.target.map.shape[0];
  const Shape extents = {kPatchEntries, out, in, 3, 3};
  Operand filters =
      over_loops(step.tensors[roles->filter], step.extents,
                 {roles->position_loops[0], roles->image_loops[0], roles->taps[0], roles->taps[1]});
  filters.map.shape = extents;
  filters.map.strides.insert(filters.map.strides.begin(), 0);
  const Operand coefficients{
      -1, {extents, backward ? Indices{9, 0, 0, -3, -1} : Indices{9, 0, 0, 3, 1}, backward ? 8 : 0}};
  const auto [entry_stride, output_stride] = filter_strides(in, out);
  const Operand transforms{-1, {extents, {entry_stride, output_stride, 1, 0, 0}, 0}};
  return WinogradSteps{
      std::move(samples),
      {.extents = extents,
       .tensors = {coefficients, gradient ? transforms : filters, gradient ? filters : transforms},
       .accumulate = gradient && step.accumulate},
      filter_coefficients()};
}

WinogradPlan plan_winograd(const WinogradStep& step, const TileLayout& layout, const Simd& simd) {
  WinogradPlan plan{
      step.gradient, step.accumulate, {layout.access(step.source, true)}, {layout.access(step.target, true)}};
  plan.filters = layout.address(step.filters);
  plan.target_channels = channel_offsets(plan.target);
  plan.width = layout.samples() % simd.lanes == 0 ? simd.lanes : layout.samples();
  for (Index y = 0; y < plan.target.shape[1]; y += kPatchResults) {
    for (Index x = 0; x < plan.target.shape[2]; x += kPatchResults) {
      for (Index sample = 0; sample < layout.samples(); sample += plan.width, ++plan.units) {
        plan.source.units.push_back(unit_at(plan.source, y - step.padding[0], x - step.padding[1], sample));
        plan.target.units.push_back(unit_at(plan.target, y, x, sample));
      }
    }
  }
  plan.chunk_units = std::min(plan.units, ceil_div(chunk_columns(plan, simd), plan.width));
  if (plan.gradient)
    plan.chunk_units = ceil_div(plan.units, std::max<Index>(1, plan.units / plan.chunk_units));
  plan.source.pitch = pitch_for(plan.source.shape[0] * plan.chunk_units * plan.width);
  plan.target.pitch = pitch_for(plan.target.shape[0] * plan.chunk_units * plan.width);
  plan.full_chunk = plan_chunk(plan, plan.chunk_units, simd);
  plan.last_chunk = plan_chunk(plan, (plan.units - 1) % plan.chunk_units + 1, simd);
  plan.multiplications = plan.full_chunk.multiplications * static_cast<double>(plan.units) /
                         static_cast<double>(plan.chunk_units);

  
  for (const Finish& finish : step.finishes) {
    const Access operand = layout.access(finish.operand, true);
    const bool follows =
        std::equal(operand.strides.begin() + 1, operand.strides.end(), plan.target.strides.begin() + 1);
    const bool constant = std::count(operand.strides.begin() + 1, operand.strides.end(), 0) == 3;
    if (!follows && (!constant || finish.op == Op::gate )) {
      plan.finishes.clear();
      plan.finishing_pass = plan_map(step.finishing_pass, layout, simd.lanes);
      break;
    }
    plan.finishes.push_back({finish.op, operand.start, channel_offsets(operand), follows});
  }
  return plan;
}

}  // namespace lossland::cpu
