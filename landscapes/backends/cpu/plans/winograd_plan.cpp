#include "landscapes/backends/cpu/plans/winograd_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "landscapes/backends/cpu/plans/boxes.hpp"

namespace lossland::cpu {
namespace {

// An odd number of cache lines, so that the entries of a patch fall on different cache sets.
Index pitch_for(Index size) { return (ceil_div(size, 16) | 1) * 16; }

WinogradPlan::Unit unit_at(const Access& image, Index top, Index left, std::array<Index, 2> size,
                           Index sample) {
  const Index bottom = std::min(top + size[0], image.shape[1]),
              right = std::min(left + size[1], image.shape[2]);
  WinogradPlan::Unit unit{};
  for (Index i = 0; i < kPatch; ++i) {
    for (Index j = 0; j < kPatch; ++j) {
      const Index y = top + i, x = left + j;
      const bool inside = y >= 0 && y < bottom && x >= 0 && x < right;
      unit.offsets[i][j] = inside ? y * image.strides[1] + x * image.strides[2] + sample : -1;
    }
  }
  for (Index j = 0; j < kMostResults; ++j) {
    const Index x = left + kStoringOrder[j];
    unit.columns[j] = x >= 0 && x < right ? (kStoringOrder[j] - 1) * image.strides[2] : 0;
  }
  return unit;
}

Indices channel_offsets(const Access& image) {
  Indices offsets = index_range(image.shape[0]);
  for (Index& offset : offsets) offset *= image.strides[0];
  return offsets;
}

// Whether a result within the image needs this entry of the unit.
bool is_needed(const WinogradPlan::Unit& results, Index entry, const Patches& patches) {
  const auto served = [&](Index place, int axis) {
    return place == 0 ? 0 : place == kPatch - 1 ? patches.results[axis] - 1 : 1;
  };
  return results.offsets[served(entry / kPatch, 0)][served(entry % kPatch, 1)] >= 0;
}

std::vector<Indices> needed_vectors(const WinogradPlan& plan, const WinogradPlan::Chunk& chunk, Index lanes) {
  std::vector<Indices> needed(plan.patches.entries());
  for (Index entry = 0; entry < std::ssize(needed); ++entry) {
    Indices& vectors = needed[entry];
    for (Index unit = 0; unit < chunk.units; ++unit) {
      if (!is_needed(plan.target.units[chunk.first_unit + unit], entry, plan.patches)) continue;
      for (Index first = unit * plan.width / lanes * lanes; first < (unit + 1) * plan.width; first += lanes) {
        if (vectors.empty() || vectors.back() < first) vectors.push_back(first);
      }
    }
  }
  return needed;
}

// Entries that need the same vectors share a box. Part of a vector cannot be left out of a sum, so a chunk
// that ends within one skips nothing.
ContractionPlan plan_gradient(const WinogradPlan& plan, const std::vector<Indices>& vectors, Index columns,
                              const Simd& simd) {
  const Patches& patches = plan.patches;
  std::map<Indices, Indices> entries_by_vectors;
  const bool skips = columns % simd.lanes == 0;
  for (Index entry = 0; entry < patches.entries(); ++entry) {
    if (!vectors[entry].empty()) entries_by_vectors[skips ? vectors[entry] : Indices()].push_back(entry);
  }
  const auto [entry_stride, output_stride] = patches.filter_strides();
  std::vector<Box> boxes;
  for (const auto& [firsts, entries] : entries_by_vectors) {
    // Strides are in the target, the source and the filters.
    boxes.push_back(
        {.starts = {Address{WinogradPlan::kTarget}, {WinogradPlan::kSource}, {WinogradPlan::kFilters}},
         .batches = {{std::ssize(entries), {plan.target.pitch, plan.source.pitch, entry_stride}, entries}},
         .rows = {{patches.out, {plan.chunk_columns, 0, output_stride}}},
         .columns = {{patches.in, {0, plan.chunk_columns, 1}}},
         .depth = skips ? Loops{{std::ssize(firsts), {1, 1, 0}, firsts}, {simd.lanes, {1, 1, 0}}}
                        : Loops{{columns, {1, 1, 0}}},
         .is_compact = true});
  }
  return plan_boxes(boxes, true, simd);
}

WinogradPlan::Products plan_products(const WinogradPlan& plan, std::vector<Indices> vectors, Index columns,
                                     const Simd& simd) {
  if (plan.gradient) {
    ContractionPlan gradient = plan_gradient(plan, vectors, columns, simd);
    const double multiplications = gradient.multiplications;
    return {{}, std::move(gradient), multiplications};
  }
  Index used = 0;
  for (const Indices& firsts : vectors) {
    for (const Index first : firsts) used += std::min(simd.lanes, columns - first);
  }
  return {std::move(vectors), {}, static_cast<double>(used * plan.patches.in * plan.patches.out)};
}

Index units_per_chunk(const WinogradPlan& plan, const Simd& simd) {
  const Index units = std::ssize(plan.target.units);
  if (plan.raw) return units;
  if (plan.gradient) {
    // A gradient sums over the columns, so it needs many before it pays for touching its result.
    const Index chunks = std::max<Index>(1, units / ceil_div(128, plan.width));
    return std::min(units, round_up(ceil_div(units, chunks), simd.lanes / std::gcd(simd.lanes, plan.width)));
  }
  // Measured: the cache level that a chunk stays in matters less than using each filter several times.
  const Index columns =
      std::max<Index>(plan.patches.in * plan.patches.out > 1024 ? 64 : 32, simd.tile_columns());
  return std::min(units, ceil_div(columns, plan.width));
}

void plan_chunks(const Simd& simd, WinogradPlan& plan) {
  const Index units = std::ssize(plan.target.units), most = units_per_chunk(plan, simd);
  plan.chunk_columns = round_up(most * plan.width, simd.lanes);
  plan.source.pitch = pitch_for(plan.patches.in * plan.chunk_columns);
  plan.target.pitch = pitch_for(plan.patches.out * plan.chunk_columns);
  if (!plan.gradient) plan.source.pitch = plan.target.pitch = std::max(plan.source.pitch, plan.target.pitch);
  std::map<std::pair<Index, std::vector<Indices>>, Index> known;
  for (Index first = 0; first < units; first += most) {
    WinogradPlan::Chunk& chunk =
        plan.chunks.emplace_back(WinogradPlan::Chunk{first, std::min(most, units - first)});
    const auto [found, is_new] =
        known.try_emplace({chunk.units, needed_vectors(plan, chunk, simd.lanes)}, std::ssize(plan.products));
    if (is_new)
      plan.products.push_back(plan_products(plan, found->first.second, chunk.units * plan.width, simd));
    chunk.products = found->second;
    plan.multiplications += plan.products[chunk.products].multiplications;
  }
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

WinogradPlan::RawFilters plan_raw(const Access& filters, const Simd& simd) {
  using RawFilters = WinogradPlan::RawFilters;
  Loops taps;
  for (const int axis : {1, 2, 3}) taps.push_back({filters.shape[axis], {filters.strides[axis]}});
  Indices terms = offsets_of(taps, 0);
  return {{channel_offsets(filters), terms, RawFilters::kChannels * RawFilters::kTaps, simd.lanes}, terms};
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
  if (step.raw_filters) {
    const Access filters = layout.access(*step.raw_filters, false);
    plan.filters = filters.start;
    plan.raw = plan_raw(filters, simd);
  }
  plan.target_channels = channel_offsets(plan.target);
  plan.width = layout.samples() % simd.lanes == 0 ? simd.lanes : layout.samples();
  for (Index y = -patches.shift[0]; y < plan.target.shape[1]; y += patches.results[0]) {
    for (Index x = -patches.shift[1]; x < plan.target.shape[2]; x += patches.results[1]) {
      for (Index sample = 0; sample < layout.samples(); sample += plan.width) {
        plan.source.units.push_back(
            unit_at(plan.source, y - step.padding[0], x - step.padding[1], patches.size, sample));
        plan.target.units.push_back(unit_at(plan.target, y, x, patches.results, sample));
      }
    }
  }
  plan_chunks(simd, plan);
  plan_epilogues(step, layout, simd, plan);
  return plan;
}

}  // namespace lossland::cpu
