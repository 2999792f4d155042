#include <algorithm>

#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/backends/cpu/ordered_sum.hpp"
#include "landscapes/backends/cpu/plans/winograd_plan.hpp"
#include "landscapes/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/winograd_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

template <class V>
HWY_INLINE V plus(V x, double factor, V y) {
  return hn::MulAdd(math::constant(x, factor), y, x);
}

// B'x
template <class V, class Last>
HWY_INLINE void transform(const V (&x)[6], V (&y)[6], const Last& /*last*/) {
  const V a = plus(x[4], -4, x[2]), b = plus(x[3], -4, x[1]), c = hn::Sub(x[4], x[2]),
          d = hn::Sub(x[3], x[1]);
  y[0] = plus(c, 4, hn::Sub(x[0], x[2]));
  y[1] = hn::Add(a, b);
  y[2] = hn::Sub(a, b);
  y[3] = plus(c, 2, d);
  y[4] = plus(c, -2, d);
  y[5] = plus(hn::Sub(x[5], x[3]), -4, d);
}

// The point at infinity belongs to the last of the m results along an axis.
template <class V>
struct LastResult {
  LastResult(V like, Index results) {
    LOSSLAND_EACH(i, kMostResults) is[i] = math::constant(like, i + 1 == results ? 1 : 0);
  }

  V is[kMostResults];
};

// The same where m = 4, which needs no multiplications.
struct FourthResult {
  template <class V>
  FourthResult(V /*like*/, Index /*results*/) {}
};

// A'x
template <class V, class Last>
HWY_INLINE void transform(const V (&x)[6], V (&y)[4], const Last& last) {
  const V a = hn::Add(x[1], x[2]), b = hn::Sub(x[1], x[2]), c = hn::Add(x[3], x[4]), d = hn::Sub(x[3], x[4]);
  y[0] = hn::Add(hn::Add(x[0], a), c);
  y[1] = plus(b, 2, d);
  y[2] = plus(a, 4, c);
  y[3] = hn::Add(plus(b, 8, d), x[5]);
  if constexpr (!std::is_same_v<Last, FourthResult>) {
    y[1] = hn::MulAdd(last.is[1], x[5], y[1]);
    y[2] = hn::MulAdd(last.is[2], x[5], y[2]);
  }
}

// A x, where x is 0 past its last result.
template <class V, class Last>
HWY_INLINE void transform(const V (&x)[4], V (&y)[6], const Last& last) {
  const V a = hn::Add(x[0], x[2]), b = hn::Add(x[1], x[3]), c = plus(x[0], 4, x[2]), d = plus(x[1], 4, x[3]);
  y[0] = x[0];
  y[1] = hn::Add(a, b);
  y[2] = hn::Sub(a, b);
  y[3] = plus(c, 2, d);
  y[4] = plus(c, -2, d);
  y[5] = x[3];
  if constexpr (!std::is_same_v<Last, FourthResult>)
    y[5] = hn::MulAdd(last.is[1], x[1], hn::MulAdd(last.is[2], x[2], x[3]));
}

// Down the columns of patches that are one row high.
template <class V, class Last>
HWY_INLINE void transform(const V (&x)[1], V (&y)[1], const Last& /*last*/) {
  y[0] = x[0];
}

// Transforms the columns of a patch of kHeight rows, read by load(i, j).
template <int kHeight, int kTo, int kWidth, class V, class Load, class Last>
HWY_INLINE void transform_columns(Load load, V (&half)[kTo][kWidth], const Last& last) {
  LOSSLAND_EACH(j, kWidth) {
    V column[kHeight], result[kTo];
    LOSSLAND_EACH(i, kHeight) column[i] = load(i, j);
    transform(column, result, last);
    LOSSLAND_EACH(i, kTo) half[i][j] = result[i];
  }
}

// Units of a chunk and channels of an image. Each channel's units are visited together: they are
// neighbours in the image and in the chunk.
struct Part {
  Index first_unit, units, first_channel, end_channel;
};

