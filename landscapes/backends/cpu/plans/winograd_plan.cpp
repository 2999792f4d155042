#include "landscapes/backends/cpu/plans/winograd_plan.hpp"

#include <algorithm>

#include "landscapes/backends/cpu/plans/boxes.hpp"

namespace lossland::cpu {
namespace {

// An odd number of cache lines, so that the entries of a patch fall on different cache sets.
Index pitch_for(Index size) { return (ceil_div(size, 16) | 1) * 16; }

WinogradPlan::Unit unit_at(const Access& image, Index top, Index left, std::array<Index, 2> size,
                           Index sample) {
  const Index bottom = std::min(top + size[0], image.shape[1]),
              right = std::min(left + size[1], image.shape[2]);
  WinogradPlan::Unit unit{.rows = static_cast<int>(bottom - top)};
  for (Index i = 0; i < kPatch; ++i) {
    for (Index j = 0; j < kPatch; ++j) {
      const Index y = top + i, x = left + j;
      const bool inside = y >= 0 && y < bottom && x >= 0 && x < right;
      unit.offsets[i][j] = inside ? y * image.strides[1] + x * image.strides[2] + sample : -1;
    }
  }
  for (Index j = 0; j < kMostResults; ++j)
    unit.columns_backwards[j] = std::min(kMostResults - 1 - j, right - 1 - left) * image.strides[2];
  return unit;
}

Indices channel_offsets(const Access& image) {
  Indices offsets = index_range(image.shape[0]);
  for (Index& offset : offsets) offset *= image.strides[0];
  return offsets;
}

ContractionPlan plan_chunk(const WinogradPlan& plan, Index units, const Simd& simd) {
  const Patches& patches = plan.patches;
  const Index row = plan.chunk_units * plan.width;
  const auto [entry_stride, output_stride] = patches.filter_strides();
  // Strides in the filters, the source and the target.
  const Loop entries{patches.entries(), {entry_stride, plan.source.pitch, plan.target.pitch}},
      outputs{patches.out, {output_stride, 0, row}}, inputs{patches.in, {1, row, 0}},
      columns{units * plan.width, {0, 1, 1}};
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
  const Index pairs = plan.patches.in * plan.patches.out;
  // A gradient sums over the columns, so it needs many before it pays for touching its result.
  if (plan.gradient) return 128;
  return std::max<Index>(pairs > 1024 ? 64 : 32, simd.tile_columns());
}

void plan_epilogues(const WinogradStep& step, const TileLayout& layout, const Simd& simd,
                    WinogradPlan& plan) {
  for (const Epilogue& epilogue : step.epilogues) {
    const Access operand = layout.access(epilogue.operand, true);
    const bool follows =
        std::equal(operand.strides.begin() + 1, operand.strides.end(), plan.target.strides.begin() + 1);
    const bool constant = std::count(operand.strides.begin() + 1, operand.strides.end(), 0) == 3;
    if (!kernel_can_apply(epilogue, follows, constant)) {
      plan.epilogues.clear();
      plan.epilogue_pass = plan_map(step.epilogue_pass, layout, simd.lanes);
      return;
    }
    plan.epilogues.push_back({epilogue.op, operand.start, channel_offsets(operand), follows});
  }
}

}  // namespace

WinogradPlan plan_winograd(const WinogradStep& step, const TileLayout& layout, const Simd& simd) {
  const Patches patches(step);
  WinogradPlan plan{patches,
                    step.gradient,
                    step.accumulate,
                    {layout.access(step.source, true)},
                    {layout.access(step.target, true)}};
  plan.filters = layout.address(step.filters);
  plan.target_channels = channel_offsets(plan.target);
  plan.width = layout.samples() % simd.lanes == 0 ? simd.lanes : layout.samples();
  for (Index y = 0; y < plan.target.shape[1]; y += patches.results[0]) {
    for (Index x = 0; x < plan.target.shape[2]; x += patches.results[1]) {
      for (Index sample = 0; sample < layout.samples(); sample += plan.width, ++plan.units) {
        plan.source.units.push_back(
            unit_at(plan.source, y - step.padding[0], x - step.padding[1], patches.size, sample));
        plan.target.units.push_back(unit_at(plan.target, y, x, patches.results, sample));
      }
    }
  }
  plan.chunk_units = std::min(plan.units, ceil_div(chunk_columns(plan, simd), plan.width));
  if (plan.gradient)
    plan.chunk_units = ceil_div(plan.units, std::max<Index>(1, plan.units / plan.chunk_units));
  plan.source.pitch = pitch_for(patches.in * plan.chunk_units * plan.width);
  plan.target.pitch = pitch_for(patches.out * plan.chunk_units * plan.width);
  plan.full_chunk = plan_chunk(plan, plan.chunk_units, simd);
  plan.last_chunk = plan_chunk(plan, (plan.units - 1) % plan.chunk_units + 1, simd);
  plan.multiplications = plan.full_chunk.multiplications * static_cast<double>(plan.units) /
                         static_cast<double>(plan.chunk_units);
  plan_epilogues(step, layout, simd, plan);
  return plan;
}

}  // namespace lossland::cpu
