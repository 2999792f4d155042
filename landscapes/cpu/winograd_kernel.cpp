#include <algorithm>

#include "landscapes/core/parallel.hpp"
#include "landscapes/cpu/ordered_sum.hpp"
#include "landscapes/cpu/targets.hpp"
#include "landscapes/cpu/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/cpu/winograd_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

template <class V>
HWY_INLINE V plus(V x, double factor, V y) {
  return hn::MulAdd(math::constant(x, factor), y, x);
}

// B'x
template <class V>
HWY_INLINE void transform(const V (&x)[6], V (&y)[6]) {
  const V a = plus(x[4], -4, x[2]), b = plus(x[3], -4, x[1]), c = hn::Sub(x[4], x[2]),
          d = hn::Sub(x[3], x[1]);
  y[0] = plus(c, 4, hn::Sub(x[0], x[2]));
  y[1] = hn::Add(a, b);
  y[2] = hn::Sub(a, b);
  y[3] = plus(c, 2, d);
  y[4] = plus(c, -2, d);
  y[5] = plus(hn::Sub(x[5], x[3]), -4, d);
}

// A'x
template <class V>
HWY_INLINE void transform(const V (&x)[6], V (&y)[4]) {
  const V a = hn::Add(x[1], x[2]), b = hn::Sub(x[1], x[2]), c = hn::Add(x[3], x[4]), d = hn::Sub(x[3], x[4]);
  y[0] = hn::Add(hn::Add(x[0], a), c);
  y[1] = plus(b, 2, d);
  y[2] = plus(a, 4, c);
  y[3] = hn::Add(plus(b, 8, d), x[5]);
}

// A x
template <class V>
HWY_INLINE void transform(const V (&x)[4], V (&y)[6]) {
  const V a = hn::Add(x[0], x[2]), b = hn::Add(x[1], x[3]), c = plus(x[0], 4, x[2]), d = plus(x[1], 4, x[3]);
  y[0] = x[0];
  y[1] = hn::Add(a, b);
  y[2] = hn::Sub(a, b);
  y[3] = plus(c, 2, d);
  y[4] = plus(c, -2, d);
  y[5] = x[3];
}

// Transforms the columns of a patch, read by load(i, j).
template <int kFrom, int kTo, class V, class Load>
HWY_INLINE void transform_columns(Load load, V (&half)[kTo][kFrom]) {
  LOSSLAND_EACH(j, kFrom) {
    V column[kFrom], result[kTo];
    LOSSLAND_EACH(i, kFrom) column[i] = load(i, j);
    transform(column, result);
    LOSSLAND_EACH(i, kTo) half[i][j] = result[i];
  }
}

// Units of a chunk and channels of an image. Each channel's units are visited together: they are
// neighbours in the image and in the chunk.
struct Part {
  Index first_unit, units, first_channel, end_channel;
};

// Part of an image into a chunk: 6x6 patches of the source, or 4x4 ones of a gradient's target.
template <int kSize, class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_in(D d, Index lane, const WinogradPlan& plan,
                                           const WinogradPlan::Image& image, const T* start, Part part,
                                           T* chunk) {
  using V = hn::Vec<D>;
  const Index pitch = image.pitch;
  for (Index channel = part.first_channel; channel < part.end_channel; ++channel) {
    const T* const from = start + channel * image.strides[0] + lane;
    for (Index unit = 0; unit < part.units; ++unit) {
      const WinogradPlan::Unit& at = image.units[part.first_unit + unit];
      T* to = chunk + (channel * plan.chunk_units + unit) * plan.width + lane;
      V half[kPatch][kSize];
      transform_columns<kSize, kPatch>(
          [&](int i, int j) HWY_ATTR {
            const Index offset = at.offsets[i][j];
            return offset < 0 ? hn::Zero(d) : hn::LoadU(d, from + offset);
          },
          half);
      LOSSLAND_EACH(i, kPatch) {
        V entries[kPatch];
        transform(half[i], entries);
        LOSSLAND_EACH(j, kPatch) {
          hn::StoreU(entries[j], d, to);
          to += pitch;
        }
      }
    }
  }
}

// Part of a chunk into the target. To the finishes, a channel is a batch.
template <class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_out(D d, Index lane, const WinogradPlan& plan,
                                            const Memory<T>& memory, Part part, const T* chunk) {
  using V = hn::Vec<D>;
  static constexpr Index kNowhere[kPatchResults] = {};
  const Index pitch = plan.target.pitch;
  Index rows[kPatchResults];
  const Matrices<T> target{memory[plan.target.start] + lane, plan.target_channels.data(), rows};
  Finishes<T> finishes;
  if (plan.accumulate) finishes.append(Op::add, {target.start, target.batches, rows}, true);
  for (const WinogradPlan::Finish& finish : plan.finishes) {
    const bool follows = finish.follows_target;
    finishes.append(
        finish.op,
        {memory[finish.start] + (follows ? lane : 0), finish.channels.data(), follows ? rows : kNowhere},
        follows);
  }
  for (Index channel = part.first_channel; channel < part.end_channel; ++channel) {
    T* const image = target.start + target.batches[channel];
    const V bias = finishes.bias ? hn::Set(d, *finishes.bias.row(channel, 0)) : hn::Zero(d);
    for (Index unit = 0; unit < part.units; ++unit) {
      const WinogradPlan::Unit& at = plan.target.units[part.first_unit + unit];
      const T* const from = chunk + (channel * plan.chunk_units + unit) * plan.width + lane;
      Index columns[kPatchResults];
      LOSSLAND_EACH(j, kPatchResults) columns[j] = at.columns_backwards[j];
      V half[kPatchResults][kPatch];
      transform_columns<kPatch, kPatchResults>(
          [&](int i, int j) HWY_ATTR {
            // Entry (1, 1) goes into every result, unscaled.
            const V entry = hn::LoadU(d, from + (i * kPatch + j) * pitch);
            return i == 1 && j == 1 ? hn::Add(entry, bias) : entry;
          },
          half);
      LOSSLAND_EACH(i, kPatchResults) {
        if (i == at.rows) break;
        V entries[kPatchResults];
        transform(half[i], entries);
        V backwards[1][kPatchResults] = {{entries[3], entries[2], entries[1], entries[0]}};
        rows[i] = at.offsets[i][0];
        finish_and_store(backwards, finishes, channel, i, {image + rows[i]}, columns);
      }
    }
  }
}