// Part of an image into a chunk: patches of the source, or the smaller ones of a gradient's target.
template <int kSize, bool kFlat, class Last, class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_in(D d, Index lane, const WinogradPlan& plan,
                                           const WinogradPlan::Image& image, const T* start, Part part,
                                           T* chunk) {
  using V = hn::Vec<D>;
  constexpr int kRows = kFlat ? 1 : kPatch;
  const Last down(hn::Zero(d), plan.patches.results[0]), across(hn::Zero(d), plan.patches.results[1]);
  const Index pitch = image.pitch;
  for (Index channel = part.first_channel; channel < part.end_channel; ++channel) {
    const T* const from = start + channel * image.strides[0] + lane;
    for (Index unit = 0; unit < part.units; ++unit) {
      const WinogradPlan::Unit& at = image.units[part.first_unit + unit];
      T* to = chunk + (channel * plan.chunk_units + unit) * plan.width + lane;
      V half[kRows][kSize];
      transform_columns<kFlat ? 1 : kSize>(
          [&](int i, int j) HWY_ATTR {
            const Index offset = at.offsets[i][j];
            return offset < 0 ? hn::Zero(d) : hn::LoadU(d, from + offset);
          },
          half, down);
      LOSSLAND_EACH(i, kRows) {
        V entries[kPatch];
        transform(half[i], entries, across);
        LOSSLAND_EACH(j, kPatch) {
          hn::StoreU(entries[j], d, to);
          to += pitch;
        }
      }
    }
  }
}

// Part of a chunk into the target. To the epilogues, a channel is a batch.
template <bool kFlat, class Last, class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_out(D d, Index lane, const WinogradPlan& plan,
                                            const Memory<T>& memory, Part part, const T* chunk) {
  using V = hn::Vec<D>;
  static constexpr Index kNowhere[kMostResults] = {};
  constexpr int kRows = kFlat ? 1 : kMostResults;
  const Last down(hn::Zero(d), plan.patches.results[0]), across(hn::Zero(d), plan.patches.results[1]);
  const Index pitch = plan.target.pitch;
  Index rows[kMostResults];
  const Matrices<T> target{memory[plan.target.start] + lane, plan.target_channels.data(), rows};
  Epilogues<T> epilogues;
  if (plan.accumulate) epilogues.append(Op::add, {target.start, target.batches, rows}, true);
  for (const WinogradPlan::Epilogue& epilogue : plan.epilogues) {
    const bool follows = epilogue.follows_target;
    epilogues.append(
        epilogue.op,
        {memory[epilogue.start] + (follows ? lane : 0), epilogue.channels.data(), follows ? rows : kNowhere},
        follows);
  }
  for (Index channel = part.first_channel; channel < part.end_channel; ++channel) {
    T* const image = target.start + target.batches[channel];
    const V bias = epilogues.bias ? hn::Set(d, *epilogues.bias.row(channel, 0)) : hn::Zero(d);
    for (Index unit = 0; unit < part.units; ++unit) {
      const WinogradPlan::Unit& at = plan.target.units[part.first_unit + unit];
      const T* const from = chunk + (channel * plan.chunk_units + unit) * plan.width + lane;
      Index columns[kMostResults];
      LOSSLAND_EACH(j, kMostResults) columns[j] = at.columns_backwards[j];
      V half[kRows][kPatch];
      transform_columns<kFlat ? 1 : kPatch>(
          [&](int i, int j) HWY_ATTR {
            // Entry (1, 1) goes into every result, unscaled.
            const V entry = hn::LoadU(d, from + (i * kPatch + j) * pitch);
            return i == (kFlat ? 0 : 1) && j == 1 ? hn::Add(entry, bias) : entry;
          },
          half, down);
      LOSSLAND_EACH(i, kRows) {
        if (i == at.rows) break;
        V entries[kMostResults];
        transform(half[i], entries, across);
        V backwards[1][kMostResults] = {{entries[3], entries[2], entries[1], entries[0]}};
        rows[i] = at.offsets[i][0];
        store_with_epilogue(backwards, epilogues, channel, i, {image + rows[i]}, columns);
      }
    }
  }
}