template <class T>
void run_chunk(const WinogradPlan& plan, const Memory<T>& memory, Index chunk, const Memory<T>& transforms,
               bool parallel) {
  const Index first = chunk * plan.chunk_units, count = std::min(plan.chunk_units, plan.units - first);
  const auto for_channels = [&](const Access& image, const auto& body) {
    const auto range = [&](Index begin, Index end) HWY_ATTR {
      for_lanes<T>(plan.width, [&](auto d, Index lane) HWY_ATTR {
        body(d, lane, Part{first, count, begin, end});
      });
    };
    parallel ? parallel_ranges(image.shape[0], 16, range) : range(0, image.shape[0]);
  };
  T *const source = transforms.regions[WinogradPlan::kSource], *const target =
                                                                   transforms.regions[WinogradPlan::kTarget];
  for_channels(plan.source, [&](auto d, Index lane, Part part) HWY_ATTR {
    transform_in<kPatch>(d, lane, plan, plan.source, memory[plan.source.start], part, source);
  });
  if (plan.gradient) {
    for_channels(plan.target, [&](auto d, Index lane, Part part) HWY_ATTR {
      transform_in<kPatchResults>(d, lane, plan, plan.target, memory[plan.target.start], part, target);
    });
  }
  cpu::run(count == plan.chunk_units ? plan.full_chunk : plan.last_chunk, transforms, parallel);
  if (!plan.gradient)
    for_channels(plan.target, [&](auto d, Index lane, Part part)
                                  HWY_ATTR { transform_out(d, lane, plan, memory, part, target); });
}

void run_floats(const WinogradPlan& plan, const Memory<float>& memory, Index chunk,
                const Memory<float>& transforms, bool parallel) {
  run_chunk(plan, memory, chunk, transforms, parallel);
}

void run_doubles(const WinogradPlan& plan, const Memory<double>& memory, Index chunk,
                 const Memory<double>& transforms, bool parallel) {
  run_chunk(plan, memory, chunk, transforms, parallel);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {
namespace {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);

// Chunks run in groups. A gradient's groups are fixed by the plan, and each adds to filters of its own.
template <class T, class Kernel>
void run_groups(const WinogradPlan& plan, const Memory<T>& memory, bool parallel, Kernel kernel) {
  const Index chunks = ceil_div(plan.units, plan.chunk_units);
  const Index filters_size = kPatchEntries * plan.source.shape[0] * plan.target.shape[0];
  const Index groups = plan.gradient             ? std::clamp<Index>(chunks / 8 * 2, 1, 16)
                       : parallel && chunks >= 8 ? std::min<Index>(chunks, 64)
                                                 : 1;
  const bool own_filters = plan.gradient && groups > 1;
  if (plan.gradient && !plan.accumulate) std::fill_n(memory[plan.filters], filters_size, T{0});
  OrderedSum<T> total(groups, own_filters ? round_up(filters_size, 16) : 0);
  const auto run_group = [&](Index group) {
    Block filters = Block::of<T>(own_filters ? round_up(filters_size, 16) : 0);
    if (filters) std::fill_n(filters.as<T>(), round_up(filters_size, 16), T{0});
    // Sizes are rounded so that layers share blocks, which are then still in cache.
    const Block space =
        Block::of<T>(round_up(kPatchEntries * (plan.source.pitch + plan.target.pitch), 1 << 18));
    const Memory<T> transforms{{filters ? filters.as<T>() : memory[plan.filters], space.as<T>(),
                                space.as<T>() + kPatchEntries * plan.source.pitch}};
    for (Index chunk = group * chunks / groups; chunk < (group + 1) * chunks / groups; ++chunk) {
      kernel(plan, memory, chunk, transforms, parallel && groups == 1);
    }
    if (filters) total.add(group, std::move(filters));
  };
  if (parallel) parallel_for(groups, run_group);
  for (Index group = 0; !parallel && group < groups; ++group) run_group(group);
  if (const Block sum = total.take()) {
    std::transform(sum.as<T>(), sum.as<T>() + filters_size, memory[plan.filters], memory[plan.filters],
                   std::plus());
  }
  if (plan.finishing_pass) run(*plan.finishing_pass, memory, parallel);
}

}  // namespace

void run(const WinogradPlan& plan, const Memory<float>& memory, bool parallel) {
  run_groups(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_floats));
}

void run(const WinogradPlan& plan, const Memory<double>& memory, bool parallel) {
  run_groups(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_doubles));
}

}  // namespace lossland::cpu
#endif