enum class Transform { source_in, target_in, target_out };

template <bool kFlat, class Last, class D, class T>
HWY_INLINE void transform_part(Transform which, D d, Index lane, const WinogradPlan& plan,
                               const Memory<T>& memory, Part part, const Memory<T>& transforms) {
  T* const target = transforms.regions[WinogradPlan::kTarget];
  if (which == Transform::source_in) {
    transform_in<kPatch, kFlat, FourthResult>(d, lane, plan, plan.source, memory[plan.source.start], part,
                                              transforms.regions[WinogradPlan::kSource]);
  } else if (which == Transform::target_in) {
    transform_in<kMostResults, kFlat, Last>(d, lane, plan, plan.target, memory[plan.target.start], part,
                                            target);
  } else {
    transform_out<kFlat, Last>(d, lane, plan, memory, part, target);
  }
}

template <class T>
void transform_lanes(Transform which, const WinogradPlan& plan, const Memory<T>& memory, Part part,
                     const Memory<T>& transforms) {
  const Index down = plan.patches.results[0], across = plan.patches.results[1];
  for_lanes<T>(plan.width, [&](auto d, Index lane) HWY_ATTR {
    using General = LastResult<hn::Vec<decltype(d)>>;
    using Usual = std::conditional_t<hn::MaxLanes(d) == kLanes<T>, FourthResult, General>;
    if (down == 1) {
      transform_part<true, General>(which, d, lane, plan, memory, part, transforms);
    } else if (down == kMostResults && across == kMostResults) {
      transform_part<false, Usual>(which, d, lane, plan, memory, part, transforms);
    } else {
      transform_part<false, General>(which, d, lane, plan, memory, part, transforms);
    }
  });
}

template <class T>
void run_chunk(const WinogradPlan& plan, const Memory<T>& memory, Index chunk, const Memory<T>& transforms,
               bool parallel) {
  const Index first = chunk * plan.chunk_units, count = std::min(plan.chunk_units, plan.units - first);
  const auto transform_all = [&](Transform which, Index channels) {
    const auto range = [&](Index begin, Index end) {
      transform_lanes(which, plan, memory, {first, count, begin, end}, transforms);
    };
    parallel ? parallel_ranges(channels, 16, range) : range(0, channels);
  };
  transform_all(Transform::source_in, plan.patches.in);
  if (plan.gradient) transform_all(Transform::target_in, plan.patches.out);
  cpu::run(count == plan.chunk_units ? plan.full_chunk : plan.last_chunk, transforms, parallel);
  if (!plan.gradient) transform_all(Transform::target_out, plan.patches.out);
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
  const Index chunks = plan.chunks(), filters_size = plan.filters_size();
  const Index groups = plan.gradient             ? std::clamp<Index>(chunks / 8 * 2, 1, 16)
                       : parallel && chunks >= 8 ? std::min<Index>(chunks, 64)
                                                 : 1;
  const bool own_filters = plan.gradient && groups > 1;

  OrderedSum<T> total(groups, own_filters ? round_up(filters_size, 16) : 0);
  const auto run_group = [&](Index group) {
    Block filters = Block::of<T>(own_filters ? round_up(filters_size, 16) : 0);
    if (filters) std::fill_n(filters.as<T>(), round_up(filters_size, 16), T{0});
    // Sizes are rounded so that layers share blocks, which are then still in cache.
    const Block space = Block::of<T>(round_up(plan.chunk_size(), 1 << 18));
    const Memory<T> transforms{{filters ? filters.as<T>() : memory[plan.filters], space.as<T>(),
                                space.as<T>() + plan.patches.entries() * plan.source.pitch}};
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
  if (plan.epilogue_pass) run(*plan.epilogue_pass, memory, parallel);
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
